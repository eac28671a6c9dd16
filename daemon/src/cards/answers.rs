//! What an answer does. It is reported only once its rule, if it has one, and its journal entry are on disk.

use std::sync::MutexGuard;

use anyhow::{Context, Result, bail, ensure};
use warden_protocol::phone::Proof;
use warden_protocol::{
    Answer, Card, Details, EventName, Kind, NO_RUN, Outcome, Reply, Status, text,
};

use super::rule_writer::WrittenRule;
use super::{Open, RETRY_WINDOW};
use crate::caller::{Caller, Door};
use crate::state::{Daemon, State};

const NO_RULE: &str =
    "no rule of yours could allow exactly this always; answer once or for the run";

/// An answer, and where it comes from.
pub struct Ruling {
    pub answer: Answer,
    pub by: String,
    pub proof: Option<Box<Proof>>,
}

fn ensure_offered(card: &Card, answer: Answer) -> Result<()> {
    // With no run, "this run" counts as "once".
    if card.offers(answer) || (card.run == NO_RUN && answer == Answer::Run) {
        return Ok(());
    }
    match answer {
        Answer::Folder | Answer::AlwaysFolder if card.question.wider.is_none() => {
            bail!("this card offers no folder")
        }
        Answer::Always | Answer::AlwaysFolder => bail!(NO_RULE),
        _ => bail!("this card's run has ended; answer once, which covers the next try, or always"),
    }
}

impl State {
    /// The place of a card that can be given this answer.
    fn answerable(&self, id: &str, answer: Answer) -> Result<usize> {
        let index = self
            .cards
            .open
            .iter()
            .position(|open| open.card.id == id && open.late.is_none());
        let index = index.context("the card is no longer waiting")?;
        ensure_offered(&self.shown(&self.cards.open[index]), answer)?;
        Ok(index)
    }
}

impl Daemon {
    pub fn answer(&self, caller: &Caller, id: &str, answer: Answer) -> Result<Reply> {
        let state = self.lock();
        let is_meant = |open: &&Open| {
            open.card.id.eq_ignore_ascii_case(id.trim()) && state.is_visible(caller, open)
        };
        let Some(Open { card, .. }) = state.cards.open.iter().find(is_meant) else {
            bail!(
                "no card {} is waiting; `warden approve list` shows those that are",
                text::visible(id)
            );
        };
        ensure!(
            answer == Answer::Deny || state.may_approve(caller, card),
            "you may not approve this card; the policy leaves that to: {}",
            state.approvers_of(card).names()
        );
        ensure!(!answer.writes_rule() || caller.owns(card.uid), NO_RULE);
        let place = match caller.door {
            Door::Bus => "D-Bus",
            Door::Socket if state.is_terminal_of(caller, card) => "the run's terminal",
            Door::Socket => "warden approve",
        };
        let id = card.id.clone();
        self.rule_on(
            state,
            &id,
            Ruling {
                answer,
                by: format!("{place}, {}", caller.describe()),
                proof: None,
            },
        )
    }

    /// Settles a card everywhere, for someone who has been found entitled to. After an error it still waits.
    pub fn rule_on(
        &self,
        mut state: MutexGuard<'_, State>,
        id: &str,
        ruling: Ruling,
    ) -> Result<Reply> {
        let index = state.answerable(id, ruling.answer)?;
        let card = &state.cards.open[index].card;
        let Some(always) = card.question.rule_for(ruling.answer).cloned() else {
            return self.conclude(&mut state, index, ruling);
        };
        let uid = card.uid;
        // A slow disk of one user's must hold up nobody else.
        drop(state);
        let rule = WrittenRule::write(&always, uid, self.mode, &self.recruiter)?;
        let mut state = self.lock();
        let reply = state
            .answerable(id, ruling.answer)
            .and_then(|index| self.conclude(&mut state, index, ruling));
        drop(state);
        match reply {
            Ok(_) => rule.keep(),
            Err(_) => rule.take_back(),
        }
        reply
    }

    fn conclude(
        &self,
        state: &mut State,
        index: usize,
        Ruling { answer, by, proof }: Ruling,
    ) -> Result<Reply> {
        let open = &state.cards.open[index];
        let device = proof.as_ref().map(|proof| proof.request.key.clone());
        let details = Details {
            answer: Some(answer),
            by: Some(by.clone()),
            device,
            proof,
            ..Details::default()
        };
        // A yes takes effect only once it is on disk. A no does regardless.
        if answer == Answer::Deny {
            self.record_fact(open.event(EventName::Answer, Status::Denied, details));
            let _ = self.recorder.sync();
        } else {
            self.record(open.event(EventName::Answer, Status::Approved, details))?;
            self.recorder.sync()?;
        }
        let card = Box::new(state.shown(open));
        let waiters = open.waiters.clone();
        let delivered = !waiters.is_empty();
        // The gate hears of it only once the lock on the state has been given up.
        state.settle(index, &Outcome::Answered(answer));
        state.note_ending(&card, Some(answer), Some(by));
        // The next run has the rule, and needs no yes beside it.
        let is_spent = answer == Answer::Deny || (answer.writes_rule() && !card.run_active);
        if is_spent {
            state.cards.open.remove(index);
            let _ = self.kept_cards.remove(&card.id);
        } else if delivered {
            let _ = self.hand_over(state, index, answer, waiters);
        } else {
            let open = &mut state.cards.open[index];
            open.late = Some(answer.without_rule());
            // Whoever asked for a contract comes back in their own time.
            let is_contract = open.card.question.kind == Kind::Contract;
            open.expire_in(if is_contract {
                open.time_left().max(RETRY_WINDOW)
            } else {
                RETRY_WINDOW
            })?;
            let _ = self.kept_cards.put(&card.id, open);
        }
        Ok(Reply::Answered { card, delivered })
    }
}
