//! One run that the daemon knows: its state, and the file that has its record.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use warden_protocol::{Tally, ToGate, Usage};
use warden_sys::Pid;

use super::activity::Activity;
use super::descriptors::Descriptors;
use super::mailbox::Mailbox;
use super::record::Record;
use crate::identity::Identity;
use crate::storage::RecordFolder;
use crate::util::{Lock, Notifier};

/// After this many gates in a row have died before they attached, the run is ended.
const MAX_FAILED_GATES: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
enum GateState {
    /// The gate on record has yet to connect, or to connect again.
    Detached,
    Attached,
    /// It has died, and another is being started.
    Replacing,
    /// It has reported the end of the run, or has died and will not be replaced.
    Ended,
}

/// What a look at a run's gate has found.
pub enum GateCheck {
    /// It is attached, or on its way.
    Working,
    /// The caller is to start another, and then call [`LiveRun::set_gate`].
    NeedsReplacement,
    Ended,
}

struct State {
    record: Record,
    /// In system mode, until the run is over.
    descriptors: Option<Arc<Descriptors>>,
    gate: GateState,
    /// How many gates have died since one last attached.
    failed_gates: u32,
    /// The command has exited and left no process behind.
    is_empty: bool,
    is_stopping: bool,
    /// Whether a thread has taken it on to journal the run's end.
    is_end_claimed: bool,
}

pub struct LiveRun {
    pub id: String,
    pub uid: u32,
    /// Whether it began under an earlier daemon.
    pub is_inherited: bool,
    pub mailbox: Mailbox,
    pub activity: Lock<Activity>,
    state: Lock<State>,
    /// Where its record is kept, until the run is forgotten. Locked while the record is written.
    folder: Lock<Option<RecordFolder>>,
    changes: Arc<Notifier>,
}

impl LiveRun {
    pub fn new(
        record: Record,
        descriptors: Option<Descriptors>,
        folder: RecordFolder,
        changes: Arc<Notifier>,
    ) -> Result<Self> {
        Ok(Self {
            id: record.run.id.clone(),
            uid: record.run.uid,
            is_inherited: false,
            mailbox: Mailbox::new()?,
            activity: Lock::default(),
            state: Lock::new(State {
                is_end_claimed: record.run.exit_status.is_some(),
                record,
                descriptors: descriptors.map(Arc::new),
                gate: GateState::Detached,
                failed_gates: 0,
                is_empty: false,
                is_stopping: false,
            }),
            folder: Lock::new(Some(folder)),
            changes,
        })
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.update(change);
        self.changes.notify();
    }

    pub fn record(&self) -> Record {
        self.state.lock().record.clone()
    }

    pub fn save(&self) -> Result<()> {
        let folder = self.folder.lock();
        let Some(folder) = &*folder else {
            return Ok(());
        };
        folder
            .put(&self.id, &self.record())
            .context("cannot record the run")
    }

    pub fn remove_record(&self) {
        if let Some(folder) = self.folder.lock().take() {
            // A record that stays is cleared away by the next daemon, which finds its processes gone.
            let _ = folder.remove(&self.id);
        }
    }

    pub fn count(&self, add: impl FnOnce(&mut Tally)) {
        add(&mut self.state.lock().record.tally);
        // Unsaved, the count is only too low after a restart.
        let _ = self.save();
    }

    pub fn set_usage(&self, usage: Usage) {
        self.state.lock().record.usage = Some(usage);
    }

    pub fn is_away(&self) -> bool {
        self.state.lock().record.run.launch.away
    }

    pub fn set_away(&self, is_away: bool) {
        if std::mem::replace(&mut self.state.lock().record.run.launch.away, is_away) != is_away {
            // Unsaved, it costs at most one more wait after a restart.
            let _ = self.save();
        }
    }

    pub fn is_over(&self) -> bool {
        self.state.lock().gate == GateState::Ended
    }

