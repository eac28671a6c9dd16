//! Keeps a thread on the gate's CPU for a moment. Waking an idle CPU takes longer than most of what the gate does.

use rustix::thread::{self, CpuSet};

use crate::{Pid, process};

/// Until this is dropped. The thread must run none of its own code meanwhile, or its children would inherit the limit.
pub struct CpuPin {
    thread: rustix::process::Pid,
    before: CpuSet,
}

impl CpuPin {
    pub fn of(tid: Pid) -> Option<Self> {
        let thread = process::id(tid).ok()?;
        let before = thread::sched_getaffinity(Some(thread)).ok()?;
        let mut here = CpuSet::new();
        here.set(thread::sched_getcpu().min(CpuSet::MAX_CPU - 1));
        thread::sched_setaffinity(Some(thread), &here).ok()?;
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
