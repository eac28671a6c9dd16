//! The run that a gate serves, and which processes belong to it.

use std::cell::LazyCell;
use std::os::fd::OwnedFd;

use warden_policy::grants::ProcessId;
use warden_protocol::{Mode, Setup};
use warden_sys::procfs::{self, Stat};
use warden_sys::{Pid, socket};

pub struct Run {
    pub id: String,
    pub mode: Mode,
    pub setup: Setup,
    /// The process that all of the run's processes descend from.
    pub keeper: Pid,
    /// By the clock that stamps files, in seconds and nanoseconds.
    pub began: (i64, u32),
    /// Whether an earlier gate has served it.
    pub is_taken_over: bool,
    pub lifeline: Option<OwnedFd>,
}

pub fn identity(process: &Stat) -> ProcessId {
    ProcessId {
        pid: process.pid,
        started: process.started,
    }
}

pub fn is_alive(process: ProcessId) -> bool {
    procfs::is_same(process.pid, process.started)
}

impl Run {
    pub fn stop(&self) {
        if let Some(lifeline) = &self.lifeline {
            let _ = socket::send(lifeline, b"s", &[]);
        }
    }

    /// Whether a process or thread belongs to this run.
    pub fn contains(&self, pid: Pid) -> bool {
        procfs::lineage(pid).any(|process| process.parent == self.keeper)
    }

    /// A process, and those above it within the run.
    pub fn lineage(&self, pid: Pid) -> impl Iterator<Item = Stat> {
        procfs::lineage(pid).take_while(|process| process.pid != self.keeper)
    }

    /// Tells whether a process is this thread's own, or above it. It looks at `/proc` only when it is first called.
    pub fn lineage_test(&self, tid: Pid) -> impl Fn(ProcessId) -> bool {
        let lineage = LazyCell::new(move || {
            let pid = procfs::status(tid).map_or(tid, |status| status.process);
            self.lineage(pid)
                .map(|process| identity(&process))
                .collect::<Vec<_>>()
        });
        move |process| lineage.contains(&process)
    }
}
