//! The system call that a stopped thread was in, as its registers show it, and ways to have it made again.

use std::io;

use libc::c_long;

use crate::Pid;
use crate::ptrace::{Request, ptrace};

/// The result of a call that is made again after a signal only if the handler has `SA_RESTART`.
pub const ERESTARTSYS: i32 = 512;
/// The result of a call that is made again after any signal. The thread must have a signal or a stop pending.
pub const ERESTARTNOINTR: i32 = 513;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Syscall {
    pub number: c_long,
    pub args: [u64; 6],
}

/// Indexes into the general registers.
#[cfg(target_arch = "x86_64")]
mod index {
    pub const COUNTER: usize = 16;
    pub const STACK: usize = 19;
    pub const RESULT: usize = 10;
    pub const NUMBER: usize = 15;
    pub const ARGS: [usize; 6] = [14, 13, 12, 7, 9, 8];
    pub const COUNT: usize = 27;
}

#[cfg(target_arch = "aarch64")]
mod index {
    pub const COUNTER: usize = 32;
    pub const STACK: usize = 31;
    pub const RESULT: usize = 0;
    pub const NUMBER: usize = 8;
    pub const ARGS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    pub const COUNT: usize = 34;
}

pub struct Registers {
    tid: Pid,
    values: [u64; index::COUNT],
}

impl Registers {
    fn transfer(&mut self, request: Request) -> io::Result<usize> {
        let mut buffer = libc::iovec {
            iov_base: self.values.as_mut_ptr().cast(),
            iov_len: size_of_val(&self.values),
        };
        ptrace(
            request,
            self.tid,
            libc::NT_PRSTATUS as usize,
            &raw mut buffer as usize,
        )?;
        Ok(buffer.iov_len)
    }

    pub fn of(tid: Pid) -> io::Result<Self> {
        let mut registers = Self {
            tid,
            values: [0; index::COUNT],
        };
        if registers.transfer(libc::PTRACE_GETREGSET)? != size_of_val(&registers.values) {
            return Err(io::Error::other("it is a 32-bit program"));
        }
        Ok(registers)
    }

    /// Gives the thread these values.
    pub fn store(mut self) -> io::Result<()> {
        self.transfer(libc::PTRACE_SETREGSET).map(drop)
    }

    pub fn counter(&self) -> u64 {
        self.values[index::COUNTER]
    }

    pub fn stack(&self) -> u64 {
        self.values[index::STACK]
    }

    /// A value, or the negative of an error's number.
    pub fn result(&self) -> i64 {
        self.values[index::RESULT] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.values[index::RESULT] = result as u64;
    }

    pub fn set_args(&mut self, args: [u64; 6]) {
        for (index, value) in index::ARGS.into_iter().zip(args) {
            self.values[index] = value;
        }
    }

    fn call(&self) -> Syscall {
        Syscall {
            number: self.values[index::NUMBER] as c_long,
            args: index::ARGS.map(|index| self.values[index]),
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Registers {
    /// The call that the thread is entering, or has just left.
    pub fn current_call(&self) -> Option<Syscall> {
        Some(self.call()).filter(|call| call.number >= 0)
    }

    /// The call that the signal at which the thread has stopped may turn into `EINTR`.
    pub fn interrupted_call(&self) -> Option<Syscall> {
        if self.result() == -i64::from(ERESTARTSYS) {
            self.current_call()
        } else {
            None
        }
    }

    /// Has the interrupted call made again after the handler, whatever the handler's flags.
    pub fn restart_after_handler(mut self) -> io::Result<Option<SignalFrame>> {
        self.set_result(-i64::from(ERESTARTNOINTR));
        self.store().map(|()| None)
    }
}

/// On aarch64 the kernel has already stepped back to the call when the thread stops, and hides its result.
#[cfg(target_arch = "aarch64")]
impl Registers {
    /// Never known here, since a call's result takes the place of its first argument.
    pub fn current_call(&self) -> Option<Syscall> {
        None
    }

    /// The call that the signal at which the thread has stopped may turn into `EINTR`.
    pub fn interrupted_call(&self) -> Option<Syscall> {
        const SVC: u32 = 0xd400_0001;
        let instruction = crate::process::read_memory(self.tid, self.counter(), 4).ok()?;
        (instruction == SVC.to_le_bytes()).then(|| self.call())
    }

    /// Has the thread stop again once the kernel has saved its state for the handler, where that can be mended.
    pub fn restart_after_handler(self) -> io::Result<Option<SignalFrame>> {
        crate::ptrace::interrupt(self.tid)?;
        Ok(Some(SignalFrame {
            counter: self.counter(),
            first_argument: self.call().args[0],
        }))
    }
}

/// What the state that a handler returns to must hold, for an interrupted call to be made again. Only aarch64 needs it.
pub struct SignalFrame {
    counter: u64,
    first_argument: u64,
}

impl SignalFrame {
    /// The offsets of `x0` and `pc` in aarch64's `rt_sigframe`, which lies at the handler's stack pointer.
    const FIRST_ARGUMENT: u64 = 312;
    const COUNTER: u64 = 568;
    const INSTRUCTION: u64 = 4;

    /// For a thread that has stopped at the start of its handler. It changes nothing unless the call got `EINTR`.
    pub fn mend(self, tid: Pid) -> io::Result<()> {
        let registers = Registers::of(tid)?;
        let holds = |offset: u64, value: u64| {
            let word = crate::process::read_memory(tid, registers.stack().wrapping_add(offset), 8);
            word.is_ok_and(|word| word == value.to_ne_bytes())
        };
        let has_failed = registers.counter() != self.counter
            && holds(Self::COUNTER, self.counter.wrapping_add(Self::INSTRUCTION))
            && holds(Self::FIRST_ARGUMENT, -libc::EINTR as u64);
        if has_failed {
            for (offset, value) in [
                (Self::COUNTER, self.counter),
                (Self::FIRST_ARGUMENT, self.first_argument),
            ] {
                ptrace(
                    libc::PTRACE_POKEDATA,
                    tid,
                    registers.stack().wrapping_add(offset) as usize,
                    value as usize,
                )?;
            }
        }
        Ok(())
    }
}
