//! Reads a call's socket address, and makes the call on a copy of the caller's socket.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::net::{AddressFamily, sockopt};
use warden_sys::notify::Call;
use warden_sys::{address, poll, socket};

use crate::interruptions::keep_waiting;
use crate::support::errno;

/// How often a waiting call is checked for a signal, and how soon one is tried again whose peer is full.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(1);

pub fn read_address(call: &Call, address: u64, length: u64) -> io::Result<Vec<u8>> {
    match length as u32 as usize {
        length if length > address::MAX_LENGTH => Err(errno(libc::EINVAL)),
        length => call.read(address, length),
    }
}

pub fn is_unix(socket: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(sockopt::socket_domain(socket)? == AddressFamily::UNIX)
}

/// Repeats `attempt`, which must not block, for as long as the caller's own call would have waited.
pub fn retry_while_blocked<T>(
    call: &Call,
    socket: BorrowedFd<'_>,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let deadline = sockopt::socket_timeout(socket, sockopt::Timeout::Send)?
        .map(|timeout| Instant::now() + timeout);
    let mut was_ready = false;
    loop {
        let error = match attempt() {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EAGAIN | libc::EINPROGRESS | libc::EALREADY)
                ) =>
            {
                error
            }
            result => return result,
        };
        // A full listener or receiver does not show in `poll`.
        if was_ready {
            std::thread::sleep(RETRY_PAUSE);
        }
        was_ready = !poll(
            [Some((socket, PollFlags::OUT))],
            Some(SIGNAL_CHECK_INTERVAL),
        )?[0]
            .is_empty();
        keep_waiting(call, deadline.is_some())?;
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(error);
        }
    }
}

/// With `may_wait`, it waits if the caller's own call would have.
pub fn connect_copy(
    call: &Call,
    socket: BorrowedFd<'_>,
    address: &[u8],
    may_wait: bool,
) -> io::Result<i64> {
    let flags = rustix::fs::fcntl_getfl(socket)?;
    let attempt = || {
        rustix::fs::fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
        let result = socket::connect_raw(socket, address);
        rustix::fs::fcntl_setfl(socket, flags)?;
        result
    };
    if flags.contains(OFlags::NONBLOCK) {
        socket::connect_raw(socket, address)
    } else if may_wait {
        retry_while_blocked(call, socket, attempt)
    } else {
        attempt()
    }
}
