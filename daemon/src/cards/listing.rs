//! The waiting cards as each client may see them, once or as they change.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use anyhow::Result;
use warden_protocol::Card;
use warden_sys::{poll, readable};

use super::audience::Audience;
use super::store::CardStore;
use crate::caller::Caller;
use crate::config::Config;
use crate::runs::Runs;
use crate::util::Notifier;

pub struct Listing {
    pub store: Arc<CardStore>,
    pub runs: Arc<Runs>,
    pub audience: Arc<Audience>,
    pub config: Arc<Config>,
}

impl Listing {
    /// The wanted ones of the unanswered cards, oldest first.
    pub fn waiting(&self, is_wanted: impl Fn(&Card) -> bool) -> Vec<Card> {
        let cards = self
            .store
            .list(|open| open.is_unanswered() && is_wanted(&open.card));
        cards.iter().map(|open| open.shown(&self.runs)).collect()
    }

    /// The unanswered card whose id someone has typed.
    pub fn find(&self, id: &str) -> Option<Card> {
        self.waiting(|card| card.id.eq_ignore_ascii_case(id.trim()))
            .pop()
    }

    /// The cards that the caller owns or may approve.
    pub fn visible_to(&self, caller: &Caller) -> Vec<Card> {
        let mut cards = self.waiting(|_| true);
        cards.retain(|card| self.audience.rights(caller, card).may_see());
        cards
    }

    fn approvable_in_run(&self, caller: &Caller, run: &str) -> Vec<Card> {
        let mut cards = self.waiting(|card| card.run == run);
        cards.retain(|card| self.audience.rights(caller, card).may_approve);
        cards
    }

    /// Gives `send` the caller's cards now and after every change, until `end` is readable. With a `run`, they are
    /// that run's cards which the caller may approve. With none, the caller counts as an approver at hand.
    pub fn watch(
        &self,
        caller: &Caller,
        run: Option<&str>,
        end: BorrowedFd<'_>,
        mut send: impl FnMut(&[Card]) -> Result<()>,
    ) -> Result<()> {
        let waker = Notifier::subscribe(&[
            &self.store.changes,
            &self.runs.changes,
            &self.config.changes,
        ])?;
        let _subscription = match run {
            Some(_) => None,
            None => Some(self.audience.subscribers.add(caller)),
        };
        let mut sent = None;
        loop {
            waker.reset();
            let cards = match run {
                Some(run) => self.approvable_in_run(caller, run),
                None => self.visible_to(caller),
            };
            if sent.as_ref() != Some(&cards) {
                send(&cards)?;
                sent = Some(cards);
            }
            let [ended, _] = poll([readable(&end), readable(&*waker)], None)?;
            if !ended.is_empty() {
                return Ok(());
            }
        }
    }
}
