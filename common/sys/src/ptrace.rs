//! The `ptrace` call itself.

use std::io;

use crate::{Pid, check};

/// The type of the `PTRACE_*` constants, in which the C libraries differ.
#[cfg(target_env = "gnu")]
pub type Request = libc::c_uint;
#[cfg(not(target_env = "gnu"))]
pub type Request = libc::c_int;

pub(crate) fn ptrace(request: Request, pid: Pid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: of the requests in this crate only GETREGSET, SETREGSET and GETEVENTMSG touch our memory, and
    // their callers pass buffers that live across the call.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, pid, address, data) }).map(drop)
}

/// Has an attached thread stop before it next runs its own code.
pub fn interrupt(tid: Pid) -> io::Result<()> {
    ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0)
}
