//! Questions that wait for the owner, and the answers to them.

mod answers;
mod expiry;
mod receipts;
pub mod rule_writer;
mod shares;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_policy::holds_secret;
use warden_protocol::{
    Answer, Card, Details, Event, EventName, Kind, NO_RUN, Outcome, Question, Status, ToGate,
};

pub use self::answers::Ruling;
use self::expiry::Expiry;
use self::receipts::Receipt;
use crate::caller::Caller;
use crate::runs::{Live, Runs};
use crate::state::{Daemon, State, new_id};
use crate::watchers::Watchers;

const MAX_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a yes that came after its call waits for the retry.
const RETRY_WINDOW: Duration = Duration::from_secs(600);
/// How long approvers have to come back after a restart.
const REJOIN: Duration = Duration::from_secs(2);

/// Kept in a file for as long as it counts.
#[derive(Serialize, Deserialize)]
struct Open {
    card: Card,
    /// Its yes. Nobody sees the card any more. With no `receipt`, no call was waiting, and it waits for a retry.
    late: Option<Answer>,
    #[serde(default)]
    receipt: Option<Receipt>,
    /// When it ends even if the wall clock is put back.
    #[serde(default)]
    expiry: Expiry,
    /// Whether someone was at hand for the calls that wait. If not, they may be about to come back.
    is_attended: bool,
    /// The notices of it that have been delivered.
    #[serde(default)]
    notified: Vec<String>,
    /// The gate's ids for the calls that wait.
    #[serde(skip)]
    waiters: Vec<u64>,
}

#[derive(Default)]
pub struct Cards {
    open: Vec<Open>,
    pub watchers: Watchers,
    /// For each asker outside any run, by its number: how its card has ended.
    pub outcomes: HashMap<u64, Option<Outcome>>,
}

