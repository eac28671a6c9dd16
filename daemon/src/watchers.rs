//! The clients that follow cards as they come and go.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};

use anyhow::Result;
use warden_protocol::Card;
use warden_sys::{Bell, poll, readable};

use crate::caller::Caller;
use crate::state::Daemon;

const MAX_ENDINGS: usize = 1024;

struct Watcher {
    caller: Caller,
    /// Whether it follows every run that it may, as `warden approve` does.
    is_general: bool,
    bell: Weak<Bell>,
}

#[derive(Default)]
pub struct Watchers {
    all: Vec<Watcher>,
    /// How the latest cards ended, by id.
    endings: VecDeque<(String, &'static str)>,
}

impl Watchers {
    pub fn ring(&mut self) {
        self.all
            .retain(|watcher| watcher.bell.upgrade().inspect(|bell| bell.ring()).is_some());
    }

    pub fn general(&self) -> impl Iterator<Item = &Caller> {
        let present = self
            .all
            .iter()
            .filter(|watcher| watcher.is_general && watcher.bell.strong_count() > 0);
        present.map(|watcher| &watcher.caller)
    }

    /// Has `bell` rung at each change, for nobody who is at hand.
    pub fn follow(&mut self, bell: &Arc<Bell>) {
        self.all.push(Watcher {
            caller: Caller::ourselves(),
            is_general: false,
            bell: Arc::downgrade(bell),
        });
    }

    /// Counts the caller as at hand for as long as the returned bell lasts, which rings at each change.
    fn join(&mut self, caller: &Caller, is_general: bool) -> Result<Arc<Bell>> {
        let bell = Arc::new(Bell::new()?);
        self.all.retain(|watcher| watcher.bell.strong_count() > 0);
        self.all.push(Watcher {
            caller: caller.clone(),
            is_general,
            bell: Arc::downgrade(&bell),
        });
        Ok(bell)
    }

    pub fn note_ending(&mut self, card: &str, ending: &'static str) {
        self.endings.truncate(MAX_ENDINGS);
        self.endings.push_front((card.into(), ending));
    }

    pub fn ending(&self, card: &str) -> Option<&'static str> {
        self.endings
            .iter()
            .find(|(id, _)| id == card)
            .map(|(_, ending)| *ending)
    }
}

impl Daemon {
    /// Gives `send` the caller's cards now and after every change, until `end` is readable.
    pub fn watch(
        &self,
        caller: &Caller,
        run: Option<&str>,
        end: BorrowedFd<'_>,
        mut send: impl FnMut(&[Card]) -> Result<()>,
    ) -> Result<()> {
        let (bell, mut sent) = (
            self.lock().cards.watchers.join(caller, run.is_none())?,
            None,
        );
        loop {
            bell.silence();
            let cards = self.cards(caller, run);
            if sent.as_ref() != Some(&cards) {
                send(&cards)?;
                sent = Some(cards);
            }
            if !poll([readable(&end), readable(&*bell)], None)?[0].is_empty() {
                return Ok(());
            }
        }
    }
}
