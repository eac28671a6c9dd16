//! Hides a side effect of following: the kernel wakes a traced thread even for a signal that it ignores.
//!
//! Most calls are then made again by themselves. A few, such as `epoll_wait`, give `EINTR`, and a large write to a
//! pipe comes back short. Those are resumed here, and the thread stops at each call until that one has ended.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::net::SocketType;
use rustix::net::sockopt::{self, Timeout};
use warden_sys::process::{self, Change};
use warden_sys::registers::{ERESTARTNOINTR, Registers, Syscall};
use warden_sys::{Pid, procfs};

const EINTR: i64 = -(libc::EINTR as i64);
/// The call itself raises these when it can write no more.
const RAISED_BY_WRITING: [i32; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The thread is about to make the call again.
    Restarting,
    InCall,
    /// It has given `EINTR` again, and the signal is about to show.
    Interrupted,
}

pub struct Resumption {
    call: Syscall,
    /// What it gave when it was woken: `EINTR`, or how many bytes it had moved.
    result: i64,
    /// When it must give up. The time that it had waited before it was first woken is not known.
    deadline: Option<Deadline>,
    stage: Stage,
}

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    /// What the call gives when its time is over.
    result: i64,
}

fn read_duration(tid: Pid, address: u64) -> Option<Duration> {
    let timespec = process::read_memory(tid, address, 16).ok()?;
    let [seconds, nanoseconds] = timespec.as_chunks().0 else {
        return None;
    };
    Duration::from_secs(u64::from_ne_bytes(*seconds))
        .checked_add(Duration::from_nanos(u64::from_ne_bytes(*nanoseconds)))
}

#[allow(non_upper_case_globals, reason = "the libc crate's names for calls")]
fn deadline(tid: Pid, Syscall { number, args }: Syscall) -> Option<Deadline> {
    use libc::*;
    let milliseconds = || {
        u64::try_from(args[3] as i32)
            .ok()
            .map(Duration::from_millis)
    };
    let (limit, result) = match number {
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait => (milliseconds(), 0),
        SYS_epoll_pwait => (milliseconds(), 0),
        SYS_epoll_pwait2 => (read_duration(tid, args[3]), 0),
        SYS_io_getevents => (read_duration(tid, args[4]), 0),
        SYS_rt_sigtimedwait => (read_duration(tid, args[2]), -EAGAIN),
        SYS_semtimedop => (read_duration(tid, args[3]), -EAGAIN),
        SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_accept | SYS_accept4 => {
            (socket_timeout(tid, args[0], Timeout::Recv), -EAGAIN)
        }
        SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg => {
            (socket_timeout(tid, args[0], Timeout::Send), -EAGAIN)
        }
        _ => return None,
    };
    Some(Deadline {
        at: Instant::now().checked_add(limit?)?,
        result: result.into(),
    })
}

fn descriptor(tid: Pid, fd: u64) -> Option<OwnedFd> {
    process::descriptor(procfs::status(tid).ok()?.process, fd as i32).ok()
}

fn socket_timeout(tid: Pid, fd: u64, direction: Timeout) -> Option<Duration> {
    sockopt::socket_timeout(descriptor(tid, fd)?, direction).ok()?
}

/// Whether a call that gave `result` would have gone on, had nothing woken it.
fn was_cut_short(tid: Pid, call: &Syscall, result: i64) -> bool {
    if result == EINTR {
        // This one has taken effect all the same.
        return call.number != libc::SYS_close;
    }
    if result <= 0 || result as u64 >= call.args[2] {
        return false;
    }
    match call.number {
        libc::SYS_write | libc::SYS_sendto => true,
        libc::SYS_recvfrom if call.args[3] as i32 == libc::MSG_WAITALL => {
            descriptor(tid, call.args[0])
                .is_some_and(|socket| sockopt::socket_type(socket) == Ok(SocketType::STREAM))
        }
        _ => false,
    }
}

fn is_ignored(tid: Pid, signal: i32) -> bool {
    !RAISED_BY_WRITING.contains(&signal)
        && procfs::status(tid).is_ok_and(|status| status.ignores(signal))
}

impl Resumption {
    /// Whether the thread must stay attached until the call has ended.
    pub fn has_changed_arguments(&self) -> bool {
        self.stage == Stage::InCall
    }

    fn bytes_moved(&self) -> u64 {
        self.result.max(0) as u64
    }

    /// For a thread that was woken by `signal`, or with `None` by the gate.
    fn begin(tid: Pid, signal: Option<i32>, earlier: Option<Self>) -> Option<Self> {
        let mut registers = Registers::of(tid).ok()?;
        let (call, result) = (registers.current_call()?, registers.result());
        if !was_cut_short(tid, &call, result)
            || signal.is_some_and(|signal| !is_ignored(tid, signal))
        {
            return None;
        }
        let deadline = match earlier {
            Some(earlier) => earlier.deadline,
            None if result == EINTR => deadline(tid, call),
            None => None,
        };
        if let Some(deadline) = deadline.filter(|deadline| deadline.at <= Instant::now()) {
            registers.set_result(deadline.result);
            let _ = registers.store();
            return None;
        }
        registers.set_result(-i64::from(ERESTARTNOINTR));
        registers.store().ok()?;
        Some(Self {
            call,
            result,
            deadline,
            stage: Stage::Restarting,
        })
    }

    /// A signal that counts has come as well, so the call ends as it had.
    fn cancel(self, tid: Pid) {
        if let Ok(mut registers) = Registers::of(tid) {
            registers.set_result(self.result);
            let _ = registers.store();
        }
    }

    /// Leaves out the bytes that have been moved.
    fn enter(self, tid: Pid) -> Option<Self> {
        let mut args = self.call.args;
        if self.bytes_moved() > 0 {
            args[1] = args[1].wrapping_add(self.bytes_moved());
            args[2] -= self.bytes_moved();
        }
        let mut registers = Registers::of(tid).ok()?;
        registers.set_args(args);
        registers.store().ok()?;
        Some(Self {
            stage: Stage::InCall,
            ..self
        })
    }

    /// Counts them in again.
    fn leave(self, tid: Pid) -> Option<Self> {
        let mut registers = Registers::of(tid).ok()?;
        if self.bytes_moved() == 0 {
            return (registers.result() == EINTR).then_some(Self {
                stage: Stage::Interrupted,
                ..self
            });
        }
        registers.set_result(self.result + registers.result().max(0));
        registers.set_args(self.call.args);
        let _ = registers.store();
        None
    }
}

/// Takes a thread's resumption, if it has or needs one, through one stop.
pub fn advance(tid: Pid, change: Change, current: Option<Resumption>) -> Option<Resumption> {
    let Some(current) = current else {
        return match change {
            Change::Stopped(signal) => Resumption::begin(tid, Some(signal), None),
            Change::Interrupted => Resumption::begin(tid, None, None),
            _ => None,
        };
    };
    match (current.stage, change) {
        (Stage::Restarting, Change::AtCall) => current.enter(tid),
        (Stage::Restarting, Change::Stopped(signal)) if !is_ignored(tid, signal) => {
            current.cancel(tid);
            None
        }
        (Stage::Restarting, Change::Suspended) => {
            current.cancel(tid);
            None
        }
        (Stage::Restarting, _) => Some(current),
        (Stage::InCall, _) => current.leave(tid),
        (Stage::Interrupted, Change::Stopped(signal)) => {
            Resumption::begin(tid, Some(signal), Some(current))
        }
        (Stage::Interrupted, _) => None,
    }
}