fn is_active(runs: &Runs, id: &str) -> bool {
    runs.get(id).is_some_and(Live::is_active)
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

impl Open {
    fn event(&self, name: EventName, status: Status, details: Details) -> Vec<Event> {
        let Question {
            what,
            folder,
            rule,
            reason,
            ..
        } = self.card.question.clone();
        let (what, folder, rule, reason, card) = (
            Some(what),
            Some(folder),
            Some(rule),
            Some(reason),
            Some(self.card.id.clone()),
        );
        let details = Details {
            what,
            folder,
            rule,
            reason,
            card,
            ..details
        };
        let run = Some(self.card.run.clone()).filter(|run| run != NO_RUN);
        vec![Event {
            run,
            uid: Some(self.card.uid),
            ..Event::now(name, status, details)
        }]
    }

    fn expire_in(&mut self, time: Duration) -> Result<()> {
        (self.card.expires, self.expiry) =
            (Timestamp::now().checked_add(time)?, Expiry::after(time));
        Ok(())
    }

    fn time_left(&self) -> Duration {
        self.expiry.time_left(self.card.expires)
    }

    /// Whether it asks what `question` does, of the same people and in the same project.
    fn is_about(&self, uid: u32, question: &Question) -> bool {
        self.card.question.key == question.key && self.shares_setting(uid, question)
    }

    fn shares_setting(&self, uid: u32, question: &Question) -> bool {
        let asked = &self.card.question;
        self.card.uid == uid
            && asked.approvers == question.approvers
            && (asked.project.is_none() || asked.project == question.project)
    }

    /// Whether a try of this run can take it. A card belongs to its run while that lasts, and then to the
    /// user's next try. A yes for the run ends with that run.
    fn is_open_to(&self, run: &str, runs: &Runs) -> bool {
        let is_free = self.waiters.is_empty()
            && !is_active(runs, &self.card.run)
            && matches!(self.late, None | Some(Answer::Once));
        self.receipt.is_none() && !self.time_left().is_zero() && (self.card.run == run || is_free)
    }
}

impl Cards {
    /// Notes that one call of a run, or each, waits no longer. Their cards stay.
    pub fn withdraw(&mut self, run: &str, waiter: Option<u64>) {
        for open in self.open.iter_mut().filter(|open| open.card.run == run) {
            open.waiters
                .retain(|&id| waiter.is_some_and(|gone| gone != id));
            open.is_attended &= waiter.is_none() || !open.waiters.is_empty();
        }
        self.watchers.wake();
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn unanswered(&self) -> usize {
        self.open.iter().filter(|open| open.late.is_none()).count()
    }
}

impl State {
    fn shown(&self, open: &Open) -> Card {
        let run_active = is_active(&self.runs, &open.card.run);
        Card {
            waiting: !open.waiters.is_empty(),
            run_active,
            ..open.card.clone()
        }
    }

    /// The unanswered cards of these users, oldest first, each with the notices of it that have been delivered.
    pub fn cards_of(
        &self,
        is_wanted: impl Fn(u32) -> bool,
    ) -> impl Iterator<Item = (Card, &[String])> {
        let wanted = self
            .cards
            .open
            .iter()
            .filter(move |open| open.late.is_none() && is_wanted(open.card.uid));
        wanted.map(|open| (self.shown(open), open.notified.as_slice()))
    }

    fn is_visible(&self, caller: &Caller, open: &Open) -> bool {
        open.late.is_none() && (caller.owns(open.card.uid) || self.may_approve(caller, &open.card))
    }

    fn note_ending(&mut self, card: &Card, answer: Option<Answer>, by: Option<String>) {
        self.cards
            .watchers
            .note_ending(&card.id, answer.map_or("expired", Answer::name));
        if self.phone.devices.of(card.uid).next().is_some() {
            self.phone.history.add(card, answer, by);
        }
    }

    /// Tells the calls that wait for a card how it has ended.
    fn settle(&mut self, index: usize, outcome: &Outcome) {
        let open = &mut self.cards.open[index];
        let waiters = std::mem::take(&mut open.waiters);
        for id in waiters {
            match (
                self.cards.outcomes.get_mut(&id),
                self.runs.get_mut(&open.card.run),
            ) {
                (Some(slot), _) => *slot = Some(outcome.clone()),
                (None, Some(live)) => live.link.post(ToGate::Settled {
                    id,
                    outcome: outcome.clone(),
                }),
                (None, None) => {}
            }
        }
        self.cards.watchers.wake();
    }
}

impl Daemon {
    /// Takes over the cards of the daemon before this one. Their gates will ask again.
    pub fn restore_cards(&self) -> Result<()> {
        let mut open: Vec<Open> = self.kept_cards.all()?;
        // Whoever waited for an action has been cut off, and asks anew.
        for action in open.extract_if(.., |open| open.card.question.kind == Kind::Action) {
            let _ = self.kept_cards.remove(&action.card.id);
        }
        for old in open
            .iter_mut()
            .filter(|open| open.card.question.project.is_none())
        {
            migrate_rules(&mut old.card.question);
            let _ = self.kept_cards.put(&old.card.id, old);
        }
        open.sort_by_key(|open| open.card.created);
        self.lock().cards.open = open;
        Ok(())
    }

    /// Takes a question from a gate, or from outside any run. Gives the outcome if there is one at once,
    /// as there always is with no `waiter`.
    pub fn ask(
        &self,
        run: &str,
        uid: u32,
        waiter: Option<u64>,
        question: Question,
        timeout: Duration,
    ) -> Option<Outcome> {
        self.try_ask(run, uid, waiter, question, timeout.min(MAX_TIMEOUT))
            .unwrap_or_else(|error| Some(Outcome::Failed(format!("{error:#}"))))
    }

    fn try_ask(
        &self,
        run: &str,
        uid: u32,
        waiter: Option<u64>,
        mut question: Question,
        timeout: Duration,
    ) -> Result<Option<Outcome>> {
        // A gate that has outlived an upgrade would write a rule for all projects.
        question.withdraw_rules(|always| always.project.is_empty());
        let mut state = self.lock();
        while let Some(index) = shares::surplus(
            &state.cards.open,
            &state.runs,
            uid,
            state.rules.limits.cards,
        ) {
            self.expire(&mut state, index);
        }
        let State {
            runs, cards, rules, ..
        } = &mut *state;
        let (live, now) = (runs.get(run), Timestamp::now());
        ensure!(live.is_some() || run == NO_RUN, "the run is over");
        let may_rejoin =
            live.is_some_and(|live| live.is_inherited) && self.began.elapsed() < REJOIN;
        let mut earlier = cards
            .open
            .iter()
            .filter(|open| open.card.run == run && open.is_about(uid, &question));
        if let Some(answer) = earlier.find_map(|open| open.missed_by(live?.record.gate, waiter?)) {
            return Ok(Some(Outcome::Answered(answer)));
        }
        // Without this, the try for which a late yes waits would be refused before it got there.
        let is_approved_sequel = |open: &&mut Open| {
            open.late.is_some()
                && open.card.question.follows.as_ref() == Some(&question.key)
                && open.shares_setting(uid, &question)
                && open.is_open_to(run, runs)
        };
        if let Some(sequel) = cards.open.iter_mut().find(is_approved_sequel) {
            sequel.card.question.follows = None;
            self.kept_cards.put(&sequel.card.id, sequel)?;
            return Ok(Some(Outcome::Answered(Answer::Once)));
        }
        let is_equal = |open: &Open| open.is_about(uid, &question) && open.is_open_to(run, runs);
        let index = match cards.open.iter().position(is_equal) {
            Some(index) => {
                if cards.open[index].card.run != run {
                    self.count(runs, run, |tally| tally.cards += 1);
                }
                index
            }
            None => {
                shares::ensure_room(&cards.open, uid, run, rules.limits.cards)?;
                let card = Card {
                    id: new_id()?,
                    run: run.into(),
                    uid,
                    created: now,
                    expires: now.checked_add(timeout)?,
                    waiting: false,
                    run_active: false,
                    question: question.clone(),
                };
                let (late, receipt, expiry, is_attended, notified, waiters) = Default::default();
                let open = Open {
                    card,
                    late,
                    receipt,
                    expiry,
                    is_attended,
                    notified,
                    waiters,
                };
                self.record(open.event(EventName::Card, Status::Asked, Details::default()))?;
                self.count(runs, run, |tally| tally.cards += 1);
                cards.open.push(open);
                cards.open.len() - 1
            }
        };
        let open = &mut cards.open[index];
        if waiter.is_none() && open.late.is_some() {
            return Ok(Some(Outcome::Unattended {
                card: open.card.id.clone(),
            }));
        }
        if let Some(answer) = open.late {
            open.card.run = run.into();
            self.hand_over(&mut state, index, answer, waiter.into_iter().collect())?;
            return Ok(Some(Outcome::Answered(answer)));
        }
        if open.waiters.is_empty() {
            open.is_attended &= open.card.run == run;
            (open.card.run, open.card.question) = (run.into(), question);
            open.expire_in(timeout)?;
        }
        let has_approver = state.has_approver(&state.cards.open[index].card);
        let open = &mut state.cards.open[index];
        open.is_attended |= has_approver;
        let waits = waiter.is_some() && (open.is_attended || may_rejoin);
        open.waiters.extend(waiter.filter(|_| waits));
        // Without its file, the card is only asked anew after a restart.
        let _ = self.kept_cards.put(&open.card.id, open);
        let outcome = (!waits).then(|| Outcome::Unattended {
            card: open.card.id.clone(),
        });
        state.cards.watchers.wake();
        self.alarm.wake();
        Ok(outcome)
    }

    fn expire(&self, state: &mut State, index: usize) {
        state.settle(index, &Outcome::TimedOut);
        let open = state.cards.open.remove(index);
        let _ = self.kept_cards.remove(&open.card.id);
        if open.late.is_none() {
            self.record_fact(open.event(EventName::Answer, Status::Expired, Details::default()));
            state.note_ending(&open.card, None, None);
        }
    }

    /// Takes away the card with this key, for which no late answer can count.
    pub fn close_card(&self, key: &str) {
        let mut state = self.lock();
        let Some(index) = state
            .cards
            .open
            .iter()
            .position(|open| open.card.question.key == key)
        else {
            return;
        };
        self.expire(&mut state, index);
    }

    /// Uses up the yes to a card that belongs to no run.
    pub fn collect(&self, uid: u32, key: &str, id: Option<&str>) -> Result<Outcome> {
        let open = &mut self.lock().cards.open;
        let is_meant = |Open { card, .. }: &Open| {
            (card.uid, card.run.as_str(), card.question.key.as_str()) == (uid, NO_RUN, key)
                && id.is_none_or(|id| id == card.id)
        };
        let Some(index) = open.iter().position(is_meant) else {
            return Ok(Outcome::Answered(Answer::Deny));
        };
        let Some(answer) = open[index].late else {
            return Ok(Outcome::Unattended {
                card: open[index].card.id.clone(),
            });
        };
        self.kept_cards.remove(&open.remove(index).card.id)?;
        Ok(Outcome::Answered(answer))
    }

    /// The cards that the caller owns or may approve, oldest first. For one run, only the latter.
    pub fn cards(&self, caller: &Caller, run: Option<&str>) -> Vec<Card> {
        let state = self.lock();
        let is_wanted = |open: &&Open| {
            run.is_none_or(|run| run == open.card.run && state.may_approve(caller, &open.card))
                && state.is_visible(caller, open)
        };
        state
            .cards
            .open
            .iter()
            .filter(is_wanted)
            .map(|open| state.shown(open))
            .collect()
    }

    pub fn note_notified(&self, card: &str, notice: &str) {
        if let Some(open) = self
            .lock()
            .cards
            .open
            .iter_mut()
            .find(|open| open.card.id == card)
        {
            open.notified.push(notice.into());
            let _ = self.kept_cards.put(card, open);
        }
    }

    /// Times out the cards that are due, and turns away the calls whose approver has not come back.
    /// Returns when to do so next.
    pub fn expire_cards(&self) -> Option<Instant> {
        let mut state = self.lock();
        while let Some(index) = state
            .cards
            .open
            .iter()
            .position(|open| open.time_left().is_zero())
        {
            self.expire(&mut state, index);
        }
        let is_in_doubt = |open: &Open| !open.is_attended && !open.waiters.is_empty();
        while let Some(index) = state.cards.open.iter().position(is_in_doubt) {
            let card = &state.cards.open[index].card;
            if state.has_approver(card) {
                state.cards.open[index].is_attended = true;
            } else if self.began.elapsed() < REJOIN {
                return Some(self.began + REJOIN);
            } else {
                let outcome = Outcome::Unattended {
                    card: card.id.clone(),
                };
                state.settle(index, &outcome);
            }
        }
        Some(Instant::now() + state.cards.open.iter().map(Open::time_left).min()?)
    }
}
