//! Asks a file system for the name by which it knows a file for good.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// `MAX_HANDLE_SZ`.
const MAX_LENGTH: usize = 128;

/// The kernel's `struct file_handle`, with room for the longest.
#[repr(C)]
struct Handle {
    length: u32,
    kind: i32,
    bytes: [u8; MAX_LENGTH],
}

/// Unlike an inode's number, a handle is not given to a later file. `file` may be open with `O_PATH`.
pub fn file_handle(file: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let mut handle = Handle {
        length: MAX_LENGTH as u32,
        kind: 0,
        bytes: [0; MAX_LENGTH],
    };
    let mut mount: i32 = 0;
    // SAFETY: the path is a C string, and the kernel writes no more to `handle` than its `length` allows.
    check(unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file.as_raw_fd(),
            c"".as_ptr(),
            &raw mut handle,
            &raw mut mount,
            libc::AT_EMPTY_PATH,
        )
    })?;
    Ok(handle
        .bytes
        .iter()
        .take(handle.length as usize)
        .copied()
        .collect())
}
