//! One card, as the daemon keeps it in memory and in its file.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::{Answer, Card, Details, Event, EventName, NO_RUN, Outcome, Question, Status};
use warden_sys::creds;

use super::deadline::Deadline;
use super::waiter::Waiter;
use crate::identity::Identity;
use crate::runs::Runs;

/// How long a yes waits for a retry, or is kept in case it was lost on its way.
pub const RETRY_WINDOW: Duration = Duration::from_secs(600);

/// How long a question is kept once its run has ended.
pub const KEPT_AFTER_RUN: Duration = Duration::from_secs(24 * 60 * 60);
/// The longest that a call waits. A card that lasts with its run is renewed this often.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The calls that a yes went to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub gate: Identity,
    pub waiters: Vec<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenCard {
    pub card: Card,
    /// Once it has a yes, nobody sees the card any more. With no `receipt`, the yes waits for a retry.
    #[serde(rename = "late")]
    pub yes: Option<Answer>,
    #[serde(default)]
    pub receipt: Option<Receipt>,
    /// When it ends even if the wall clock is put back.
    #[serde(default, rename = "expiry")]
    deadline: Deadline,
    /// The same for the end of its calls' wait.
    #[serde(default)]
    wait_deadline: Deadline,
    /// Whether it has no end of its own for as long as its run is going.
    #[serde(default)]
    pub lasts_with_run: bool,
    /// Whether someone was at hand for the calls that wait. If not, they may be about to come back.
    pub is_attended: bool,
    /// The notices of it that have been delivered.
    #[serde(default)]
    pub notified: Vec<String>,
    #[serde(skip)]
    pub waiters: Vec<Waiter>,
}

impl OpenCard {
    pub fn new(id: String, run: &str, uid: u32, question: Question, timeout: Duration) -> Self {
        let now = Timestamp::now();
        let mut open = Self {
            card: Card {
                id,
                run: run.into(),
                uid,
                user: creds::name_of(uid),
                reviewers: None,
                created: now,
                expires: now,
                waits_until: now,
                waiting: false,
                run_active: false,
                question,
            },
            yes: None,
            receipt: None,
            deadline: Deadline::default(),
            wait_deadline: Deadline::default(),
            lasts_with_run: false,
            is_attended: false,
            notified: Vec::new(),
            waiters: Vec::new(),
        };
        open.expire_in(timeout);
        open
    }

    pub fn is_unanswered(&self) -> bool {
        self.yes.is_none()
    }

    /// As clients see it.
    pub fn shown(&self, runs: &Runs) -> Card {
        // A card that release 0.1.0 has stored has no name.
        let stored = Some(self.card.user.clone()).filter(|user| !user.is_empty());
        Card {
            user: stored.unwrap_or_else(|| creds::name_of(self.card.uid)),
            waiting: !self.waiters.is_empty(),
            run_active: runs.is_active(&self.card.run),
            ..self.card.clone()
        }
    }

    pub fn unattended(&self) -> Outcome {
        Outcome::Unattended {
            card: self.card.id.clone(),
            reviewers: self.card.reviewers.clone(),
        }
    }

    pub fn event(&self, name: EventName, status: Status, details: Details) -> Event {
        let question = &self.card.question;
        let details = Details {
            what: Some(question.what.clone()),
            folder: Some(question.folder.clone()),
            rule: Some(question.rule.clone()),
            reason: Some(question.reason.clone()),
            card: Some(self.card.id.clone()),
            ..details
        };
        let event = Event::now(name, status, details);
        if self.card.run == NO_RUN {
            event.of_user(self.card.uid)
        } else {
            event.of_run(&self.card.run, self.card.uid)
        }
    }

    /// Has it last until its run ends. Where that has, it lasts for `afterwards`.
    pub fn keep(&mut self, runs: &Runs, afterwards: Duration) {
        let is_active = runs.is_active(&self.card.run);
        self.expire_in(if is_active { MAX_TIMEOUT } else { afterwards });
        self.lasts_with_run = is_active;
    }

    pub fn wait_for(&mut self, time: Duration) {
        let now = Timestamp::now();
        self.card.waits_until = now.checked_add(time).unwrap_or(now);
        self.wait_deadline = Deadline::after(time);
    }

    /// How long its calls may still wait, if any does.
    pub fn wait_left(&self) -> Option<Duration> {
        (!self.waiters.is_empty()).then(|| self.wait_deadline.time_left(self.card.waits_until))
    }

    /// Whether the commits or the content that it was shown for are no longer those that `question` concerns.
    pub fn is_outdated_by(&self, question: &Question) -> bool {
        let shown = &self.card.question.binding;
        let has_changed = (shown.is_some() && *shown != question.binding)
            || self
                .card
                .question
                .briefing
                .has_other_stakes(&question.briefing);
        has_changed && self.waiters.is_empty() && matches!(self.yes, None | Some(Answer::Once))
    }

    pub fn expire_in(&mut self, time: Duration) {
        self.lasts_with_run = false;
        let now = Timestamp::now();
        self.card.expires = now.checked_add(time).unwrap_or(now);
        self.deadline = Deadline::after(time);
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.time_left(self.card.expires)
    }

    /// Whether it is put to the same people as `question`, and in the same project.
    fn has_same_context(&self, uid: u32, question: &Question) -> bool {
        let asked = &self.card.question;
        self.card.uid == uid
            && asked.approvers == question.approvers
            && asked.approver_lists == question.approver_lists
            && (asked.project.is_none() || asked.project == question.project)
    }

    pub fn asks(&self, uid: u32, question: &Question) -> bool {
        self.card.question.key == question.key && self.has_same_context(uid, question)
    }

    /// Whether it has a yes, and a try has to get past `question` before it comes to this card's own.
    pub fn is_approved_follow_up(&self, uid: u32, question: &Question) -> bool {
        self.yes.is_some()
            && self.card.question.follows.as_ref() == Some(&question.key)
            && self.has_same_context(uid, question)
    }

    /// Whether a try of this run can take it. A card belongs to its run while that lasts, and then to the
    /// user's next try. A yes for the run ends with that run.
    pub fn is_open_to(&self, run: &str, runs: &Runs) -> bool {
        if self.receipt.is_some() || self.time_left().is_zero() {
            return false;
        }
        if self.card.run == run {
            return true;
        }
        self.waiters.is_empty()
            && !runs.is_active(&self.card.run)
            && matches!(self.yes, None | Some(Answer::Once))
    }

    /// The yes that this call should have had already. A gate repeats a call's id only if no answer has
    /// come, and its successor asks only if it has no note of a yes for the run.
    pub fn yes_missed_by(&self, waiter: &Waiter) -> Option<Answer> {
        let receipt = self.receipt.as_ref()?;
        let yes = self.yes?;
        let is_missed = if receipt.gate == waiter.asker.gate? {
            receipt.waiters.contains(&waiter.id)
        } else {
            yes != Answer::Once
        };
        is_missed.then_some(yes)
    }
}
