//! Keeps signals from failing trapped calls.
//!
//! A signal that comes before the gate has received a call breaks the call off. If its handler lacks `SA_RESTART`,
//! the program sees `EINTR` from a call such as `open` or `rename`, which never gives that unguarded. So the gate
//! *follows* each process that has such a handler: it stays attached with ptrace, sees each signal just before its
//! handler runs, and has the call made again.

pub mod core_files;
mod resumption;
pub mod waits;

use std::collections::{HashMap, HashSet, VecDeque};

use warden_sys::filter::{self, Action, Rule};
use warden_sys::notify::Call;
use warden_sys::process::{self, Change};
use warden_sys::registers::{ERESTARTNOINTR, Registers, SignalFrame};
use warden_sys::trace::{self, OnGateExit};
use warden_sys::{Pid, procfs};

use self::resumption::Resumption;
use self::waits::Waits;

/// The signals that a thread brings on itself, which it cannot do from within a call.
const FAULTS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

const REMEMBERED_VFORKS: usize = 16;

/// Whether this `rt_sigaction` installs a handler that could turn a trapped call into `EINTR`.
pub fn installs_interrupting_handler(call: &Call) -> bool {
    // `struct sigaction` begins with the handler and the flags.
    let Ok(action) = call.read(call.args[1], 16) else {
        return false;
    };
    let [handler, flags] = action.as_chunks().0 else {
        return false;
    };
    let has_flag = |flag: i32| u64::from_ne_bytes(*flags) & flag as u64 != 0;
    let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&usize::from_ne_bytes(*handler));
    // Every Rust program has one of these, to report a stack overflow, and so do the sanitizers.
    let reports_crash = FAULTS.contains(&(call.args[0] as i32)) && has_flag(libc::SA_ONSTACK);
    is_function && !has_flag(libc::SA_RESTART) && !reports_crash
}

/// How far a followed thread is on its way into `execve`. Only a stopped thread can be set to die with the gate,
/// and none may load a program before it is.
#[derive(Clone, Copy, Default, PartialEq)]
enum ExecGuard {
    #[default]
    Off,
    /// To be set at its next stop.
    Wanted,
    On,
}

#[derive(Default)]
struct Thread {
    exec_guard: ExecGuard,
    /// It is to be let go at its next stop, so that a debugger can attach.
    is_leaving: bool,
    /// The calls of the debuggers that wait for that.
    debuggers: Vec<Call>,
    frame: Option<SignalFrame>,
    resumption: Option<Resumption>,
}

/// Only the thread that attached may command a tracee, so all of this stays on one.
pub struct Follower {
    /// The run's filter, which says whether a call was trapped.
    filter: Vec<Rule>,
    waits: &'static Waits,
    threads: HashMap<Pid, Thread>,
    /// The latest children of `vfork`. Their first stop may come before or after their parent's.
    vforked: VecDeque<Pid>,
    may_have_children: bool,
}

impl Follower {
    pub fn new(filter: Vec<Rule>, waits: &'static Waits) -> Self {
        Self {
            filter,
            waits,
            threads: HashMap::new(),
            vforked: VecDeque::new(),
            may_have_children: false,
        }
    }

    /// A child is attached from its birth, but known only from its first stop, which may come after its parent's end.
    pub fn is_idle(&mut self) -> bool {
        if self.may_have_children && self.threads.is_empty() {
            self.may_have_children = process::has_tracees();
        }
        self.threads.is_empty() && !self.may_have_children
    }

    pub fn follows(&self, tid: Pid) -> bool {
        self.threads.contains_key(&tid)
    }

    /// Attaches to each thread of a process. One that a debugger holds is left to it.
    pub fn follow_process(&mut self, tid: Pid) {
        let mut tried = HashSet::new();
        // A thread that is not yet attached may start another meanwhile.
        loop {
            let new: Vec<Pid> = procfs::threads(tid)
                .into_iter()
                .filter(|tid| tried.insert(*tid))
                .collect();
            if new.is_empty() {
                return;
            }
            for tid in new {
                if !self.follows(tid) && trace::follow(tid).is_ok() {
                    self.threads.insert(tid, Thread::default());
                }
            }
        }
    }

    /// For a gate's successor, which cannot know the flags of the handlers that are there.
    pub fn follow_all_with_handlers(&mut self, keeper: Pid) {
        let has_handler =
            |status: procfs::Status| status.caught & !procfs::signal_mask(&FAULTS) != 0;
        for pid in procfs::descendants(keeper) {
            if procfs::status(pid).is_ok_and(has_handler) {
                self.follow_process(pid);
            }
        }
    }

