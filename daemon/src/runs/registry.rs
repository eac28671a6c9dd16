//! The list of runs. It is locked only to look runs up, add them and remove them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use warden_protocol::Run;

use super::run::LiveRun;
use crate::util::{Lock, Notifier};

/// A run that says it has ended may linger, up to this many times the limit on runs.
const LINGERING_FACTOR: usize = 2;
/// The least such bound, however low the limit is.
const MIN_LINGERING_BOUND: usize = 16;

#[derive(Default)]
struct Table {
    live: BTreeMap<String, Arc<LiveRun>>,
    /// The user of each run that is being launched, by its id.
    reserved: BTreeMap<String, u32>,
    /// Those whose command has ended since the last look, for devices to be told of.
    ended: Vec<Arc<LiveRun>>,
}

#[derive(Default)]
pub struct Runs {
    /// Reports each run that comes, goes or changes.
    pub changes: Arc<Notifier>,
    table: Lock<Table>,
}

/// Holds an id and a place under the user's limit while the launch is being recorded.
pub struct Reservation<'a> {
    runs: &'a Runs,
    id: String,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.runs.table.lock().reserved.remove(&self.id);
    }
}

impl Runs {
    pub fn reserve(&self, id: &str, uid: u32, limit: usize) -> Result<Reservation<'_>> {
        let mut table = self.table.lock();
        let starting = table
            .reserved
            .values()
            .filter(|owner| **owner == uid)
            .count();
        let own = || table.live.values().filter(|run| run.uid == uid);
        let active = starting + own().filter(|run| run.is_active()).count();
        let listed = starting + own().count();
        let max_listed = limit
            .saturating_mul(LINGERING_FACTOR)
            .max(MIN_LINGERING_BOUND);
        ensure!(
            active < limit && listed < max_listed,
            "you have reached your limit of {limit} runs at once ([limits] runs)"
        );
        ensure!(
            !table.live.contains_key(id) && !table.reserved.contains_key(id),
            "the run's id is taken; try again"
        );
        table.reserved.insert(id.into(), uid);
        Ok(Reservation {
            runs: self,
            id: id.into(),
        })
    }

    pub fn add(&self, run: Arc<LiveRun>) {
        let mut table = self.table.lock();
        table.reserved.remove(&run.id);
        table.live.insert(run.id.clone(), run);
        self.changes.notify();
    }

    pub fn remove(&self, id: &str) {
        self.table.lock().live.remove(id);
        self.changes.notify();
    }

    pub fn note_end(&self, run: &Arc<LiveRun>) {
        self.table.lock().ended.push(run.clone());
        self.changes.notify();
    }

    pub fn take_ended(&self) -> Vec<Arc<LiveRun>> {
        std::mem::take(&mut self.table.lock().ended)
    }

    pub fn get(&self, id: &str) -> Option<Arc<LiveRun>> {
        self.table.lock().live.get(id).cloned()
    }

    pub fn is_active(&self, id: &str) -> bool {
        self.get(id).is_some_and(|run| run.is_active())
    }

    pub fn all(&self) -> Vec<Arc<LiveRun>> {
        self.table.lock().live.values().cloned().collect()
    }

    /// The runs of the users whom `is_wanted` accepts.
    pub fn of_users(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<Arc<LiveRun>> {
        let mut runs = self.all();
        runs.retain(|run| is_wanted(run.uid));
        runs
    }

    /// Those of them that are active, oldest first, as clients see them.
    pub fn list(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<Run> {
        let active = self
            .of_users(is_wanted)
            .into_iter()
            .filter(|run| run.is_active());
        let mut runs: Vec<Run> = active.map(|run| run.record().run).collect();
        runs.sort_by_key(|run| run.started);
        runs
    }

    /// Whether a run is being launched.
    pub fn has_launches(&self) -> bool {
        !self.table.lock().reserved.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.table.lock().live.is_empty()
    }
}
