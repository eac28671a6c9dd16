//! The run's grants, with the real clock and a log in the gate's notes.

use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use warden_policy::grants::{Clock, Grant, GrantChange, GrantLog, Grants};

use crate::notes::{Note, Notes};
use crate::run::is_alive;
use crate::support::lock;

impl Note for GrantChange {
    const TOPIC: &str = "grant";
}

/// It goes on while the machine sleeps.
struct BootClock;

impl Clock for BootClock {
    fn now(&self) -> Duration {
        Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
    }
}

struct NotesLog(&'static Notes);

impl GrantLog for NotesLog {
    fn append(&self, change: &GrantChange) {
        // The notes are in memory, so this fails only when the machine has none left.
        if let Err(error) = self.0.add(change) {
            tracing::warn!(%error, "a change of the grants is not in the notes");
        }
    }
}

pub struct GrantStore(Mutex<Grants>);

impl GrantStore {
    pub fn new(notes: &'static Notes) -> io::Result<Self> {
        let grants = Grants::new(
            Box::new(BootClock),
            Box::new(NotesLog(notes)),
            notes.read()?,
        );
        Ok(Self(grants.into()))
    }

    pub fn lock(&self) -> MutexGuard<'_, Grants> {
        lock(&self.0)
    }

    pub fn add(&self, grant: Grant) {
        tracing::debug!(holder = ?grant.holder, reason = ?grant.reason, "new grant");
        let mut grants = self.lock();
        grants.prune(is_alive);
        grants.add(grant);
    }
}
