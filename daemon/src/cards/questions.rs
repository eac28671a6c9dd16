//! What a question does: it raises a card, joins an equal one, or takes a yes that has waited for it.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use warden_protocol::{
    Answer, CHANGED_SINCE_YES, Details, EventName, Kind, NO_RUN, Outcome, Question, Status,
};
use warden_sys::{Waker, poll, readable};

use super::audience::Audience;
use super::card::{KEPT_AFTER_RUN, MAX_TIMEOUT, OpenCard};
use super::expiry::Expiry;
use super::store::{CardStore, LockedCard};
use super::waiter::{Asker, Waiter};
use super::{limits, receipts};
use crate::config::Config;
use crate::journal::Recorder;
use crate::runs::Runs;
use crate::util::new_id;

pub struct Questions {
    pub store: Arc<CardStore>,
    pub runs: Arc<Runs>,
    pub audience: Arc<Audience>,
    pub expiry: Arc<Expiry>,
    pub config: Arc<Config>,
    pub journal: Arc<Recorder>,
}

struct Ask<'a> {
    run: &'a str,
    uid: u32,
    waiter: Option<Waiter>,
    question: Question,
    timeout: Duration,
}

impl Questions {
    /// Takes a question from a gate, or from outside any run. Gives the outcome if there is one at once,
    /// as there always is with no `waiter`.
    pub fn ask(
        &self,
        run: &str,
        uid: u32,
        waiter: Option<Waiter>,
        mut question: Question,
        timeout: Duration,
    ) -> Option<Outcome> {
        // A gate that has outlived an upgrade would write a rule for all projects.
        question.withdraw_rules(|always| always.project.is_empty());
        let ask = Ask {
            run,
            uid,
            waiter,
            question,
            timeout: timeout.min(MAX_TIMEOUT),
        };
        match self.try_ask(ask) {
            Ok(outcome) => outcome,
            Err(error) => Some(Outcome::Failed(format!("{error:#}"))),
        }
    }

    fn try_ask(&self, mut ask: Ask<'_>) -> Result<Option<Outcome>> {
        let limit = self.config.settings().limits.cards;
        self.expire_surplus(ask.uid, limit);
        ensure!(
            ask.run == NO_RUN || self.runs.get(ask.run).is_some(),
            "the run is over"
        );

        self.drop_outdated(&mut ask);

        let is_equal = |open: &OpenCard| open.asks(ask.uid, &ask.question);
        let is_follow_up = |open: &OpenCard| open.is_approved_follow_up(ask.uid, &ask.question);
        let cards = self.store.select(|open| {
            (is_equal(open) || is_follow_up(open)) && open.is_open_to(ask.run, &self.runs)
        });

        if let Some(waiter) = &ask.waiter {
            let mut earlier = cards
                .all()
                .filter(|open| open.card.run == ask.run && is_equal(open));
            if let Some(yes) = earlier.find_map(|open| open.yes_missed_by(waiter)) {
                return Ok(Some(Outcome::Answered(yes)));
            }
        }
        // Without this, the try for which a late yes waits would be refused before it got there.
        if let Some(index) = cards.find(is_follow_up) {
            let mut follow_up = cards.lock(index);
            follow_up.card.question.follows = None;
            follow_up.save()?;
            follow_up.commit();
            return Ok(Some(Outcome::Answered(Answer::Once)));
        }
        if let Some(index) = cards.find(is_equal) {
            let open = cards.lock(index);
            if open.card.run != ask.run {
                self.count_card(ask.run);
            }
            return match open.yes {
                Some(yes) => self.take_late_yes(open, yes, ask).map(Some),
                None => Ok(self.join(open, ask)),
            };
        }

        limits::ensure_room(cards.all(), ask.uid, ask.run, limit)?;
        let id = new_id()?;
        ensure!(
            cards.all().all(|open| open.card.id != id),
            "the card's id is taken; try again"
        );
        let open = cards.add(OpenCard::new(
            id,
            ask.run,
            ask.uid,
            ask.question.clone(),
            ask.timeout,
        ));
        self.journal.record(vec![open.event(
            EventName::Card,
            Status::Asked,
            Details::default(),
        )])?;
        self.count_card(ask.run);
        Ok(self.join(open, ask))
    }

    /// An equal card gives way to a new one if what it concerns has changed. Its yes, if it has one, goes with it.
    fn drop_outdated(&self, ask: &mut Ask<'_>) {
        let is_outdated = |open: &OpenCard| {
            open.asks(ask.uid, &ask.question)
                && open.is_open_to(ask.run, &self.runs)
                && open.is_outdated_by(&ask.question)
        };
        let mut had_yes = false;
        while let Some(open) = self.store.lock(is_outdated) {
            had_yes |= open.yes.is_some();
            self.expiry.expire(open);
        }
        if had_yes {
            ask.question.reason += CHANGED_SINCE_YES;
        }
    }

    fn expire_surplus(&self, uid: u32, limit: usize) {
        while let Some(id) = limits::surplus(&self.store, &self.runs, uid, limit)
            && let Some(open) = self
                .store
                .try_lock(|open| open.card.id == id && open.is_unanswered())
        {
            self.expiry.expire(open);
        }
    }

