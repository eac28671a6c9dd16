//! The `ptrace` call itself.

use std::io;

use crate::{Pid, check};

pub(crate) fn ptrace(
    request: libc::c_uint,
    pid: Pid,
    address: usize,
    data: usize,
) -> io::Result<()> {
    // SAFETY: of the requests in this crate only GETREGSET, SETREGSET and GETEVENTMSG touch our memory, and
    // their callers pass buffers that live across the call.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, pid, address, data) }).map(drop)
}

/// Has an attached thread stop before it next runs its own code.
pub fn interrupt(tid: Pid) -> io::Result<()> {
    ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0)
}
