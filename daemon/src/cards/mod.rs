//! Questions that wait for the owner, and the answers to them.

mod expiry;
mod receipts;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::phone::Proof;
use warden_protocol::{
    Answer, Card, Details, Event, EventName, Kind, NO_RUN, Outcome, Question, Reply, Status, ToGate, text,
};

use self::expiry::Expiry;
use self::receipts::Receipt;
use crate::caller::{Caller, Door};
use crate::state::{Daemon, State, new_id};
use crate::watchers::Watchers;

const NO_RULE: &str = "no rule of yours could allow this always; answer once or for the run";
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

/// An answer, and where it comes from.
pub struct Ruling {
    pub answer: Answer,
    pub by: String,
    pub proof: Option<Box<Proof>>,
    /// Whether the answerer writes the rule of an "always" itself, when no gate is waiting to.
    pub writes_rule: bool,
}

impl Open {
    fn event(&self, name: EventName, status: Status, details: Details) -> Vec<Event> {
        let Question { what, folder, rule, reason, .. } = self.card.question.clone();
        let (what, folder, rule, reason, card) =
            (Some(what), Some(folder), Some(rule), Some(reason), Some(self.card.id.clone()));
        let details = Details { what, folder, rule, reason, card, ..details };
        let run = Some(self.card.run.clone()).filter(|run| run != NO_RUN);
        vec![Event { run, uid: Some(self.card.uid), ..Event::now(name, status, details) }]
    }

    fn expire_in(&mut self, time: Duration) -> Result<()> {
        (self.card.expires, self.expiry) = (Timestamp::now().checked_add(time)?, Expiry::after(time));
        Ok(())
    }

    fn time_left(&self) -> Duration {
        self.expiry.time_left(self.card.expires)
    }

    fn shown(&self) -> Card {
        Card { waiting: !self.waiters.is_empty(), ..self.card.clone() }
    }
}

impl Cards {
    /// Notes that one call of a run, or each, waits no longer. Their cards stay.
    pub fn withdraw(&mut self, run: &str, waiter: Option<u64>) {
        for open in self.open.iter_mut().filter(|open| open.card.run == run) {
            open.waiters.retain(|&id| waiter.is_some_and(|gone| gone != id));
            open.is_attended &= waiter.is_none() || !open.waiters.is_empty();
        }
        self.watchers.ring();
    }

    /// The unanswered cards of these users, oldest first, each with the notices of it that have been delivered.
    pub fn of_users(&self, is_wanted: impl Fn(u32) -> bool) -> impl Iterator<Item = (Card, &[String])> {
        let wanted = self.open.iter().filter(move |open| open.late.is_none() && is_wanted(open.card.uid));
        wanted.map(|open| (open.shown(), open.notified.as_slice()))
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn unanswered(&self) -> usize {
        self.open.iter().filter(|open| open.late.is_none()).count()
    }
}

impl State {
    fn is_visible(&self, caller: &Caller, open: &Open) -> bool {
        open.late.is_none() && (caller.owns(open.card.uid) || self.may_approve(caller, &open.card))
    }

    fn note_ending(&mut self, card: &Card, answer: Option<Answer>, by: Option<String>) {
        self.cards.watchers.note_ending(&card.id, answer.map_or("expired", Answer::name));
        if self.phone.devices.of(card.uid).next().is_some() {
            self.phone.history.add(card, answer, by);
        }
    }

