//! System V objects and POSIX message queues.

use std::ffi::CStr;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use crate::check;

/// The size of `struct mq_attr`.
pub const QUEUE_ATTRIBUTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Memory,
    Semaphores,
    Messages,
}

/// `shmget`, `semget` or `msgget`. The last has no size.
pub fn get(kind: Kind, key: i32, size: u64, flags: i32) -> io::Result<i32> {
    // SAFETY: these calls take only integers.
    check(unsafe {
        match kind {
            Kind::Memory => libc::shmget(key, size as usize, flags),
            Kind::Semaphores => libc::semget(key, size as i32, flags),
            Kind::Messages => libc::msgget(key, flags),
        }
    })
}

/// Whether an object has this id, whoever may use it.
pub fn exists(kind: Kind, id: i32) -> bool {
    let nowhere = std::ptr::null_mut::<libc::c_void>();
    // SAFETY: the kernel finds the object, and then fails to write its status to a null pointer.
    let result = check(unsafe {
        match kind {
            Kind::Memory => libc::shmctl(id, libc::IPC_STAT, nowhere.cast()),
            Kind::Semaphores => libc::semctl(id, 0, libc::IPC_STAT, nowhere),
            Kind::Messages => libc::msgctl(id, libc::IPC_STAT, nowhere.cast()),
        }
    });
    !result.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EIDRM)))
}

/// `name` is as the kernel takes it, with no slash first.
pub fn open_queue(
    name: &CStr,
    flags: i32,
    mode: u32,
    attributes: Option<&[u8; QUEUE_ATTRIBUTES]>,
) -> io::Result<OwnedFd> {
    let attributes = attributes.map_or(std::ptr::null(), |bytes| bytes.as_ptr());
    // SAFETY: the kernel only reads the name and the attributes, which outlive the call.
    let fd =
        check(unsafe { libc::syscall(libc::SYS_mq_open, name.as_ptr(), flags, mode, attributes) })?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

pub fn remove_queue(name: &CStr) -> io::Result<()> {
    // SAFETY: the kernel only reads the name.
    check(unsafe { libc::syscall(libc::SYS_mq_unlink, name.as_ptr()) }).map(drop)
}
