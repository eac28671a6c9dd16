//! What the run has done at protected paths, as far as later rulings depend on that.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Mutex;

use bstr::{BStr, BString};
use serde::{Deserialize, Serialize};
use warden_policy::paths;

use crate::notes::{Note, Notes};
use crate::support::lock;

/// Beyond so many, a name or a hook is not remembered, and what depends on it asks.
const MAX_MADE: usize = 100_000;
const MAX_HOOKS: usize = 64;

#[derive(Serialize, Deserialize)]
enum Entry {
    Made(BString),
    Removed(BString),
    /// One of husky's hooks was removed, and had this content.
    RemovedHook(BString, BString),
}

impl Note for Entry {
    const TOPIC: &str = "history";
}

#[derive(Default)]
struct State {
    made: BTreeSet<BString>,
    removed_hooks: HashMap<BString, BString>,
}

impl State {
    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Made(path) => {
                self.made.insert(path);
            }
            Entry::Removed(path) => {
                self.made.remove(&path);
            }
            Entry::RemovedHook(path, content) => {
                self.removed_hooks.entry(path).or_insert(content);
            }
        }
    }
}

pub struct History {
    notes: &'static Notes,
    state: Mutex<State>,
}

impl History {
    pub fn new(notes: &'static Notes) -> io::Result<Self> {
        let mut state = State::default();
        for entry in notes.read()? {
            state.apply(entry);
        }
        Ok(Self {
            notes,
            state: state.into(),
        })
    }

    fn add(&self, state: &mut State, entry: Entry) {
        // The notes are in memory, so this fails only when the machine has none left.
        let _ = self.notes.add(&entry);
        state.apply(entry);
    }

    pub fn was_made(&self, path: &[u8]) -> bool {
        lock(&self.state).made.contains(BStr::new(path))
    }

    /// Nothing had this name, and the run has given it to something.
    pub fn note_made(&self, path: &[u8]) {
        let mut state = lock(&self.state);
        if state.made.len() < MAX_MADE {
            self.add(&mut state, Entry::Made(path.into()));
        }
    }

    /// `top` is gone, with all beneath it. `moved_to` is its new name, if it was renamed.
    pub fn note_gone(&self, top: &[u8], moved_to: Option<&[u8]>) {
        let mut state = lock(&self.state);
        let alike = state
            .made
            .range(BString::from(top)..)
            .take_while(|path| path.starts_with(top));
        let gone: Vec<BString> = alike
            .filter(|path| paths::is_within(path, top))
            .cloned()
            .collect();
        for path in gone {
            if let Some(new_top) = moved_to
                && path != top
            {
                self.add(
                    &mut state,
                    Entry::Made([new_top, &path[top.len()..]].concat().into()),
                );
            }
            self.add(&mut state, Entry::Removed(path));
        }
    }

    pub fn note_removed_hook(&self, path: &[u8], content: Vec<u8>) {
        let mut state = lock(&self.state);
        if state.removed_hooks.len() < MAX_HOOKS {
            self.add(&mut state, Entry::RemovedHook(path.into(), content.into()));
        }
    }

    /// What one of husky's hooks held before the run first removed it.
    pub fn removed_hook(&self, path: &[u8]) -> Option<BString> {
        lock(&self.state)
            .removed_hooks
            .get(BStr::new(path))
            .cloned()
    }
}
