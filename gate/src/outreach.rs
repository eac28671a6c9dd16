//! Calls that reach beyond their own process: signals, limits, scheduling and IPC objects.

use std::io;
use std::os::fd::AsFd;

use rustix::io::Errno;
use warden_policy::{Subject, Verdict};
use warden_protocol::{Kind, text};
use warden_sys::notify::Call;
use warden_sys::{Pid, process, procfs};

use crate::approvals::Approvals;
use crate::ipc::{self, Ipc};
use crate::run::Run;
use crate::shield::{self, Delivery};
use crate::support::errno;
use crate::traps::SCOPES_SIGNALS;
use crate::workers::Workers;

/// `which` of `ioprio_set` counts from 1, and that of `setpriority` from 0.
const IOPRIO_OFFSET: u32 = 1;

fn built_in_refusal(kind: Kind, subject: String, reason: &str) -> Verdict {
    Verdict::fixed_denial(Subject::other(kind, subject), reason)
}

/// The processes that a scheduling call names, as kill(2) would name them. `None` is the caller alone, or no process.
fn scheduled(call: &Call) -> Option<Pid> {
    let which = match call.number {
        libc::SYS_setpriority => call.args[0] as u32,
        libc::SYS_ioprio_set => (call.args[0] as u32).wrapping_sub(IOPRIO_OFFSET),
        _ => return Some(call.args[0] as Pid).filter(|pid| *pid > 0),
    };
    // The C libraries differ in the type of these constants.
    match (which as _, call.args[1] as Pid) {
        (libc::PRIO_PROCESS, pid) if pid > 0 => Some(pid),
        // Group 1 would read as "all", and is refused as that is.
        (libc::PRIO_PGRP, group) if group >= 0 => Some(-group),
        (libc::PRIO_USER, _) => Some(-1),
        _ => None,
    }
}

pub struct Outreach {
    pub run: &'static Run,
    pub approvals: &'static Approvals,
    pub workers: &'static Workers,
    pub ipc: Ipc,
}

impl Outreach {
    /// Whether `target`, as kill(2) reads it, names only processes of the run.
    fn check_target(&self, caller: Pid, target: Pid) -> io::Result<()> {
        let is_ours = match target {
            // Whatever a process in a pid namespace of its own can name was started inside the run,
            // but for its group.
            _ if target != 0 && target != -1 && !procfs::status(caller)?.shares_our_pids => true,
            0 => procfs::stat(caller)?.group != self.run.keeper,
            -1 => false,
            // The keeper leads the run's session and has its own group. A group never spans sessions.
            group if group < 0 => {
                let is_member = |pid: &Pid| {
                    procfs::stat(*pid).is_ok_and(|process| process.group == group.wrapping_neg())
                };
                let has_member = procfs::descendants(self.run.keeper).iter().any(is_member);
                if !has_member {
                    let probe = rustix::process::test_kill_process_group(process::id(
                        group.wrapping_neg(),
                    )?);
                    return Err(errno(if probe == Err(Errno::SRCH) {
                        libc::ESRCH
                    } else {
                        libc::EPERM
                    }));
                }
                group != -self.run.keeper
            }
            pid => procfs::stat(pid)
                .map(|_| self.run.contains(pid))
                .map_err(|_| errno(libc::ESRCH))?,
        };
        if is_ours {
            Ok(())
        } else {
            Err(errno(libc::EPERM))
        }
    }

    /// The descriptor could be swapped after a look at it, so the gate sends on its own copy.
    fn signal_pidfd(&self, call: &Call) -> io::Result<i64> {
        let pidfd = call.descriptor(call.args[0] as i32)?;
        match shield::target_of_descriptor(&pidfd).ok_or_else(|| errno(libc::EBADF))? {
            pid if pid < 0 => Err(errno(libc::ESRCH)),
            pid if self.run.contains(pid) => {
                process::kill_pidfd(pidfd.as_fd(), call.args[1] as i32)
            }
            _ => Err(errno(libc::EPERM)),
        }
    }