    /// Returns whether it is over by then.
    pub fn wait_until_over(&self, timeout: Duration) -> bool {
        let state = self
            .state
            .wait_at_most(timeout, |state| state.gate == GateState::Ended);
        state.gate == GateState::Ended
    }

    /// Whether it may still have processes.
    pub fn is_active(&self) -> bool {
        let state = self.state.lock();
        state.gate != GateState::Ended && !state.is_empty
    }

    /// Whether its calls may be waiting for a gate.
    pub fn lacks_gate(&self) -> bool {
        matches!(
            self.state.lock().gate,
            GateState::Detached | GateState::Replacing
        )
    }

    pub fn keeper(&self) -> Identity {
        self.state.lock().record.keeper
    }

    pub fn launcher(&self) -> Identity {
        self.state.lock().record.launcher
    }

    pub fn gate(&self) -> Identity {
        self.state.lock().record.gate
    }

    /// Whether `pid` is its launcher, and was started to show cards.
    pub fn is_terminal(&self, pid: Pid) -> bool {
        let shows_cards = self.state.lock().record.run.launch.terminal;
        shows_cards && self.launcher().is(pid)
    }

    /// Whether its launcher is there to show a card.
    pub fn has_terminal(&self) -> bool {
        !self.has_exit_status() && self.is_terminal(self.launcher().pid)
    }

    pub fn has_exit_status(&self) -> bool {
        self.state.lock().record.run.exit_status.is_some()
    }

    /// Returns true to one caller only, who is to journal the end.
    pub fn claim_end(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().is_end_claimed, true)
    }

    pub fn set_exit_status(&self, status: u8, has_lingering_processes: bool) {
        self.update(|state| {
            state.record.run.exit_status = Some(status);
            state.is_empty = !has_lingering_processes;
        });
    }

    /// Returns true to one caller only, who is to journal the stop and then [`Self::request_stop`].
    pub fn claim_stop(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().is_stopping, true)
    }

    pub fn request_stop(&self) {
        match self.descriptors() {
            Some(descriptors) => descriptors.request_stop(),
            None => self.mailbox.post(ToGate::Stop),
        }
    }

    pub fn descriptors(&self) -> Option<Arc<Descriptors>> {
        self.state.lock().descriptors.clone()
    }

    /// Returns whether it had any.
    pub fn close_descriptors(&self) -> bool {
        self.state.lock().descriptors.take().is_some()
    }

    /// Only the process on record can attach, and only with one connection at a time.
    pub fn attach(&self, pid: Pid) -> Result<Identity> {
        let mut state = self.state.lock();
        ensure!(
            state.gate == GateState::Detached && state.record.gate.is(pid),
            "you are not the gate of that run"
        );
        state.gate = GateState::Attached;
        state.failed_gates = 0;
        self.changes.notify();
        Ok(state.record.gate)
    }

    /// The gate's connection has broken, or its replacement did not start.
    pub fn set_detached(&self) {
        self.update(|state| state.gate = GateState::Detached);
    }

    pub fn set_ended(&self) {
        self.update(|state| state.gate = GateState::Ended);
        self.mailbox.close();
    }

    pub fn set_gate(&self, gate: Identity) {
        self.update(|state| {
            state.record.gate = gate;
            state.record.run.gate_pid = Some(gate.pid);
            state.gate = GateState::Detached;
        });
    }

    /// Notices a gate that has died, and ends the run if that cannot be replaced.
    pub fn check_gate(&self) -> GateCheck {
        let mut state = self.state.lock();
        if state.gate == GateState::Ended {
            return GateCheck::Ended;
        }
        if state.gate != GateState::Detached || state.record.gate.is_alive() {
            return GateCheck::Working;
        }
        state.failed_gates += 1;
        if state.descriptors.is_some()
            && state.failed_gates <= MAX_FAILED_GATES
            && state.record.keeper.is_alive()
        {
            state.gate = GateState::Replacing;
            return GateCheck::NeedsReplacement;
        }
        drop(state);
        self.set_ended();
        GateCheck::Ended
    }
}
