//! What an answer does. A yes takes effect only once its rule, if it has one, and its journal entry are on disk.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use warden_protocol::mask::masked;
use warden_protocol::phone::Proof;
use warden_protocol::{
    Always, Answer, Card, Details, Event, EventName, Kind, MAX_MESSAGE, Mode, NO_RUN, Outcome,
    Status, ToGate, text,
};
use warden_sys::creds;

use super::audience::Audience;
use super::card::RETRY_WINDOW;
use super::history::{Given, History};
use super::receipts;
use super::rule_writer::WrittenRule;
use super::store::{CardStore, LockedCard};
use super::waiter::{Waiter, settle};
use crate::approvers::NO_RULE;
use crate::caller::{Caller, Transport};
use crate::helpers::Helpers;
use crate::journal::Recorder;
use crate::runs::Runs;

pub struct Answers {
    pub mode: Mode,
    pub store: Arc<CardStore>,
    pub runs: Arc<Runs>,
    pub audience: Arc<Audience>,
    pub history: Arc<History>,
    pub journal: Arc<Recorder>,
    pub helpers: Arc<Helpers>,
}

/// Who gave an answer, as the journal has it.
pub struct Attribution {
    pub by: String,
    /// The same for a device's history, with a name in the place of numbers.
    pub name: String,
    /// The account, unless it follows from a rule.
    pub uid: Option<u32>,
    /// Whether it follows from the rule that another card's answer has just written.
    pub has_rule: bool,
    /// Present if a device signed it.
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

/// The owner's words for the agent, fit to be stored and shown.
fn tidy_message(answer: Answer, message: Option<&str>) -> Result<Option<String>> {
    let Some(message) = message.map(str::trim).filter(|message| !message.is_empty()) else {
        return Ok(None);
    };
    ensure!(answer == Answer::Deny, "only a no can carry a message");
    ensure!(
        message.chars().count() <= MAX_MESSAGE,
        "a message has at most {MAX_MESSAGE} characters"
    );
    Ok(Some(masked(&text::visible(message))))
}

impl Answers {
    /// The card may have passed to another run since the request was authorized, so the rights are checked again.
    pub fn answer_for_caller(
        &self,
        caller: &Caller,
        id: &str,
        answer: Answer,
        message: Option<&str>,
    ) -> Result<Card> {
        self.answer(id, answer, message, |card| {
            let rights = self.audience.rights(caller, card);
            rights.ensure_may_answer(id, answer)?;
            let place = match caller.transport {
                Transport::Bus => "D-Bus",
                Transport::Socket if rights.is_terminal => "the run's terminal",
                Transport::Socket => "warden approve",
            };
            Ok(Attribution {
                by: format!("{place}, {}", caller.describe()),
                name: format!("{}, through {place}", creds::name_of(caller.peer.uid)),
                uid: Some(caller.peer.uid),
                has_rule: false,
                proof: None,
            })
        })
    }

    /// Settles a card everywhere, if `authorize` accepts it as it is now. Gives the card as it was answered.
    /// After an error it still waits. A rule that it writes settles the other cards that offer the same one.
    pub fn answer(
        &self,
        id: &str,
        answer: Answer,
        message: Option<&str>,
        authorize: impl FnOnce(&Card) -> Result<Attribution>,
    ) -> Result<Card> {
        let card = self.answer_one(id, answer, tidy_message(answer, message)?, authorize)?;
        let Some(rule) = card.question.rule_for(answer) else {
            return Ok(card);
        };
        let is_covered = |other: &Card| {
            other.uid == card.uid
                && other.question.approvers == card.question.approvers
                && other.question.approver_lists == card.question.approver_lists
                && other.question.rule_for(answer) == Some(rule)
        };
        for other in self
            .store
            .list(|open| open.is_unanswered() && is_covered(&open.card))
        {
            let by = format!("the rule of card {}", card.id);
            // One that cannot be settled still waits.
            let _ = self.answer_one(&other.card.id, answer, None, |now| {
                ensure!(is_covered(now), "the card has changed");
                Ok(Attribution {
                    name: by.clone(),
                    by,
                    uid: None,
                    has_rule: true,
                    proof: None,
                })
            });
        }
        Ok(card)
    }