    /// Tells the calls that wait for a card how it has ended.
    fn settle(&mut self, index: usize, outcome: &Outcome) {
        let open = &mut self.cards.open[index];
        let waiters = std::mem::take(&mut open.waiters);
        for id in waiters {
            match (self.cards.outcomes.get_mut(&id), self.runs.get_mut(&open.card.run)) {
                (Some(slot), _) => *slot = Some(outcome.clone()),
                (None, Some(live)) => live.link.post(ToGate::Settled { id, outcome: outcome.clone() }),
                (None, None) => {}
            }
        }
        self.cards.watchers.ring();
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
        question: Question,
        timeout: Duration,
    ) -> Result<Option<Outcome>> {
        let mut state = self.lock();
        let State { runs, cards, rules, .. } = &mut *state;
        let (live, now) = (runs.get(run), Timestamp::now());
        ensure!(live.is_some() || run == NO_RUN, "the run is over");
        let may_rejoin = live.is_some_and(|live| live.is_inherited) && self.began.elapsed() < REJOIN;
        let is_same = |open: &Open| {
            let asked = &open.card.question;
            open.card.uid == uid && (&asked.key, &asked.approvers) == (&question.key, &question.approvers)
        };
        let mut earlier = cards.open.iter().filter(|open| open.card.run == run && is_same(open));
        if let Some(answer) = earlier.find_map(|open| open.missed_by(live?.record.gate, waiter?)) {
            return Ok(Some(Outcome::Answered(answer)));
        }
        // A card belongs to its run while that lasts. After that, the same user's next try takes it over.
        let is_equal = |open: &Open| {
            let is_ours = open.card.run == run
                || (open.waiters.is_empty()
                    && runs.get(&open.card.run).is_none_or(|other| !other.is_active()));
            open.receipt.is_none() && is_same(open) && is_ours && !open.time_left().is_zero()
        };
        let index = match cards.open.iter().position(is_equal) {
            Some(index) => index,
            None => {
                let count =
                    cards.open.iter().filter(|open| open.card.uid == uid && open.late.is_none()).count();
                ensure!(
                    count < rules.limits.cards,
                    "you have reached your limit of {count} waiting cards ([limits] cards)"
                );
                let (id, question, expires) = (new_id()?, question.clone(), now.checked_add(timeout)?);
                let card = Card { id, run: run.into(), uid, created: now, expires, waiting: false, question };
                let (late, receipt, expiry, is_attended, notified, waiters) = Default::default();
                let open = Open { card, late, receipt, expiry, is_attended, notified, waiters };
                self.record(open.event(EventName::Card, Status::Asked, Details::default()))?;
                self.count(runs, run, |tally| tally.cards += 1);
                cards.open.push(open);
                cards.open.len() - 1
            }
        };
        let open = &mut cards.open[index];
        if waiter.is_none() && open.late.is_some() {
            return Ok(Some(Outcome::Unattended { card: open.card.id.clone() }));
        }
        if let Some(answer) = open.late {
            let answer = if open.card.run != run && answer == Answer::Run { Answer::Once } else { answer };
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
        let outcome = (!waits).then(|| Outcome::Unattended { card: open.card.id.clone() });
        state.cards.watchers.ring();
        self.alarm.ring();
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
        let Some(index) = state.cards.open.iter().position(|open| open.card.question.key == key) else {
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
        let Some(index) = open.iter().position(is_meant) else { return Ok(Outcome::Answered(Answer::Deny)) };
        let Some(answer) = open[index].late else {
            return Ok(Outcome::Unattended { card: open[index].card.id.clone() });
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
        state.cards.open.iter().filter(is_wanted).map(Open::shown).collect()
    }

    pub fn note_notified(&self, card: &str, notice: &str) {
        if let Some(open) = self.lock().cards.open.iter_mut().find(|open| open.card.id == card) {
            open.notified.push(notice.into());
            let _ = self.kept_cards.put(card, open);
        }
    }

    pub fn answer(&self, caller: &Caller, id: &str, answer: Answer) -> Result<Reply> {
        let mut state = self.lock();
        let is_meant =
            |open: &Open| open.card.id.eq_ignore_ascii_case(id.trim()) && state.is_visible(caller, open);
        let card = state.cards.open.iter().find(|open| is_meant(open)).map(|open| &open.card).with_context(
            || {
                format!(
                    "no card {} is waiting; `warden approve list` shows those that are",
                    text::visible(id)
                )
            },
        )?;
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
        let writes_rule = caller.door == Door::Socket && caller.peer.uid == card.uid;
        let (id, by) = (card.id.clone(), format!("{place}, {}", caller.describe()));
        self.rule_on(&mut state, &id, Ruling { answer, by, proof: None, writes_rule })
    }

    /// Settles a card everywhere, for someone who has been found entitled to.
    pub fn rule_on(&self, state: &mut State, id: &str, ruling: Ruling) -> Result<Reply> {
        let Ruling { answer, by, proof, writes_rule } = ruling;
        let index = state.cards.open.iter().position(|open| open.card.id == id).context("no such card")?;
        let (open, is_yes) = (&state.cards.open[index], answer != Answer::Deny);
        let question = &open.card.question;
        ensure!(question.offers(answer.without_rule()), "this card offers no folder");
        ensure!(question.offers(answer), NO_RULE);
        let device = proof.as_ref().map(|proof| proof.request.key.clone());
        let details =
            Details { answer: Some(answer), by: Some(by.clone()), device, proof, ..Details::default() };
        let status = if is_yes { Status::Approved } else { Status::Denied };
        // A yes takes effect only once it is on disk. A no does regardless.
        let event = open.event(EventName::Answer, status, details);
        if is_yes {
            self.record(event).and_then(|()| self.recorder.sync())?;
        } else {
            self.record_fact(event);
            let _ = self.recorder.sync();
        }
        let (card, waiters) = (Box::new(open.card.clone()), open.waiters.clone());
        let delivered = !waiters.is_empty();
        // The gate hears of it only once the lock on the state has been given up.
        state.settle(index, &Outcome::Answered(answer));
        state.note_ending(&card, Some(answer), Some(by));
        if !is_yes {
            state.cards.open.remove(index);
            let _ = self.kept_cards.remove(id);
        } else if delivered {
            let _ = self.hand_over(state, index, answer, waiters);
        } else {
            let open = &mut state.cards.open[index];
            open.late = Some(if writes_rule { answer.without_rule() } else { answer });
            // Whoever asked for a contract comes back in their own time.
            let is_contract = open.card.question.kind == Kind::Contract;
            open.expire_in(if is_contract { open.time_left().max(RETRY_WINDOW) } else { RETRY_WINDOW })?;
            let _ = self.kept_cards.put(id, open);
        }
        Ok(Reply::Answered { card, delivered })
    }

    /// Times out the cards that are due, and turns away the calls whose approver has not come back.
    /// Returns when to do so next.
    pub fn expire_cards(&self) -> Option<Instant> {
        let mut state = self.lock();
        while let Some(index) = state.cards.open.iter().position(|open| open.time_left().is_zero()) {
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
                let outcome = Outcome::Unattended { card: card.id.clone() };
                state.settle(index, &outcome);
            }
        }
        Some(Instant::now() + state.cards.open.iter().map(Open::time_left).min()?)
    }
}
