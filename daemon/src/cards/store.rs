//! The list of cards, the lock of each, and their files.
//!
//! The list is locked only to look through it. To change a card, a thread locks that card, works on a copy, and
//! commits the copy. Until then everyone else sees the card as it was.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;
use std::time::Duration;

use warden_policy::holds_secret;
use warden_protocol::{Kind, Question};

use super::card::OpenCard;
use crate::storage::RecordFolder;
use crate::util::{Lock, Notifier};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unlocked,
    Locked,
    /// Locked by the thread that raises it, and not yet shown to anyone.
    New,
}

struct Entry {
    open: OpenCard,
    state: State,
}

pub struct CardStore {
    /// Reports each card that is unlocked, and so may have come, gone or changed.
    pub changes: Notifier,
    /// Oldest first.
    entries: Lock<Vec<Entry>>,
    records: RecordFolder,
}

/// The rules on a card of release 0.1.0 name no project, and may hold a secret. Its folder is all that is known
/// of where it was asked.
fn migrate_rules(question: &mut Question) {
    question.withdraw_rules(|always| holds_secret(&always.grant));
    let for_folder = question
        .wider
        .as_mut()
        .and_then(|wider| wider.always.as_mut());
    for always in question.always.iter_mut().chain(for_folder) {
        always.project = question.folder.clone();
    }
}

impl CardStore {
    /// Takes over the cards of the daemon before this one. Their gates will ask again.
    pub fn open(records: RecordFolder) -> io::Result<Self> {
        let mut entries = Vec::new();
        for mut open in records.all::<OpenCard>()? {
            // Whoever waited for an action has been cut off, and asks anew.
            if open.card.question.kind == Kind::Action {
                let _ = records.remove(&open.card.id);
                continue;
            }
            if open.card.question.project.is_none() {
                migrate_rules(&mut open.card.question);
                let _ = records.put(&open.card.id, &open);
            }
            entries.push(Entry {
                open,
                state: State::Unlocked,
            });
        }
        entries.sort_by_key(|entry| entry.open.card.created);
        Ok(Self {
            changes: Notifier::default(),
            entries: Lock::new(entries),
            records,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.lock().is_empty()
    }

    /// Copies of the wanted cards as they were last committed, oldest first.
    pub fn list(&self, is_wanted: impl Fn(&OpenCard) -> bool) -> Vec<OpenCard> {
        let entries = self.entries.lock();
        let committed = entries.iter().filter(|entry| entry.state != State::New);
        committed
            .map(|entry| &entry.open)
            .filter(|open| is_wanted(open))
            .cloned()
            .collect()
    }

    /// How long until the first of the unlocked cards expires, or its calls stop waiting.
    pub fn time_to_next_expiry(&self) -> Option<Duration> {
        let entries = self.entries.lock();
        let unlocked = entries
            .iter()
            .filter(|entry| entry.state == State::Unlocked);
        unlocked
            .flat_map(|entry| [Some(entry.open.time_left()), entry.open.wait_left()])
            .flatten()
            .min()
    }

    /// Waits until none of the wanted cards is locked.
    pub fn select(&self, is_wanted: impl Fn(&OpenCard) -> bool) -> Selection<'_> {
        let mut selected = Vec::new();
        let entries = self.entries.wait_until(|entries| {
            selected = (0..entries.len())
                .filter(|&index| is_wanted(&entries[index].open))
                .collect();
            selected
                .iter()
                .all(|&index| entries[index].state == State::Unlocked)
        });
        Selection {
            store: self,
            entries,
            selected,
        }
    }

    /// Locks the oldest wanted card, once none of the wanted ones is locked.
    pub fn lock(&self, is_wanted: impl Fn(&OpenCard) -> bool) -> Option<LockedCard<'_>> {
        let selection = self.select(is_wanted);
        let index = *selection.selected.first()?;
        Some(selection.lock(index))
    }

    /// Locks the oldest wanted card that is not locked, and never waits.
    pub fn try_lock(&self, is_wanted: impl Fn(&OpenCard) -> bool) -> Option<LockedCard<'_>> {
        let mut entries = self.entries.lock();
        let entry = entries
            .iter_mut()
            .find(|entry| entry.state == State::Unlocked && is_wanted(&entry.open))?;
        Some(self.lock_entry(entry))
    }

    fn lock_entry(&self, entry: &mut Entry) -> LockedCard<'_> {
        entry.state = State::Locked;
        LockedCard {
            store: self,
            copy: entry.open.clone(),
        }
    }

    /// Waits for the changes that are under way, and lets no other begin.
    pub fn freeze(&self) {
        std::mem::forget(self.select(|_| true));
    }
}

/// The locked list, with some cards picked out. It is for deciding only: nothing may be written while it is held.
pub struct Selection<'a> {
    store: &'a CardStore,
    entries: MutexGuard<'a, Vec<Entry>>,
    selected: Vec<usize>,
}

impl<'a> Selection<'a> {
    /// Every card, selected or not.
    pub fn all(&self) -> impl Iterator<Item = &OpenCard> {
        self.entries.iter().map(|entry| &entry.open)
    }

    /// The index of the oldest selected card that is wanted.
    pub fn find(&self, is_wanted: impl Fn(&OpenCard) -> bool) -> Option<usize> {
        self.selected
            .iter()
            .copied()
            .find(|&index| is_wanted(&self.entries[index].open))
    }

    /// `index` comes from [`Self::find`].
    pub fn lock(mut self, index: usize) -> LockedCard<'a> {
        self.store.lock_entry(&mut self.entries[index])
    }

    /// The card is shown once it is committed, and is gone if it never is.
    pub fn add(mut self, open: OpenCard) -> LockedCard<'a> {
        self.entries.push(Entry {
            open: open.clone(),
            state: State::New,
        });
        LockedCard {
            store: self.store,
            copy: open,
        }
    }
}

/// The sole right to change one card and its file. Dropping it unlocks the card and discards the changes.
pub struct LockedCard<'a> {
    store: &'a CardStore,
    copy: OpenCard,
}

impl LockedCard<'_> {
    /// Writes the changed card to its file.
    pub fn save(&self) -> io::Result<()> {
        self.store.records.put(&self.copy.card.id, &self.copy)
    }

    /// Shows the changed card to everyone, and unlocks it.
    pub fn commit(self) {
        let mut entries = self.store.entries.lock();
        if let Some(entry) = entries.iter_mut().find(|entry| self.is(entry)) {
            entry.open = self.copy.clone();
            entry.state = State::Locked;
        }
    }

    /// The card is gone even if its file cannot be removed.
    pub fn remove(self) -> io::Result<()> {
        let removed = self.store.records.remove(&self.copy.card.id);
        self.store.entries.lock().retain(|entry| !self.is(entry));
        removed
    }

    fn is(&self, entry: &Entry) -> bool {
        entry.open.card.id == self.copy.card.id
    }
}

impl Deref for LockedCard<'_> {
    type Target = OpenCard;

    fn deref(&self) -> &OpenCard {
        &self.copy
    }
}

impl DerefMut for LockedCard<'_> {
    fn deref_mut(&mut self) -> &mut OpenCard {
        &mut self.copy
    }
}

impl Drop for LockedCard<'_> {
    fn drop(&mut self) {
        self.store.entries.update(|entries| {
            let Some(index) = entries.iter().position(|entry| self.is(entry)) else {
                return;
            };
            if entries[index].state == State::New {
                entries.remove(index);
            } else {
                entries[index].state = State::Unlocked;
            }
        });
        self.store.changes.notify();
    }
}
