//! What a call wants of another process.

use std::os::fd::OwnedFd;

use warden_sys::notify::Call;
use warden_sys::{Pid, procfs, trace};

use super::reach::Use;
use crate::shield::target_of_descriptor;

pub struct TraceRequest {
    pub tracer: Pid,
    /// Absent where the caller names it by the id of another namespace.
    pub target: Option<Pid>,
    pub using: Use,
    /// For `pidfd_getfd`. The caller could swap its own after a look at it, so the gate makes that call on this copy.
    pub pidfd: Option<OwnedFd>,
}

pub fn is_traceme(call: &Call) -> bool {
    call.number == libc::SYS_ptrace && call.args[0] as trace::Request == libc::PTRACE_TRACEME
}

impl TraceRequest {
    /// Gives `None` for a call that is to fail.
    pub fn of(call: &Call, is_in_run: impl Fn(Pid) -> bool) -> Option<Self> {
        let caller = procfs::status(call.tid).ok()?;
        let named = |index: usize| caller.shares_our_pids.then_some(call.args[index] as Pid);
        let request = |target, using| Self {
            tracer: caller.process,
            target,
            using,
            pidfd: None,
        };
        Some(match call.number {
            _ if is_traceme(call) => Self {
                tracer: procfs::stat(caller.process).ok()?.parent,
                ..request(Some(call.tid), Use::Attach)
            },
            libc::SYS_ptrace
                if [libc::PTRACE_ATTACH, libc::PTRACE_SEIZE]
                    .contains(&(call.args[0] as trace::Request)) =>
            {
                request(named(1), Use::Attach)
            }
            libc::SYS_ptrace => request(named(1), Use::Change),
            libc::SYS_process_vm_readv => request(named(0), Use::Read),
            libc::SYS_process_vm_writev => request(named(0), Use::Write),
            _ => {
                let pidfd = call.descriptor(call.args[0] as i32).ok()?;
                let target = target_of_descriptor(&pidfd).filter(|target| is_in_run(*target))?;
                Self {
                    pidfd: Some(pidfd),
                    ..request(Some(target), Use::Attach)
                }
            }
        })
    }
}
