//! What an undo would do, and what is in its way.

use std::collections::{BTreeMap, HashMap};

use bstr::BString;
use warden_host::Inode;
use warden_protocol::Effect;

use crate::doubt::Doubt;
use crate::holders::Held;
use crate::stamp::Stamp;
use crate::state::State;

pub struct Step {
    pub path: BString,
    /// How the path now differs from before the run.
    pub effect: Effect,
    pub is_notable: bool,
    pub(crate) wanted: Option<State>,
    /// What was there when the plan was made.
    pub(crate) seen: Option<Stamp>,
    /// Where the run renamed this file to, if the record has no copy of it.
    pub(crate) source: Option<BString>,
}

impl Step {
    /// Whether it does more than set a folder's time.
    pub fn is_work(&self) -> bool {
        self.effect != Effect::Touched || !self.wanted.as_ref().is_some_and(State::is_folder)
    }

    /// Whether the path gets other content, or comes or goes.
    pub(crate) fn changes_content(&self) -> bool {
        self.effect.changes_content()
    }

    pub(crate) fn needs_content(&self) -> bool {
        matches!(self.effect, Effect::Deleted | Effect::Modified)
    }
}

#[derive(Default)]
pub struct Plan {
    /// In the order of their paths.
    pub steps: Vec<Step>,
    pub edited: BTreeMap<BString, Doubt>,
    /// Files that cannot be put back, since their content was not saved.
    pub lost: Vec<BString>,
    /// Older files that the run moved, and of which nothing has a copy.
    pub strays: Vec<BString>,
    /// Files that a program has open for writing, of those that would be replaced or that were edited.
    pub held: Vec<Held>,
    /// Those that only the paused run's own programs hold. They are written in place, so that those programs see it.
    pub(crate) open_in_run: Vec<Held>,
    /// Logs and indexes of a database that the run has open. They are emptied, since it would go on with removed ones.
    pub(crate) emptied: Vec<BString>,
    /// Whether something was built from the run's files, and stays. Restored sources then get the present time.
    pub has_stale_outputs: bool,
    /// Where files that had several names still are.
    pub(crate) shared: HashMap<Inode, BString>,
    /// The files that the run renamed and that are about to go, each by its first inode. The record needs their content.
    pub(crate) uncopied: Vec<(Inode, BString)>,
}

impl Plan {
    /// A file that an undo would take from under the program that is writing it.
    pub fn first_held(&self) -> Option<&Held> {
        self.held.iter().find(|held| held.is_in_the_way)
    }

    pub(crate) fn is_open_in_run(&self, path: &[u8]) -> bool {
        self.open_in_run.iter().any(|held| held.path == path)
    }

    pub(crate) fn step(&self, path: &[u8]) -> Option<&Step> {
        self.steps
            .binary_search_by(|step| step.path.as_slice().cmp(path))
            .ok()
            .map(|at| &self.steps[at])
    }
}
