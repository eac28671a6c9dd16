//! Questions that wait for the owner, and the answers to them.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use warden_protocol::{
    Answer, Card, Channel, Details, Event, EventName, Outcome, Question, Reply, Status, ToGate, text,
};
use warden_sys::{Bell, poll, readable};

use crate::state::{Caller, Daemon, State, new_id};

const MAX_CARDS_PER_USER: usize = 100;
const MAX_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a yes that came after its call waits for the retry.
const RETRY_WINDOW: Duration = Duration::from_secs(600);
/// How long approvers have to come back after a restart.
const REJOIN: Duration = Duration::from_secs(2);

struct Open {
    card: Card,
    /// The gate's ids for the calls that wait.
    waiters: Vec<u64>,
    deadline: Instant,
}

struct Watcher {
    uid: u32,
    /// Whether it answers for every run of its user, as `warden approve` does.
    is_general: bool,
    bell: Weak<Bell>,
}

#[derive(Default)]
pub struct Cards {
    open: Vec<Open>,
    /// Cards that got a yes when no call was waiting.
    late: Vec<(Open, Answer)>,
    watchers: Vec<Watcher>,
}

impl Open {
    fn event(&self, name: EventName, status: Status, answer: Option<Answer>, by: Option<String>) -> Event {
        let Question { what, folder, rule, reason, .. } = self.card.question.clone();
        let (what, folder, rule, reason, card) =
            (Some(what), Some(folder), Some(rule), Some(reason), Some(self.card.id.clone()));
        let details = Details { what, folder, rule, reason, card, answer, by, ..Details::default() };
        Event::now(name, status, details).of_run(&self.card.run, self.card.uid)
    }
}

impl Cards {
    fn announce(&mut self) {
        self.watchers.retain(|watcher| watcher.bell.upgrade().inspect(|bell| bell.ring()).is_some());
    }

    /// Notes that one call of a run, or each, waits no longer. Their cards stay.
    pub fn withdraw(&mut self, run: &str, waiter: Option<u64>) {
        for open in self.open.iter_mut().filter(|open| open.card.run == run) {
            open.waiters.retain(|&id| waiter.is_some_and(|gone| gone != id));
            open.card.waiting = !open.waiters.is_empty();
        }
        self.announce();
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.late.is_empty()
    }
}

fn settle(state: &mut State, open: &Open, outcome: &Outcome) {
    if let Some(live) = state.runs.get_mut(&open.card.run) {
        open.waiters.iter().for_each(|&id| live.link.post(ToGate::Settled { id, outcome: outcome.clone() }));
    }
    state.cards.announce();
}

impl Daemon {
    /// Takes a gate's question. Gives the outcome if there is one at once.
    pub fn ask(&self, run: &str, waiter: u64, question: Question, timeout: Duration) -> Option<Outcome> {
        self.try_ask(run, waiter, question, timeout.min(MAX_TIMEOUT))
            .unwrap_or_else(|error| Some(Outcome::Failed(format!("{error:#}"))))
    }

    fn try_ask(
        &self,
        run: &str,
        waiter: u64,
        question: Question,
        timeout: Duration,
    ) -> Result<Option<Outcome>> {
        let mut state = self.lock();
        let State { runs, cards, .. } = &mut *state;
        let live = runs.get(run).context("the run is over")?;
        let uid = live.record.run.uid;
        // A card belongs to its run while that lasts. After that, the same user's next try takes it over.
        let is_equal = |open: &Open| {
            let is_ours =
                open.card.run == run || runs.get(&open.card.run).is_none_or(|other| !other.is_active());
            open.card.uid == uid && open.card.question.key == question.key && is_ours
        };
        if let Some(index) = cards.late.iter().position(|(open, _)| is_equal(open)) {
            let (open, answer) = cards.late.remove(index);
            return Ok(Some(Outcome::Answered(if open.card.run == run { answer } else { Answer::Once })));
        }
        let index = match cards.open.iter().position(is_equal) {
            Some(index) => index,
            None => {
                let count = cards.open.iter().filter(|open| open.card.uid == uid).count();
                ensure!(count < MAX_CARDS_PER_USER, "{MAX_CARDS_PER_USER} cards are waiting already");
                let created = Timestamp::now();
                let card = Card {
                    id: new_id()?,
                    run: run.into(),
                    uid,
                    created,
                    expires: created,
                    waiting: false,
                    question: question.clone(),
                };
                let open = Open { card, waiters: Vec::new(), deadline: Instant::now() };
                self.record(vec![open.event(EventName::Card, Status::Asked, None, None)])?;
                cards.open.push(open);
                cards.open.len() - 1
            }
        };
        let is_watched = cards.watchers.iter().any(|watcher| {
            watcher.is_general && [uid, 0].contains(&watcher.uid) && watcher.bell.strong_count() > 0
        });
        let is_rejoining = live.record.run.started < self.started && self.began.elapsed() < REJOIN;
        let open = &mut cards.open[index];
        if open.waiters.is_empty() {
            (open.card.run, open.card.question) = (run.into(), question);
            (open.deadline, open.card.expires) =
                (Instant::now() + timeout, Timestamp::now().checked_add(timeout)?);
        }
        let is_attended = is_watched || is_rejoining || live.has_terminal();
        open.waiters.extend(is_attended.then_some(waiter));
        open.card.waiting = !open.waiters.is_empty();
        let outcome = (!is_attended).then(|| Outcome::Unattended { card: open.card.id.clone() });
        cards.announce();
        self.alarm.ring();
        Ok(outcome)
    }

