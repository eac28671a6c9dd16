//! Keeps a thread on the gate's CPU for a moment. Waking an idle CPU takes longer than most of what the gate does.

use rustix::thread::{self, CpuSet};

use crate::{Pid, process};

/// Until this is dropped. The thread must run none of its own code meanwhile, or its children would inherit the limit.
pub struct CpuPin {
    /// `None` is the calling thread.
    thread: Option<rustix::process::Pid>,
    before: CpuSet,
}

impl CpuPin {
    fn new(thread: Option<rustix::process::Pid>) -> Option<Self> {
        let (mut here, before) = (CpuSet::new(), thread::sched_getaffinity(thread).ok()?);
        here.set(thread::sched_getcpu().min(CpuSet::MAX_CPU - 1));
        thread::sched_setaffinity(thread, &here)
            .ok()
            .map(|()| Self { thread, before })
    }

    pub fn of(tid: Pid) -> Option<Self> {
        Self::new(Some(process::id(tid).ok()?))
    }

    pub(crate) fn of_ourselves() -> Option<Self> {
        Self::new(None)
    }

    /// For a thread that has taken over the id of its process.
    pub fn follow(&mut self, pid: Pid) {
        self.thread = process::id(pid).ok().or(self.thread);
    }
}

impl Drop for CpuPin {
    fn drop(&mut self) {
        let _ = thread::sched_setaffinity(self.thread, &self.before);
    }
}
