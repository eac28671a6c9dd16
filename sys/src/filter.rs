//! Assembles a table of rules into a seccomp filter, and installs it.
//!
//! `seccompiler` has one action for a whole filter and none that notifies, so it cannot express this.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter,
};

use crate::check;

#[cfg(target_arch = "x86_64")]
const NATIVE_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCH: u32 = 0xc000_00b7;
const X32_BIT: u32 = 0x4000_0000;

// Offsets into `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;

/// What the kernel does with a call that matches a rule.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Allow,
    /// Hold the call until the listener answers.
    Notify,
    /// Skip the call and return this error; 0 reports success.
    Errno(i32),
}

/// A condition on the argument with the given index.
#[derive(Clone, Copy, Debug)]
pub enum When {
    Always,
    /// The low 32 bits, which are all that the kernel reads of an `int`, equal the value.
    Is(u32, u32),
    /// The low 32 bits include all of these.
    Has(u32, u32),
    /// All 64 bits are zero.
    Null(u32),
}

/// The first rule that matches a call decides it. A call that matches none is allowed.
pub type Rule = (libc::c_long, When, Action);

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..statement(BPF_JMP | test | BPF_K, k) }
}

fn finish(action: Action) -> sock_filter {
    let value = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Errno(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
    };
    statement(BPF_RET | BPF_K, value)
}

fn assemble(rules: &[Rule]) -> Vec<sock_filter> {
    // A foreign ABI numbers its calls differently, so none of the rules would hold for it.
    let kill = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS);
    let mut program = vec![load(ARCH), jump(BPF_JEQ, NATIVE_ARCH, 1, 0), kill, load(NUMBER)];
    program.extend([jump(BPF_JGE, X32_BIT, 0, 1), finish(Action::Errno(libc::ENOSYS))]);
    for &(number, when, action) in rules {
        let low = |index: u32| load(ARGS + 8 * index);
        let mut body = match when {
            When::Always => vec![],
            When::Is(index, value) => vec![low(index), jump(BPF_JEQ, value, 0, 1)],
            When::Has(index, bits) => {
                vec![low(index), statement(BPF_ALU | BPF_AND | BPF_K, bits), jump(BPF_JEQ, bits, 0, 1)]
            }
            When::Null(index) => {
                vec![low(index), jump(BPF_JEQ, 0, 0, 3), load(ARGS + 8 * index + 4), jump(BPF_JEQ, 0, 0, 1)]
            }
        };
        body.extend([finish(action), load(NUMBER)]);
        program.push(jump(BPF_JEQ, number as u32, 0, body.len() as u8));
        program.append(&mut body);
    }
    program.push(finish(Action::Allow));
    program
}

/// Filters the calling thread and everything it starts, and returns the listener.
pub fn install(rules: &[Rule]) -> io::Result<OwnedFd> {
    let mut code = assemble(rules);
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // Once the gate has received a call, only a fatal signal may interrupt it: otherwise a signal
    // would repeat what the gate has already done for the caller.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: `program` and the code it points to outlive the call, which copies them.
    let fd =
        check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
