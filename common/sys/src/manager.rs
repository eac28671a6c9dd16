//! Talking to systemd as one of its services. Outside a unit, nothing is handed over and nothing is heard.

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sd_notify::NotifyState;

/// The sockets and stored descriptors that this process was started with, by name. Only the first call gets them.
pub fn handed_descriptors() -> io::Result<Vec<(String, OwnedFd)>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::SeqCst) {
        return Ok(Vec::new());
    }
    // SAFETY: each has been found open, was inherited for this purpose, and gets its one owner here.
    let own = |(fd, name)| (name, unsafe { OwnedFd::from_raw_fd(fd) });
    Ok(sd_notify::listen_fds_with_names()?.map(own).collect())
}

/// Has systemd keep copies of `fds` for this service's next process.
pub fn store(name: &str, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    // Left to poll them, systemd would drop some of a set as soon as their other end closes.
    let message = [
        NotifyState::FdStore,
        NotifyState::FdName(name),
        NotifyState::Custom("FDPOLL=0"),
    ];
    sd_notify::notify_with_fds(&message, fds)
}

pub fn discard(name: &str) {
    let _ = sd_notify::notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]);
}

pub fn report_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

/// Sets the line that `systemctl status` shows, which must hold no line end, and feeds the watchdog.
pub fn report(status: &str) {
    let _ = sd_notify::notify(&[NotifyState::Status(status), NotifyState::Watchdog]);
}

/// How long systemd waits for a report before it ends the process.
pub fn watchdog() -> Option<Duration> {
    sd_notify::watchdog_enabled()
}