    /// Takes over a thread that has stopped after an `execve`, successful or not, and lets it go on.
    pub fn follow_stopped(&mut self, tid: Pid, change: Change) {
        let _ = trace::set_following(tid, OnGateExit::GoOn);
        self.threads.entry(tid).or_default().exec_guard = ExecGuard::Off;
        self.handle(tid, change);
    }

    /// For a thread that has ended, or is no longer attached.
    pub fn forget(&mut self, tid: Pid) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.may_have_children = true;
            thread.debuggers.into_iter().for_each(Call::proceed);
        }
    }

    /// Gives the `execve` of a followed thread back once it may go ahead. Until then the call is made again.
    pub fn guard_exec(&mut self, call: Call) -> Option<Call> {
        let thread = self.threads.get_mut(&call.tid)?;
        if thread.exec_guard == ExecGuard::On {
            return Some(call);
        }
        thread.exec_guard = ExecGuard::Wanted;
        Self::stop_and_repeat(call);
        None
    }

    fn stop_and_repeat(call: Call) {
        // This fails only if the thread has been killed.
        if trace::interrupt(call.tid).is_ok() {
            call.fail(ERESTARTNOINTR);
        }
    }

    /// Lets go of the caller of `PTRACE_TRACEME`, which then makes the call again.
    pub fn leave_caller(&mut self, call: Call) {
        if let Some(thread) = self.threads.get_mut(&call.tid) {
            thread.is_leaving = true;
            Self::stop_and_repeat(call);
        }
    }

    /// Lets go of a thread, and then lets this debugger's call attach to it.
    pub fn leave_for(&mut self, tid: Pid, debugger: Call) {
        // Only the kernel knows of a child that is attached and has yet to make its first stop.
        if trace::interrupt(tid).is_err() {
            return debugger.proceed();
        }
        let thread = self.threads.entry(tid).or_default();
        thread.is_leaving = true;
        thread.debuggers.push(debugger);
    }

    /// The child of a `vfork` is about to load a program, so it is spared the extra stop.
    pub fn expect_exec(&mut self, child: Pid) {
        self.vforked.truncate(REMEMBERED_VFORKS);
        self.vforked.push_front(child);
    }

    /// Handles a stop, and lets the thread go on. The kernel attaches new threads and children by itself.
    pub fn handle(&mut self, tid: Pid, change: Change) {
        let thread = self.threads.entry(tid).or_insert_with(|| Thread {
            exec_guard: if self.vforked.contains(&tid) {
                ExecGuard::Wanted
            } else {
                ExecGuard::Off
            },
            ..Thread::default()
        });
        // Each of these fails only if the thread has been killed, and then its end is reported next.
        if thread.exec_guard == ExecGuard::Wanted
            && trace::set_following(tid, OnGateExit::Kill).is_ok()
        {
            thread.exec_guard = ExecGuard::On;
        }
        if let Some(frame) = thread.frame.take() {
            let _ = frame.mend(tid);
        }
        thread.resumption = resumption::advance(tid, change, thread.resumption.take());
        let mut signal = 0;
        if let Change::Stopped(delivered) = change {
            signal = delivered;
            thread.frame = restart_trapped_call(tid, signal, &self.filter, self.waits);
        }

        if thread.is_leaving
            && !thread
                .resumption
                .as_ref()
                .is_some_and(Resumption::has_changed_arguments)
        {
            if trace::release(tid, signal).is_ok() {
                self.forget(tid);
            }
        } else if change == Change::Suspended {
            trace::listen(tid);
        } else if thread.resumption.is_some() {
            trace::resume_until_call(tid, signal);
        } else {
            trace::resume(tid, signal);
        }
    }
}

/// If this signal has broken off a call that was waiting for the gate, has that call made again.
fn restart_trapped_call(
    tid: Pid,
    signal: i32,
    filter: &[Rule],
    waits: &Waits,
) -> Option<SignalFrame> {
    let registers = Registers::of(tid).ok()?;
    let call = registers.interrupted_call()?;
    if filter::decide(filter, call.number, &call.args) != Action::Notify
        || waits.was_blocked(tid, &call, signal)
    {
        return None;
    }
    registers.restart_after_handler().ok()?
}