    fn answer_one(
        &self,
        id: &str,
        answer: Answer,
        message: Option<String>,
        authorize: impl FnOnce(&Card) -> Result<Attribution>,
    ) -> Result<Card> {
        let mut open = self
            .store
            .lock(|open| open.card.id == id && open.is_unanswered() && !open.time_left().is_zero())
            .context("the card is no longer waiting")?;
        let card = open.shown(&self.runs);
        let Attribution {
            by,
            name,
            uid,
            has_rule,
            proof,
        } = authorize(&card)?;
        ensure_offered(&card, answer)?;
        let details = Details {
            answer: Some(answer),
            by: Some(by),
            approver: uid,
            remedy: message.clone(),
            device: proof.as_ref().map(|proof| proof.request.key.clone()),
            proof,
            ..Details::default()
        };
        if answer == Answer::Deny {
            self.journal.record_or_queue(vec![open.event(
                EventName::Answer,
                Status::Denied,
                details,
            )]);
        } else {
            self.record_yes(
                card.uid,
                card.question.rule_for(answer).filter(|_| !has_rule),
                open.event(EventName::Answer, Status::Approved, details),
            )?;
        }

        self.history.add(&card, Some(Given { answer, name, uid }));
        self.journal.counters.lock().note_wait(&card);
        self.tell_runs(&card, answer, message.as_ref());
        let waiters = std::mem::take(&mut open.waiters);
        self.retire(open, answer, &waiters);
        settle(
            &waiters,
            &message.map_or(Outcome::Answered(answer), |message| Outcome::Declined {
                message,
            }),
        );
        if answer == Answer::Deny {
            // A no has taken effect whatever the disk does.
            let _ = self.journal.sync();
        }
        Ok(card)
    }

    /// Someone is there, so the user's runs wait for cards again. A late answer goes to the run that asked.
    fn tell_runs(&self, card: &Card, answer: Answer, message: Option<&String>) {
        for run in self.runs.of_users(|uid| uid == card.uid) {
            run.set_away(false);
            if run.id == card.run && !card.waiting {
                let what = card.question.what.clone();
                run.mailbox.post(ToGate::Answered {
                    what,
                    answer,
                    message: message.cloned(),
                });
            }
        }
    }

    /// Puts the rule and then the entry on disk. After an error no rule is left.
    fn record_yes(&self, uid: u32, rule: Option<&Always>, event: Event) -> Result<()> {
        let record = || {
            self.journal.record(vec![event])?;
            self.journal.sync()
        };
        let Some(always) = rule else {
            return record();
        };
        let rule = WrittenRule::write(always, uid, self.mode, &self.helpers)?;
        let recorded = record();
        match recorded {
            Ok(()) => rule.keep(),
            Err(_) => rule.take_back(),
        }
        recorded
    }

    /// Removes an answered card, or keeps its yes. The answer is recorded, so it stands even if the card's file fails.
    fn retire(&self, mut open: LockedCard<'_>, answer: Answer, waiters: &[Waiter]) {
        // The next run has the rule, and needs no yes beside it.
        let is_only_a_rule = answer.writes_rule() && !self.runs.is_active(&open.card.run);
        if answer == Answer::Deny || is_only_a_rule {
            let _ = open.remove();
            return;
        }
        if !waiters.is_empty() {
            let _ = receipts::use_up(&self.store, open, answer, waiters);
            return;
        }
        open.yes = Some(answer.without_rule());
        if open.card.question.kind == Kind::Contract {
            // Whoever asked for a contract comes back in their own time.
            let lifetime = open.time_left().max(RETRY_WINDOW);
            open.expire_in(lifetime);
        } else {
            open.keep(&self.runs, RETRY_WINDOW);
        }
        let _ = open.save();
        open.commit();
    }
}
