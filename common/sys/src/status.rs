//! What `fstat` and `statx` give for a copy that stands in for a file: the file's status, with the copy's length.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// The kernel's `struct statx`, and where it has the size.
const STATX_LENGTH: usize = 256;
const STATX_SIZE: usize = 40;

fn with_size(mut status: Vec<u8>, at: usize, size: u64) -> Vec<u8> {
    status[at..at + 8].copy_from_slice(&size.to_ne_bytes());
    status
}

/// The bytes of a `struct stat`.
pub fn as_stat(file: BorrowedFd<'_>, size: u64) -> io::Result<Vec<u8>> {
    let mut status = vec![0; size_of::<libc::stat>()];
    // SAFETY: the buffer has the structure's size, and the kernel needs no alignment.
    check(unsafe { libc::syscall(libc::SYS_fstat, file.as_raw_fd(), status.as_mut_ptr()) })?;
    Ok(with_size(status, offset_of!(libc::stat, st_size), size))
}

/// The bytes of a `struct statx` with the fields in `mask`.
pub fn as_statx(file: BorrowedFd<'_>, size: u64, mask: u32) -> io::Result<Vec<u8>> {
    let mut status = vec![0; STATX_LENGTH];
    // SAFETY: as above, and the path is a C string.
    check(unsafe {
        libc::syscall(
            libc::SYS_statx,
            file.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            mask,
            status.as_mut_ptr(),
        )
    })?;
    Ok(with_size(status, STATX_SIZE, size))
}
