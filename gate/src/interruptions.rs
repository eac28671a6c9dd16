//! Ends a wait when its thread has a signal to take. The kernel holds signals back while the gate has a call.

use std::io;

use warden_sys::notify::Call;
use warden_sys::registers::ERESTARTSYS;
use warden_sys::{Pid, procfs};

use crate::support::errno;

/// The signals with which someone tells a program to stop waiting.
const STOP_SIGNALS: [i32; 6] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGKILL,
    libc::SIGALRM,
    libc::SIGTERM,
];

/// Whether someone wants a thread to stop waiting. Lesser signals leave a card standing.
pub fn is_interrupted(tid: Pid) -> bool {
    procfs::status(tid).map_or(true, |status| {
        status.deliverable & procfs::signal_mask(&STOP_SIGNALS) != 0
    })
}

/// Whether a call's thread still waits for the answer to its card.
pub fn is_waiting(call: &Call) -> bool {
    call.confirm().is_ok() && !is_interrupted(call.tid)
}

/// Fails where the kernel would break off a call that waits for a peer. It repeats none that has a time limit.
pub fn keep_waiting(call: &Call, has_limit: bool) -> io::Result<()> {
    call.confirm()?;
    let status = procfs::status(call.tid)?;
    // Of a process's threads the kernel wakes one for a signal. That one finds its call held, and sleeps again
    // uninterruptibly. Any other would pass `ERESTARTSYS` on to the program.
    let was_woken = status.is_uninterruptible && status.deliverable != 0;
    if was_woken || status.must_take_signal {
        return Err(errno(if has_limit { libc::EINTR } else { ERESTARTSYS }));
    }
    Ok(())
}
