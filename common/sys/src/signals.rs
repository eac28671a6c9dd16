//! Signals as events on a descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

fn set_of(signals: &[i32]) -> SigSet {
    signals
        .iter()
        .filter_map(|&signal| Signal::try_from(signal).ok())
        .collect()
}

/// The signal mask of a thread.
#[derive(Clone, Copy)]
pub struct Mask(SigSet);

impl Mask {
    /// Blocks `signals` in this thread and those it starts. Returns the mask from before.
    pub fn block(signals: &[i32]) -> io::Result<Self> {
        Ok(Self(
            set_of(signals).thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
        ))
    }

    pub fn empty() -> Self {
        Self(SigSet::empty())
    }

    pub fn restore(self) -> io::Result<()> {
        Ok(self.0.thread_set_mask()?)
    }
}

pub struct Signals(SignalFd);

impl Signals {
    /// Blocks `signals` and delivers them here instead. Call it before starting threads.
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        if signals.contains(&libc::SIGCHLD) {
            // Where a parent left it ignored, children would vanish without a status.
            // SAFETY: the default disposition runs no code of ours.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        }
        Mask::block(signals)?;
        Ok(Self(SignalFd::with_flags(
            &set_of(signals),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )?))
    }

    /// The next pending signal, without waiting.
    pub fn take(&self) -> Option<i32> {
        self.0
            .read_signal()
            .ok()
            .flatten()
            .map(|info| info.ssi_signo as i32)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sends `signal` to `target` as kill(2) does, and takes its default action here even if it is
/// blocked. For a stop signal, this returns once the process is continued.
pub fn suffer(target: crate::Pid, signal: i32) {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    crate::process::kill(target, signal);
    if let Ok(before) = set_of(&[signal]).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
        let _ = before.thread_set_mask();
    }
}