    /// Serves the calls that signal another process. Their target is in a register.
    pub fn signal(&self, call: Call) {
        match shield::delivery(self.approvals.harness, self.run.keeper, &call) {
            Delivery::AsAsked => {}
            Delivery::Refused => {
                let verdict = built_in_refusal(
                    Kind::Trace,
                    "ending the agent itself".into(),
                    "only the owner ends a run",
                );
                return self.refuse_call(call, verdict, libc::EPERM);
            }
            Delivery::Only(others) => {
                for pid in others {
                    process::kill(pid, call.args[1] as i32);
                }
                return call.finish(Ok(0));
            }
        }
        let checked = match call.number {
            _ if self.run.setup.landlock >= SCOPES_SIGNALS => Ok(()),
            libc::SYS_pidfd_send_signal => {
                let result = self.signal_pidfd(&call);
                return call.finish(result);
            }
            libc::SYS_fcntl if call.args[2] as Pid == 0 => Ok(()),
            libc::SYS_fcntl => self.check_target(call.tid, call.args[2] as Pid),
            // "All" is all in its own pid namespace.
            _ if procfs::status(call.tid).is_ok_and(|status| !status.shares_our_pids)
                && call.args[0] as Pid == -1 =>
            {
                Ok(())
            }
            _ => self.check_target(call.tid, call.args[0] as Pid),
        };
        match checked {
            Ok(()) => call.proceed(),
            Err(error) => call.finish(Err(error)),
        }
    }

    /// Fails a call with `number`, and says why. A process that repeats it is told once.
    fn refuse_call(&self, call: Call, verdict: Verdict, number: i32) {
        let reporter = self.approvals.reporter;
        self.workers.run(move || {
            if let Ok(caller) = procfs::status(call.tid) {
                reporter.explain_once(caller.process, &verdict);
            }
            call.fail(number);
        });
    }

    /// Lets a call change the limits or the scheduling of `target`, if that names only processes of the run.
    fn adjust(&self, call: Call, target: Option<Pid>, what: &str) {
        let Some(target) = target else {
            return call.proceed();
        };
        match self.check_target(call.tid, target) {
            Ok(()) => call.proceed(),
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                let whom = match target {
                    -1 => "all of the user's processes".into(),
                    ..=0 => "a process group".into(),
                    pid => format!("process {pid}"),
                };
                let reason = "a run can change no process but its own";
                let verdict = built_in_refusal(
                    Kind::Trace,
                    format!("changing the {what} of {whom}"),
                    reason,
                );
                self.refuse_call(call, verdict, libc::EPERM);
            }
            Err(error) => call.finish(Err(error)),
        }
    }

    pub fn schedule(&self, call: Call) {
        let target = scheduled(&call);
        self.adjust(call, target, "scheduling");
    }

    /// Serves `prlimit` on a process that is named by its id.
    pub fn limit(&self, call: Call) {
        let target = Some(call.args[0] as Pid).filter(|pid| *pid > 0);
        self.adjust(call, target, "limits");
    }

    pub fn use_ipc(&self, call: Call) {
        match self.ipc.serve(&call) {
            Ok(ipc::Answer::Continue) => call.proceed(),
            Ok(ipc::Answer::Value(value)) => call.finish(Ok(value.into())),
            Ok(ipc::Answer::Queue(queue)) => call.finish_with(queue, true),
            Ok(ipc::Answer::Foreign(object)) => {
                let reason = "a run can use only the IPC objects that it has made";
                self.refuse_call(
                    call,
                    built_in_refusal(Kind::Trace, format!("using {object}"), reason),
                    libc::EACCES,
                );
            }
            Ok(ipc::Answer::OutOfReach) => {
                let reason = "the run was started in another IPC namespace than the service's";
                let verdict = built_in_refusal(Kind::Trace, "using an IPC object".into(), reason);
                self.refuse_call(call, verdict, libc::EACCES);
            }
            Err(error) => call.finish(Err(error)),
        }
    }

    /// Refuses a request to a file system.
    pub fn refuse_ioctl(&self, call: Call) {
        let Ok(path) = procfs::link(call.tid, &format!("fd/{}", call.args[0] as i32)) else {
            return call.fail(libc::EBADF);
        };
        let subject = format!(
            "the file system request {:#x} on {}",
            call.args[1] as u32,
            text::visible(&path)
        );
        let reason = "it could change flags or subvolumes, which undo cannot put back";
        self.refuse_call(
            call,
            built_in_refusal(Kind::File, subject, reason),
            libc::EOPNOTSUPP,
        );
    }
}
