//! The thread that does what falls due: it replaces dead gates, forgets ended runs and expires cards.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warden_protocol::Mode;
use warden_sys::{poll, readable};

use crate::cards::{CardStore, Expiry};
use crate::helpers::Helpers;
use crate::runs::{GateCheck, Lifecycle, LiveRun, Runs};
use crate::slots::Slots;
use crate::util::{Notifier, log};

/// How often a gate that holds no connection is looked for. The run's calls may be waiting meanwhile.
const GATE_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How often the launcher of a run that is over is looked for.
const LAUNCHER_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Housekeeping {
    pub mode: Mode,
    pub runs: Arc<Runs>,
    pub lifecycle: Arc<Lifecycle>,
    pub expiry: Arc<Expiry>,
    pub helpers: Arc<Helpers>,
}

impl Housekeeping {
    /// The thread sleeps for good while nothing is due and nothing changes.
    pub fn start(self, cards: &CardStore, slots: &Slots) -> io::Result<()> {
        let waker = Notifier::subscribe(&[&self.runs.changes, &cards.changes, &slots.changes])?;
        std::thread::Builder::new().spawn(move || {
            loop {
                waker.reset();
                let due = [self.tend_runs(), self.expiry.expire_due()]
                    .into_iter()
                    .flatten()
                    .min();
                let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
                let _ = poll([readable(&*waker)], timeout);
            }
        })?;
        Ok(())
    }

    /// Returns when to look again.
    fn tend_runs(&self) -> Option<Instant> {
        for run in self.runs.all() {
            match run.check_gate() {
                GateCheck::Working => {}
                GateCheck::NeedsReplacement => self.replace_gate(run),
                GateCheck::Ended => self.lifecycle.clean_up(&run),
            }
        }
        let runs = self.runs.all();
        if runs.iter().any(|run| run.lacks_gate()) {
            return Some(Instant::now() + GATE_POLL_INTERVAL);
        }
        // Not earlier, since a run that is starting needs the CPU.
        if self.mode == Mode::System && !self.runs.has_launches() {
            self.helpers.start_spare();
        }
        if runs.iter().any(|run| run.is_over()) {
            return Some(Instant::now() + LAUNCHER_POLL_INTERVAL);
        }
        None
    }

    /// On a thread of its own, since a helper may be slow to start.
    fn replace_gate(&self, run: Arc<LiveRun>) {
        let lifecycle = Arc::clone(&self.lifecycle);
        let its_run = Arc::clone(&run);
        let started = std::thread::Builder::new().spawn(move || {
            if let Err(error) = lifecycle.replace_gate(&its_run) {
                log(format_args!(
                    "cannot replace the gate of run {}: {error:#}",
                    its_run.id
                ));
            }
        });
        if started.is_err() {
            run.set_detached();
        }
    }
}
