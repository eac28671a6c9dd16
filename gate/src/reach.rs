//! Calls that reach another process: signals, limits and tracing.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use bstr::ByteSlice;
use warden_policy::draft::Need;
use warden_sys::notify::Call;
use warden_sys::{Pid, process, procfs};

use crate::{Gate, errno};

impl Gate {
    /// Whether `target`, as kill(2) reads it, names only processes of the run.
    fn check_target(&self, caller: Pid, target: Pid) -> io::Result<()> {
        let is_ours = match target {
            // Whatever a process in a pid namespace of its own can name was started inside the run,
            // but for its group.
            _ if target != 0 && !procfs::status(caller)?.shares_our_pids => true,
            0 => procfs::stat(caller)?.group != self.keeper,
            -1 => false,
            // The keeper leads the run's session and has its own group. A group never spans sessions.
            group if group < 0 => {
                let is_member =
                    |pid: &Pid| procfs::stat(*pid).is_ok_and(|process| process.group == group.wrapping_neg());
                let has_member = procfs::descendants(self.keeper).iter().any(is_member);
                if !has_member {
                    return Err(errno(libc::ESRCH));
                }
                group != -self.keeper
            }
            pid => procfs::stat(pid).map(|_| self.contains(pid)).map_err(|_| errno(libc::ESRCH))?,
        };
        if is_ours { Ok(()) } else { Err(errno(libc::EPERM)) }
    }

    /// The descriptor could be swapped after a look at it, so the gate sends on its own copy.
    fn signal_pidfd(&self, call: &Call) -> io::Result<i64> {
        let pidfd = call.descriptor(call.args[0] as i32)?;
        let about = procfs::read(process::own_id(), &format!("fdinfo/{}", pidfd.as_raw_fd()))?;
        let target = about
            .lines()
            .find_map(|line| line.strip_prefix(b"Pid:")?.to_str().ok()?.trim().parse::<Pid>().ok());
        match target.ok_or_else(|| errno(libc::EBADF))? {
            pid if pid < 0 => Err(errno(libc::ESRCH)),
            pid if self.contains(pid) => process::kill_pidfd(pidfd.as_fd(), call.args[1] as i32),
            _ => Err(errno(libc::EPERM)),
        }
    }

    /// Serves the calls that signal another process or set its limits. Their target is in a register.
    pub(crate) fn signal(&self, call: Call) {
        let checked = match call.number {
            libc::SYS_pidfd_send_signal => {
                let result = self.signal_pidfd(&call);
                return call.finish(result);
            }
            libc::SYS_fcntl if call.args[2] as Pid == 0 => Ok(()),
            libc::SYS_fcntl => self.check_target(call.tid, call.args[2] as Pid),
            _ => self.check_target(call.tid, call.args[0] as Pid),
        };
        match checked {
            Ok(()) => call.proceed(),
            Err(error) => call.finish(Err(error)),
        }
    }

    /// Serves attaching to, or writing into, another process. Landlock keeps that within the run,
    /// where the target may hold a grant that the caller does not.
    pub(crate) fn trace(&self, call: Call) {
        let Ok(caller) = procfs::process_of(call.tid) else {
            return;
        };
        let asks_parent = call.number == libc::SYS_ptrace && call.args[0] as u32 == libc::PTRACE_TRACEME;
        let tracer = if asks_parent { caller.parent } else { caller.pid };
        let verdict = self.policy().trace();
        if tracer != self.keeper
            && (verdict.is_allowed()
                || self.learns(&verdict, None, || Need::Trace)
                || self.permits_call(&call, tracer, verdict))
        {
            call.proceed();
        }
    }
}
