//! Asks the kernel whether a file is being written.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// The libc crate does not name it for glibc.
const F_SETSIG: i32 = 10;

/// Whether any process has this file open or mapped for writing. It must be our own, and open for reading alone.
pub fn has_writer(file: BorrowedFd<'_>) -> io::Result<bool> {
    // SAFETY: both requests take their argument by value.
    let set =
        |request: i32, value: i32| check(unsafe { libc::fcntl(file.as_raw_fd(), request, value) });
    // A writer that comes while the lease is held signals us, and the usual SIGIO would be fatal.
    set(F_SETSIG, libc::SIGURG)?;
    match set(libc::F_SETLEASE, libc::F_RDLCK) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        leased => leased
            .and_then(|_| set(libc::F_SETLEASE, libc::F_UNLCK))
            .map(|_| false),
    }
}
