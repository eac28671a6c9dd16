//! ptrace: holding a process between the loading of a program and its first instruction, and following its signals.

use std::io;

use crate::ptrace::ptrace;
pub use crate::ptrace::{Request, interrupt};
use crate::registers::Registers;
use crate::{Pid, creds, process};

/// The options with which all that a thread starts is attached as well.
const FOLLOWING: libc::c_int = libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACESYSGOOD;

/// What becomes of a followed thread if its tracer dies.
#[derive(Clone, Copy)]
pub enum OnGateExit {
    GoOn,
    Kill,
}

fn attach(tid: Pid, options: libc::c_int) -> io::Result<()> {
    creds::with_ptrace(|| ptrace(libc::PTRACE_SEIZE, tid, 0, options as usize))
}

/// Attaches to a thread that is inside `execve`. It then stops once, whether or not the call
/// succeeds, and is killed if we die first.
pub fn seize(tid: Pid) -> io::Result<()> {
    attach(tid, libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL)?;
    interrupt(tid)
}

/// Attaches to a thread without stopping it. From then on it stops at each signal, and when it starts another.
pub fn follow(tid: Pid) -> io::Result<()> {
    attach(tid, FOLLOWING)
}

/// The same for a thread that is attached and stopped.
pub fn set_following(tid: Pid, on_exit: OnGateExit) -> io::Result<()> {
    let options = match on_exit {
        OnGateExit::GoOn => FOLLOWING,
        OnGateExit::Kill => FOLLOWING | libc::PTRACE_O_EXITKILL,
    };
    ptrace(libc::PTRACE_SETOPTIONS, tid, 0, options as usize)
}

/// Lets a stopped thread go on untraced, delivering `signal` unless it is 0.
pub fn release(tid: Pid, signal: i32) -> io::Result<()> {
    ptrace(libc::PTRACE_DETACH, tid, 0, signal as usize).map(drop)
}

/// The id that a thread had before the exec at which it is stopped, or that of the child which it has just started.
pub fn event_tid(pid: Pid) -> io::Result<Pid> {
    let mut message = 0u64;
    ptrace(libc::PTRACE_GETEVENTMSG, pid, 0, &raw mut message as usize)?;
    Ok(message as Pid)
}

/// The code for `exit_group(status)`.
#[cfg(target_arch = "x86_64")]
mod arch {
    /// `mov edi, status; mov eax, 231; syscall; ud2; ud2`
    pub fn exit(status: u8) -> [u64; 2] {
        let first = [0xbf, status, 0, 0, 0, 0xb8, 231, 0];
        [
            u64::from_le_bytes(first),
            u64::from_le_bytes([0, 0, 0x0f, 0x05, 0x0f, 0x0b, 0x0f, 0x0b]),
        ]
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    /// `mov x0, status; mov x8, 94; svc 0; udf 0`
    pub fn exit(status: u8) -> [u64; 2] {
        [
            (0xd280_0000 | u64::from(status) << 5) | 0xd280_0bc8 << 32,
            0xd400_0001,
        ]
    }
}

/// What the kernel has laid out for a program that is about to start.
pub struct Start {
    pub arguments: Vec<Vec<u8>>,
    /// The path that was given to `execve`.
    pub invoked: Vec<u8>,
}

/// Reads a new stack: the count of arguments, their addresses, the environment's, and the auxiliary vector.
fn parse_stack(stack: &[u8], address: u64) -> Option<Start> {
    let string = |at: u64| {
        let bytes = stack.get(usize::try_from(at.checked_sub(address)?).ok()?..)?;
        std::ffi::CStr::from_bytes_until_nul(bytes)
            .ok()
            .map(|string| string.to_bytes().to_vec())
    };
    let mut words = stack
        .as_chunks()
        .0
        .iter()
        .skip(1)
        .map(|word| u64::from_ne_bytes(*word));
    let arguments = words
        .by_ref()
        .take_while(|&at| at != 0)
        .map(string)
        .collect::<Option<_>>()?;
    words.by_ref().take_while(|&at| at != 0).for_each(drop);
    let mut vector = std::iter::from_fn(|| words.next().zip(words.next()))
        .take_while(|&(key, _)| key != libc::AT_NULL);
    Some(Start {
        arguments,
        invoked: string(vector.find(|&(key, _)| key == libc::AT_EXECFN)?.1)?,
    })
}

/// The arguments of a process at its exec stop, where it has one thread and shares no memory.
pub fn start(pid: Pid) -> io::Result<Start> {
    let address = Registers::of(pid)?.stack();
    // Up to the 6 MiB that the kernel allows for arguments and environment together.
    for length in [16 << 10, 256 << 10, 8 << 20] {
        if let Some(start) = parse_stack(&process::read_memory(pid, address, length)?, address) {
            return Ok(start);
        }
    }
    Err(io::Error::other("its arguments cannot be read"))
}

/// The error with which the system call of a stopped thread has just failed.
pub fn failure(tid: Pid) -> io::Result<i32> {
    Ok((Registers::of(tid)?.result() as i32).wrapping_neg())
}

/// Overwrites the first instructions of a process at its exec stop with an exit with `status`.
pub fn disarm(pid: Pid, status: u8) -> io::Result<()> {
    let entry = Registers::of(pid)?.counter() as usize;
    let mut words = arch::exit(status).into_iter().enumerate();
    words.try_for_each(|(index, word)| {
        ptrace(
            libc::PTRACE_POKETEXT,
            pid,
            entry.wrapping_add(8 * index),
            word as usize,
        )
    })
}

// These three fail only when the thread has been killed meanwhile, and its end is then reported as usual.

/// Lets a stopped thread go on, still traced, delivering `signal` unless it is 0.
pub fn resume(tid: Pid, signal: i32) {
    let _ = ptrace(libc::PTRACE_CONT, tid, 0, signal as usize);
}

/// The same, until it enters or leaves a system call.
pub fn resume_until_call(tid: Pid, signal: i32) {
    let _ = ptrace(libc::PTRACE_SYSCALL, tid, 0, signal as usize);
}

/// Leaves a thread that job control has stopped to be continued by `SIGCONT`.
pub fn listen(tid: Pid) {
    let _ = ptrace(libc::PTRACE_LISTEN, tid, 0, 0);
}
