//! What the daemon's threads share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use warden_protocol::{Details, Event, EventName, Mode, Reply, ServiceStatus, Status, ToGate};
use warden_sys::socket::Peer;
use warden_sys::{Bell, process};

use crate::cards::Cards;
use crate::helper::Recruiter;
use crate::recorder::Recorder;
use crate::rules::{self, Rules};
use crate::runs::Runs;

pub struct Daemon {
    pub mode: Mode,
    pub started: Timestamp,
    pub began: Instant,
    /// Holds a record of each run, for the daemon that comes after this one.
    pub runs_folder: PathBuf,
    pub recorder: Recorder,
    pub recruiter: Recruiter,
    pub state: Mutex<State>,
    /// Signalled when a gate attaches, acknowledges or ends.
    pub changed: Condvar,
    /// Wakes the main thread, which sleeps for good while nothing is due.
    pub alarm: Bell,
}

#[derive(Default)]
pub struct State {
    pub rules: Rules,
    pub policy_error: Option<String>,
    pub runs: Runs,
    pub cards: Cards,
    /// How many connections each user has open.
    pub connections: HashMap<u32, usize>,
}

/// A client, as the kernel describes it.
pub struct Caller(pub Peer);

impl Caller {
    /// Whether it may see and act on what belongs to `uid`.
    pub fn owns(&self, uid: u32) -> bool {
        self.0.uid == uid || self.0.uid == 0
    }

    pub fn describe(&self) -> String {
        format!("uid {}, pid {}", self.0.uid, self.0.pid)
    }
}

/// A short id that people can type.
pub fn new_id() -> Result<String> {
    let mut bytes = [0; 4];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(hex::encode(bytes))
}

impl Daemon {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `is_done`, for at most `patience`.
    pub fn wait(&self, patience: Duration, mut is_done: impl FnMut(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), patience, |state| !is_done(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Journals events. They reach the disk within a moment.
    pub fn record(&self, events: Vec<Event>) -> Result<()> {
        let result = self.recorder.append(events);
        self.alarm.ring();
        result
    }

    /// Puts all that the caller's runs have done so far on disk.
    pub fn flush(&self, caller: &Caller) -> Result<()> {
        self.call_gates(|run| caller.owns(run.uid), |ticket| ToGate::Flush { ticket });
        self.recorder.sync()
    }

    pub fn status(&self, caller: &Caller) -> ServiceStatus {
        let (runs, cards) = (self.runs(caller).len(), self.cards(caller, None).len());
        let (journal, journal_entries, journal_error) = self.recorder.status();
        ServiceStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            mode: self.mode,
            pid: process::own_id(),
            started: self.started,
            runs,
            cards,
            journal,
            journal_entries,
            journal_error,
            policy_error: self.lock().policy_error.clone(),
        }
    }

    /// Reads the policy again, and has the caller's runs do so. Only root reloads the system layer.
    pub fn reload(&self, caller: &Caller) -> Reply {
        let mut failures = Vec::new();
        if self.mode == Mode::User || caller.0.uid == 0 {
            let rules = rules::read(self.mode).map_err(|error| format!("{error:#}"));
            let mut state = self.lock();
            state.policy_error = rules.as_ref().err().cloned();
            failures.extend(state.policy_error.clone());
            if let Ok(rules) = rules {
                self.recorder.set_size(rules.journal_size);
                state.rules = rules;
            }
        }
        let system = self.lock().rules.system.clone();
        let replies = self.call_gates(
            |run| caller.owns(run.uid),
            |ticket| ToGate::Reload { ticket, system: system.clone() },
        );
        let runs = replies.iter().filter(|failure| failure.is_none()).count();
        failures.extend(replies.into_iter().flatten());
        failures.dedup();
        let status = if failures.is_empty() { Status::Ok } else { Status::Failed };
        let details =
            Details { by: Some(caller.describe()), reason: failures.first().cloned(), ..Details::default() };
        let _ = self.record(vec![Event {
            uid: Some(caller.0.uid),
            ..Event::now(EventName::PolicyReload, status, details)
        }]);
        Reply::Reloaded { runs, failures }
    }
}
