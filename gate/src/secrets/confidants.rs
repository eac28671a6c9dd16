//! The processes that get real files by a rule, or that have got one by a card. No other may look into them.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use warden_policy::grants::ProcessId;
use warden_sys::{Pid, process, procfs};

use crate::notes::{Note, Notes};
use crate::run::{Run, identity, is_alive};
use crate::support::lock;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Standing {
    /// A rule names its program, and it was started with nothing that loads other code.
    Trusted,
    /// A rule names its program, but it may be running the run's code.
    Tampered,
    /// It may hold a real secret, and gets no further ones.
    Told,
}

#[derive(Serialize, Deserialize)]
struct Entry(ProcessId, Standing);

impl Note for Entry {
    const TOPIC: &str = "confidant";
}

pub struct Confidants {
    run: &'static Run,
    notes: &'static Notes,
    standings: Mutex<HashMap<ProcessId, Standing>>,
}

impl Confidants {
    pub fn new(run: &'static Run, notes: &'static Notes) -> io::Result<Self> {
        let standings = notes
            .read()?
            .into_iter()
            .map(|Entry(process, standing)| (process, standing));
        Ok(Self {
            run,
            notes,
            standings: Mutex::new(standings.collect()),
        })
    }

    fn set(&self, process: ProcessId, standing: Standing) {
        let mut standings = lock(&self.standings);
        standings.retain(|known, _| is_alive(*known));
        if standings.insert(process, standing) != Some(standing) {
            // The notes are in memory, so this fails only when the machine has none left.
            let _ = self.notes.add(&Entry(process, standing));
        }
    }

    /// A process has loaded a program that a rule gives real files to.
    pub fn admit(&self, process: ProcessId, is_tampered: bool) {
        let was_told = lock(&self.standings)
            .get(&process)
            .is_some_and(|standing| *standing != Standing::Tampered);
        let untrusted = if was_told {
            Standing::Told
        } else {
            Standing::Tampered
        };
        self.set(
            process,
            if is_tampered {
                untrusted
            } else {
                Standing::Trusted
            },
        );
    }

    /// A process has read a real secret on the owner's yes.
    pub fn note_told(&self, process: ProcessId) {
        if lock(&self.standings).get(&process) != Some(&Standing::Trusted) {
            self.set(process, Standing::Told);
        }
    }

    /// Whether this process was admitted with the program that it runs now, or is a fork of one that was.
    pub fn is_trusted(&self, pid: Pid) -> bool {
        if lock(&self.standings).is_empty() {
            return false;
        }
        let tracer = procfs::status(pid)
            .map(|status| status.tracer)
            .unwrap_or_default();
        if tracer != 0
            && !procfs::status(tracer).is_ok_and(|tracer| tracer.process == process::own_id())
        {
            return false;
        }
        let program = procfs::link(pid, "exe").ok();
        let mut forks = self
            .run
            .lineage(pid)
            .take_while(|process| procfs::link(process.pid, "exe").ok() == program);
        forks.find_map(|process| lock(&self.standings).get(&identity(&process)).copied())
            == Some(Standing::Trusted)
    }

    /// Whether `target` has a real secret, or may have one from a process that `caller` does not descend from.
    pub fn keeps_from(&self, target: Pid, caller: Pid) -> bool {
        if lock(&self.standings).is_empty() {
            return false;
        }
        let process_of = |thread| procfs::status(thread).map(|status| status.process).ok();
        let other_target = process_of(target).filter(|target| Some(*target) != process_of(caller));
        let is_above_caller = self.run.lineage_test(caller);
        self.run
            .lineage(target)
            .map(|process| identity(&process))
            .any(|process| {
                let standing = lock(&self.standings).get(&process).copied();
                standing.is_some_and(|standing| standing != Standing::Tampered)
                    && (Some(process.pid) == other_target || !is_above_caller(process))
            })
    }
}
