//! Keeps a thread on the gate's CPU for a moment. Waking an idle CPU takes longer than most of what the gate does.

use std::cell::Cell;
use std::sync::OnceLock;

use rustix::thread::{self, CpuSet};

use crate::{Pid, process};

/// A thread that stays on its CPU is let go after so many stays, in case another program has come to need that one.
const MAX_STAYS: u32 = 64;

thread_local! {
    /// The CPUs of this thread's own, if it has been bound to some.
    static BOUND: Cell<Option<CpuSet>> = const { Cell::new(None) };
    /// How often it has asked to stay since it was last let go.
    static STAYS: Cell<u32> = const { Cell::new(0) };
}

/// The CPUs that this process was given. It must first be asked by a thread that has them all.
pub fn all_cpus() -> &'static CpuSet {
    static ALL: OnceLock<CpuSet> = OnceLock::new();
    ALL.get_or_init(|| thread::sched_getaffinity(None).unwrap_or_default())
}

fn this_cpu() -> CpuSet {
    let mut here = CpuSet::new();
    here.set(thread::sched_getcpu().min(CpuSet::MAX_CPU - 1));
    here
}

/// Deals this process's CPUs out into at most `most` sets.
pub fn shares(most: usize) -> Vec<CpuSet> {
    let all = all_cpus();
    let mut shares = vec![CpuSet::new(); most.min(all.count() as usize)];
    let count = shares.len();
    for (number, cpu) in (0..CpuSet::MAX_CPU)
        .filter(|cpu| all.is_set(*cpu))
        .enumerate()
    {
        shares[number % count].set(cpu);
    }
    shares
}

/// Keeps the calling thread on these CPUs for good.
pub fn bind(cpus: CpuSet) {
    BOUND.set(Some(cpus));
    let _ = thread::sched_setaffinity(None, &cpus);
}

/// Gives a new thread all of the process's CPUs, whichever the thread that started it had.
pub fn unbind() {
    let _ = thread::sched_setaffinity(None, all_cpus());
}

/// Keeps the calling thread on its CPU until `leave`. Calls come in bursts, so most find it there already.
pub(crate) fn stay_here() {
    if BOUND.get().is_some_and(|cpus| cpus.count() == 1) {
        return;
    }
    if STAYS.get() >= MAX_STAYS {
        return leave();
    }
    if STAYS.replace(STAYS.get() + 1) == 0 {
        all_cpus();
        let _ = thread::sched_setaffinity(None, &this_cpu());
    }
}

/// It must come before the calling thread starts a program, which would inherit its one CPU.
pub fn leave() {
    if STAYS.replace(0) > 0 {
        let _ = thread::sched_setaffinity(None, &BOUND.get().unwrap_or(*all_cpus()));
    }
}

/// Until this is dropped. The thread must run none of its own code meanwhile, or its children would inherit the limit.
pub struct CpuPin {
    thread: rustix::process::Pid,
    before: CpuSet,
}

impl CpuPin {
    pub fn of(tid: Pid) -> Option<Self> {
        let thread = process::id(tid).ok()?;
        let before = thread::sched_getaffinity(Some(thread)).ok()?;
        thread::sched_setaffinity(Some(thread), &this_cpu()).ok()?;
        Some(Self { thread, before })
    }

    /// For a thread that has taken over the id of its process.
    pub fn follow(&mut self, pid: Pid) {
        self.thread = process::id(pid).unwrap_or(self.thread);
    }
}

impl Drop for CpuPin {
    fn drop(&mut self) {
        let _ = thread::sched_setaffinity(Some(self.thread), &self.before);
    }
}
