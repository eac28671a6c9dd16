//! Ends a wait when its thread has a signal to take. The kernel holds signals back while the gate has a call.

use std::io;

use warden_sys::notify::Call;
use warden_sys::{Pid, procfs};

use crate::errno;

/// Has the kernel run the handler, and then repeat the call or give `EINTR`, as the handler's flags say.
const ERESTARTSYS: i32 = 512;

fn has_grave_signal(status: &procfs::Status) -> bool {
    let signals = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGKILL, libc::SIGALRM, libc::SIGTERM];
    signals.iter().any(|signal| status.deliverable & 1 << (signal - 1) != 0)
}

/// Whether someone wants a thread to stop waiting. Lesser signals leave a card standing.
pub fn is_interrupted(tid: Pid) -> bool {
    procfs::status(tid).map_or(true, |status| has_grave_signal(&status))
}

/// Fails where the kernel would break off a call that waits for a peer. It repeats none that has a time limit.
pub fn keep_waiting(call: &Call, has_limit: bool) -> io::Result<()> {
    call.confirm()?;
    let status = procfs::status(call.tid)?;
    match status.must_take_signal {
        true => Err(errno(if has_limit { libc::EINTR } else { ERESTARTSYS })),
        // Another thread may take this one, and the kernel would then pass `ERESTARTSYS` on to the program.
        false if has_grave_signal(&status) => Err(errno(libc::EINTR)),
        false => Ok(()),
    }
}
