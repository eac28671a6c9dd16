//! Ends the waits and the cards that nobody has answered in time, and the yeses that can no longer count.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warden_protocol::{Answer, Details, EventName, Kind, NO_RUN, Outcome, Status};

use super::audience::Audience;
use super::card::{KEPT_AFTER_RUN, OpenCard, RETRY_WINDOW};
use super::history::History;
use super::store::{CardStore, LockedCard};
use super::waiter::settle;
use crate::journal::Recorder;
use crate::runs::Runs;

pub struct Expiry {
    pub store: Arc<CardStore>,
    pub runs: Arc<Runs>,
    pub audience: Arc<Audience>,
    pub history: Arc<History>,
    pub journal: Arc<Recorder>,
}

impl Expiry {
    pub fn expire(&self, open: LockedCard<'_>) {
        if open.is_unanswered() {
            let event = open.event(EventName::Answer, Status::Expired, Details::default());
            self.journal.record_or_queue(vec![event]);
            self.history.add(&open.card, None);
        }
        let waiters = open.waiters.clone();
        let _ = open.remove();
        settle(&waiters, &Outcome::TimedOut);
    }

    /// Whether it has a yes that counts only in a run which has been forgotten.
    fn has_outlived_its_run(&self, open: &OpenCard) -> bool {
        let is_for_run =
            open.card.run != NO_RUN && matches!(open.yes, Some(Answer::Run | Answer::Folder));
        (open.receipt.is_some() || is_for_run) && self.runs.get(&open.card.run).is_none()
    }

    /// Renews the cards that last with their runs, and starts the clock on those whose runs have ended.
    fn follow_runs(&self) {
        let is_due = |open: &OpenCard| {
            open.lasts_with_run
                && (open.time_left().is_zero() || !self.runs.is_active(&open.card.run))
        };
        while let Some(mut open) = self.store.try_lock(is_due) {
            let afterwards = match open.yes {
                _ if open.card.question.kind == Kind::Ceiling => Duration::ZERO,
                Some(_) => RETRY_WINDOW,
                None => KEPT_AFTER_RUN,
            };
            open.keep(&self.runs, afterwards);
            // Unsaved, the next daemon does the same.
            let _ = open.save();
            open.commit();
        }
    }

    /// Turns away the calls that have waited as long as they may. Their cards stay, and their owner counts as away.
    fn end_waits(&self) {
        while let Some(mut open) = self
            .store
            .try_lock(|open| open.wait_left() == Some(Duration::ZERO))
        {
            if let Some(run) = self.runs.get(&open.card.run) {
                run.set_away(true);
            }
            let (card, reviewers) = (open.card.id.clone(), open.card.reviewers.clone());
            let waiters = std::mem::take(&mut open.waiters);
            open.is_attended = false;
            let _ = open.save();
            open.commit();
            settle(&waiters, &Outcome::Unanswered { card, reviewers });
        }
    }

    /// Passes over locked cards, since their unlocking is reported. Returns when more will be due.
    pub fn expire_due(&self) -> Option<Instant> {
        self.follow_runs();
        let is_due =
            |open: &OpenCard| open.time_left().is_zero() || self.has_outlived_its_run(open);
        while let Some(open) = self.store.try_lock(is_due) {
            self.expire(open);
        }
        self.end_waits();
        let reconnect_deadline = self.settle_unattended();
        let next_expiry = self
            .store
            .time_to_next_expiry()
            .map(|time| Instant::now() + time);
        [reconnect_deadline, next_expiry]
            .into_iter()
            .flatten()
            .min()
    }

    /// After a restart, calls wait a moment for their approver to come back. This turns them away if none has.
    fn settle_unattended(&self) -> Option<Instant> {
        let deadline = self.audience.reconnect_deadline();
        let is_decided = |open: &OpenCard| {
            !open.is_attended
                && !open.waiters.is_empty()
                && (deadline.is_none() || self.audience.has_approver(&open.card))
        };
        while let Some(mut open) = self.store.try_lock(is_decided) {
            if self.audience.has_approver(&open.card) {
                open.is_attended = true;
                open.commit();
            } else {
                let outcome = open.unattended();
                let waiters = std::mem::take(&mut open.waiters);
                open.commit();
                settle(&waiters, &outcome);
            }
        }
        deadline
    }
}
