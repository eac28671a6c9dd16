//! What the daemon's threads share.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use warden_journal::alerts::{Alert, Concern};
use warden_protocol::{
    Details, Event, EventName, Mode, Reply, ServiceStatus, Status, ToGate, text,
};
use warden_sys::{Waker, process};

use crate::caller::{Caller, Use};
use crate::cards::Cards;
use crate::health::Health;
use crate::phone::Phone;
use crate::recorder::Recorder;
use crate::recruits::Recruiter;
use crate::rules::{self, Rules};
use crate::runs::Runs;
use crate::shelf::Shelf;

pub struct Daemon {
    pub mode: Mode,
    /// Whether systemd runs it, and so keeps its socket and its runs from one process to the next.
    pub is_unit: bool,
    pub started: Timestamp,
    pub began: Instant,
    pub kept_runs: Shelf,
    pub kept_cards: Shelf,
    pub recorder: Recorder,
    pub health: Arc<Health>,
    pub recruiter: Recruiter,
    pub state: Mutex<State>,
    /// Signalled when a gate attaches, acknowledges or ends, and when the web helper has started or failed.
    pub changed: Condvar,
    /// Wakes the main thread, which sleeps for good while nothing is due.
    pub alarm: Waker,
    /// Wakes the thread that tends the web helper.
    pub relay_bell: Arc<Waker>,
}

#[derive(Default)]
pub struct State {
    pub rules: Rules,
    pub policy_error: Option<String>,
    pub runs: Runs,
    pub cards: Cards,
    pub phone: Phone,
    /// How many seats of each kind each user has.
    pub seats: HashMap<(u32, Use), usize>,
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes)
}

/// A short id that people can type.
pub fn new_id() -> Result<String> {
    random::<4>().map(hex::encode)
}

impl Daemon {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `is_done`, for at most `patience`.
    pub fn wait(
        &self,
        patience: Duration,
        mut is_done: impl FnMut(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), patience, |state| !is_done(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Journals events. They reach the disk within a moment.
    pub fn record(&self, events: Vec<Event>) -> Result<()> {
        let result = self.recorder.append(events, false);
        self.alarm.wake();
        result
    }

    /// Journals what stands whether or not that succeeds. On a full disk it is written once there is room.
    pub fn record_fact(&self, events: Vec<Event>) {
        let _ = self.recorder.append(events, true);
        self.alarm.wake();
    }

    /// Puts all that the caller's runs have done so far on disk.
    pub fn flush(&self, caller: &Caller) -> Result<()> {
        self.call_gates(
            |run| caller.owns(run.uid),
            |ticket| ToGate::Flush { ticket },
        );
        self.recorder.sync()
    }

    pub fn status(&self, caller: &Caller) -> ServiceStatus {
        let (runs, cards) = (self.runs(caller).len(), self.cards(caller, None).len());
        let alerts = self.health.current(&self.recorder);
        let of_journal = alerts
            .iter()
            .find(|alert| matches!(alert.concern, Concern::Damage | Concern::Journal));
        self.alarm.wake();
        let (journal, state) = (self.recorder.standing(), self.lock());
        ServiceStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            mode: self.mode,
            pid: process::own_id(),
            started: self.started,
            runs,
            cards,
            journal: text::path(&self.recorder.path),
            journal_entries: journal.entries,
            journal_head: journal.last_hash,
            journal_key: journal.key,
            journal_writable: journal.error.is_none(),
            journal_error: journal.error.or(of_journal.map(Alert::to_string)),
            alerts: alerts.iter().map(Alert::to_string).collect(),
            policy_error: state.policy_error.clone(),
            devices: state.phone.devices.seen_by(caller).count(),
            phone_url: state.phone.reach().map(|reach| reach.url.clone()),
            phone_error: state.phone.error(),
            notification_errors: state.phone.failures.seen_by(caller),
        }
    }

    /// Reads the policy again, and has the caller's runs do so. Only an administrator reloads the system
    /// layer, and with it every run.
    pub fn reload(&self, caller: &Caller, is_administrator: bool) -> Reply {
        let mut failures = Vec::new();
        if self.mode == Mode::User || is_administrator {
            let rules = rules::read(self.mode).map_err(|error| format!("{error:#}"));
            let mut state = self.lock();
            state.policy_error = rules.as_ref().err().cloned();
            failures.extend(state.policy_error.clone());
            if let Ok(rules) = rules {
                self.recorder.set_limits(&rules);
                state.rules = rules;
            }
            failures.extend(state.phone.reload(self.mode).err());
            state.cards.watchers.wake();
        }
        let system = self.lock().rules.system.clone();
        let replies = self.call_gates(
            |run| is_administrator || caller.owns(run.uid),
            |ticket| ToGate::Reload {
                ticket,
                system: system.clone(),
            },
        );
        let runs = replies.iter().filter(|failure| failure.is_none()).count();
        failures.extend(replies.into_iter().flatten());
        failures.dedup();
        let status = if failures.is_empty() {
            Status::Ok
        } else {
            Status::Failed
        };
        let details = Details {
            by: Some(caller.describe()),
            reason: failures.first().cloned(),
            ..Details::default()
        };
        self.record_fact(vec![Event {
            uid: Some(caller.peer.uid),
            ..Event::now(EventName::PolicyReload, status, details)
        }]);
        Reply::Reloaded { runs, failures }
    }
}
