//! The clients that follow cards as they come and go.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};

use anyhow::Result;
use warden_protocol::Card;
use warden_sys::{Waker, poll, readable};

use crate::caller::Caller;
use crate::state::Daemon;

const MAX_ENDINGS: usize = 1024;

struct Watcher {
    caller: Caller,
    /// Whether it follows every run that it may, as `warden approve` does.
    is_general: bool,
    waker: Weak<Waker>,
}

#[derive(Default)]
pub struct Watchers {
    all: Vec<Watcher>,
    /// How the latest cards ended, by id.
    endings: VecDeque<(String, &'static str)>,
}

impl Watchers {
    pub fn wake(&mut self) {
        self.all.retain(|watcher| {
            watcher
                .waker
                .upgrade()
                .inspect(|waker| waker.wake())
                .is_some()
        });
    }

    pub fn general(&self) -> impl Iterator<Item = &Caller> {
        let present = self
            .all
            .iter()
            .filter(|watcher| watcher.is_general && watcher.waker.strong_count() > 0);
        present.map(|watcher| &watcher.caller)
    }

    /// Has `waker` rung at each change, for nobody who is at hand.
    pub fn follow(&mut self, waker: &Arc<Waker>) {
        self.all.push(Watcher {
            caller: Caller::ourselves(),
            is_general: false,
            waker: Arc::downgrade(waker),
        });
    }

    /// Counts the caller as at hand for as long as the returned waker lasts, which rings at each change.
    fn join(&mut self, caller: &Caller, is_general: bool) -> Result<Arc<Waker>> {
        let waker = Arc::new(Waker::new()?);
        self.all.retain(|watcher| watcher.waker.strong_count() > 0);
        self.all.push(Watcher {
            caller: caller.clone(),
            is_general,
            waker: Arc::downgrade(&waker),
        });
        Ok(waker)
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
        let (waker, mut sent) = (
            self.lock().cards.watchers.join(caller, run.is_none())?,
            None,
        );
        loop {
            waker.reset();
            let cards = self.cards(caller, run);
            if sent.as_ref() != Some(&cards) {
                send(&cards)?;
                sent = Some(cards);
            }
            if !poll([readable(&end), readable(&*waker)], None)?[0].is_empty() {
                return Ok(());
            }
        }
    }
}