    fn count_card(&self, run: &str) {
        if let Some(run) = self.runs.get(run) {
            run.count(|tally| tally.cards += 1);
        }
    }

    fn take_late_yes(
        &self,
        mut open: LockedCard<'_>,
        yes: Answer,
        ask: Ask<'_>,
    ) -> Result<Outcome> {
        // With no call that waits, the yes stays to be collected.
        let Some(waiter) = ask.waiter else {
            return Ok(open.unattended());
        };
        open.card.run = ask.run.into();
        receipts::use_up(&self.store, open, yes, &[waiter])?;
        Ok(Outcome::Answered(yes))
    }

    /// Has the call wait for an unanswered card, unless nobody is at hand or the owner is away.
    fn join(&self, mut open: LockedCard<'_>, ask: Ask<'_>) -> Option<Outcome> {
        let kind = ask.question.kind;
        let run = self.runs.get(ask.run);
        let is_first = open.waiters.is_empty();
        // A yes goes to every call that waits, so the card shows the latest stakes.
        if open
            .card
            .question
            .briefing
            .has_other_stakes(&ask.question.briefing)
        {
            open.card.question.briefing = ask.question.briefing.clone();
        }
        if is_first {
            if open.card.run != ask.run {
                open.is_attended = false;
            }
            open.card.run = ask.run.into();
            open.card.question = ask.question;
            // Whoever posts a card, or asks for one of these, says how long it lasts.
            if ask.waiter.is_none() || matches!(kind, Kind::Contract | Kind::Action) {
                open.expire_in(ask.timeout);
            } else {
                open.keep(&self.runs, KEPT_AFTER_RUN.max(ask.timeout));
            }
        }
        open.card.reviewers = self.audience.reviewers(&open.card);
        if self.audience.has_approver(&open.card) {
            open.is_attended = true;
        }
        let approver_may_return = self.audience.reconnect_deadline().is_some()
            && run.as_ref().is_some_and(|run| run.is_inherited);
        let waits = if kind == Kind::Ceiling {
            // Its run is paused until the answer comes, from whoever and whenever.
            open.is_attended = true;
            true
        } else {
            (open.is_attended || approver_may_return) && !run.is_some_and(|run| run.is_away())
        };
        let outcome = match ask.waiter {
            Some(waiter) if waits => {
                if is_first {
                    open.wait_for(ask.timeout);
                }
                open.waiters.push(waiter);
                None
            }
            _ => Some(open.unattended()),
        };
        // Without its file, the card is only asked anew after a restart.
        let _ = open.save();
        open.commit();
        outcome
    }

    /// Raises a card, and waits until it ends or `end` is readable.
    pub fn ask_and_wait(
        &self,
        run: &str,
        uid: u32,
        question: Question,
        timeout: Duration,
        end: BorrowedFd<'_>,
    ) -> Result<Outcome> {
        let waker = Arc::new(Waker::new()?);
        let (asker, outcomes) = Asker::new(None, Arc::clone(&waker));
        let waiter = asker.waiter(0);
        if let Some(outcome) = self.ask(run, uid, Some(waiter.clone()), question, timeout) {
            return Ok(outcome);
        }
        while let Ok([ended, _]) = poll([readable(&end), readable(&*waker)], None)
            && ended.is_empty()
        {
            if let Ok((_, outcome)) = outcomes.try_recv() {
                return Ok(outcome);
            }
        }
        self.withdraw(&waiter);
        bail!("the question was withdrawn")
    }

    /// Notes that a call waits no longer. Its card stays, and the run's next try looks for an approver afresh.
    pub fn withdraw(&self, waiter: &Waiter) {
        while let Some(mut open) = self.store.lock(|open| open.waiters.contains(waiter)) {
            open.waiters.retain(|other| other != waiter);
            if open.waiters.is_empty() {
                open.is_attended = false;
            }
            open.commit();
        }
    }

    /// Withdraws every call of a connection that has ended. Their cards stay attended, as the gate may ask again.
    pub fn disconnect(&self, asker: &Arc<Asker>) {
        let is_its_own = |waiter: &Waiter| waiter.is_of(asker);
        while let Some(mut open) = self.store.lock(|open| open.waiters.iter().any(is_its_own)) {
            open.waiters.retain(|waiter| !is_its_own(waiter));
            open.commit();
        }
    }

    /// Takes away the card with this key, for which no late answer can count.
    pub fn close(&self, key: &str) {
        if let Some(open) = self.store.lock(|open| open.card.question.key == key) {
            self.expiry.expire(open);
        }
    }

    /// Uses up the yes to a card that belongs to no run.
    pub fn collect(&self, uid: u32, key: &str, id: Option<&str>) -> Result<Outcome> {
        let is_meant = |open: &OpenCard| {
            let card = &open.card;
            card.uid == uid
                && card.run == NO_RUN
                && card.question.key == key
                && id.is_none_or(|id| id == card.id)
        };
        let Some(open) = self.store.lock(is_meant) else {
            return Ok(Outcome::Answered(Answer::Deny));
        };
        let Some(yes) = open.yes else {
            return Ok(open.unattended());
        };
        open.remove()?;
        Ok(Outcome::Answered(yes))
    }
}
