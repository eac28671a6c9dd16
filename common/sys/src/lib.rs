//! Safe wrappers over the kernel. This is the only crate that may say `unsafe`.
//!
//! What `rustix` already wraps is used from there; this crate adds the rest.

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("warden supports Linux on x86-64 and aarch64");

pub mod address;
pub mod affinity;
pub mod creds;
pub mod descriptors;
pub mod diag;
mod events;
pub mod filter;
mod handle;
pub mod ipc;
pub mod lease;
pub mod ledger;
pub mod manager;
pub mod mounts;
pub mod netns;
pub mod notify;
pub mod process;
pub mod procfs;
mod ptrace;
pub mod registers;
pub mod signals;
pub mod socket;
pub mod status;
pub mod trace;
pub mod usage;

use std::io;

pub use events::{Waker, poll, readable};
pub use handle::file_handle;

/// A process or thread id.
pub type Pid = i32;

/// Turns a C return value into a result.
fn check<T: Into<i64> + Copy>(value: T) -> io::Result<T> {
    if value.into() < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(value)
    }
}

/// The Landlock ABI version of the running kernel.
pub fn landlock_abi() -> io::Result<u32> {
    const QUERY_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, QUERY_VERSION) };
    Ok(check(version)? as u32)
}