    /// The caller's cards, of one run or of all, oldest first.
    pub fn cards(&self, caller: &Caller, run: Option<&str>) -> Vec<Card> {
        let state = self.lock();
        let visible = state
            .cards
            .open
            .iter()
            .filter(|open| caller.owns(open.card.uid) && run.is_none_or(|run| run == open.card.run));
        visible.map(|open| open.card.clone()).collect()
    }

    pub fn answer(&self, caller: &Caller, id: &str, answer: Answer) -> Result<Reply> {
        let mut state = self.lock();
        let index = state
            .cards
            .open
            .iter()
            .position(|open| open.card.id.eq_ignore_ascii_case(id) && caller.owns(open.card.uid));
        let index = index.with_context(|| {
            format!("no card {} is waiting; `warden approve list` shows those that are", text::visible(id))
        })?;
        let open = &state.cards.open[index];
        ensure!(
            answer != Answer::Always || open.card.question.always.is_some(),
            "no rule of yours could allow this always; answer once or for the run"
        );
        let is_launcher =
            state.runs.get(&open.card.run).is_some_and(|live| live.record.launcher.pid == caller.0.pid);
        let by = format!(
            "{}, {}",
            if is_launcher { "the run's terminal" } else { "warden approve" },
            caller.describe()
        );
        let status = if answer == Answer::Deny { Status::Denied } else { Status::Approved };
        // A yes takes effect only once it is on disk. A no does regardless.
        let recorded = self
            .record(vec![open.event(EventName::Answer, status, Some(answer), Some(by))])
            .and_then(|()| self.recorder.sync());
        if answer != Answer::Deny {
            recorded?;
        }
        let open = state.cards.open.remove(index);
        settle(&mut state, &open, &Outcome::Answered(answer));
        let (card, delivered) = (Box::new(open.card.clone()), !open.waiters.is_empty());
        if !delivered && answer != Answer::Deny {
            // With no gate to do it, the approver itself writes the rule of an "always".
            let answer = if answer == Answer::Always { Answer::Run } else { answer };
            state.cards.late.push((Open { deadline: Instant::now() + RETRY_WINDOW, ..open }, answer));
        }
        Ok(Reply::Answered { card, delivered })
    }

    /// Sends the caller its cards after every change, until it hangs up.
    pub fn watch(&self, caller: &Caller, run: Option<&str>, channel: &Channel) -> Result<()> {
        let bell = Arc::new(Bell::new()?);
        self.lock().cards.watchers.push(Watcher {
            uid: caller.0.uid,
            is_general: run.is_none(),
            bell: Arc::downgrade(&bell),
        });
        let mut sent = None;
        loop {
            bell.silence();
            let cards = self.cards(caller, run);
            if sent.as_ref() != Some(&cards) {
                channel.send(&Reply::Cards(cards.clone()))?;
                sent = Some(cards);
            }
            if !poll([readable(channel), readable(&*bell)], None)?[0].is_empty() {
                return Ok(());
            }
        }
    }

    /// Times out the cards that are due. Returns when the next one is.
    pub fn expire_cards(&self) -> Option<Instant> {
        let (mut state, now) = (self.lock(), Instant::now());
        state.cards.late.retain(|(open, _)| open.deadline > now);
        while let Some(index) = state.cards.open.iter().position(|open| open.deadline <= now) {
            let open = state.cards.open.remove(index);
            let _ = self.record(vec![open.event(EventName::Answer, Status::Expired, None, None)]);
            settle(&mut state, &open, &Outcome::TimedOut);
        }
        state
            .cards
            .open
            .iter()
            .chain(state.cards.late.iter().map(|(open, _)| open))
            .map(|open| open.deadline)
            .min()
    }
}
