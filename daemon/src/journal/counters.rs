//! What has happened since the daemon started, for the metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use warden_protocol::{Card, Event, EventName, Status, text};

/// The most values of one label. Further ones count under [`OTHERS`].
const MAX_LABELS: usize = 100;
const MAX_LABEL: usize = 200;
const OTHERS: &str = "(others)";
/// In seconds.
pub const WAIT_BUCKETS: [f64; 9] = [
    5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 43_200.0, 86_400.0,
];

/// Counts by the value of one label.
#[derive(Clone, Default)]
pub struct ByLabel(pub BTreeMap<String, u64>);

impl ByLabel {
    pub fn add(&mut self, label: &str) {
        let mut label = text::shortened(text::visible(label), MAX_LABEL);
        if self.0.len() >= MAX_LABELS && !self.0.contains_key(&label) {
            label = OTHERS.into();
        }
        *self.0.entry(label).or_default() += 1;
    }
}

/// An event that has a counter.
pub enum Counted {
    Run { user: String },
    Card { user: String },
    Answer(Status),
    Refusal { user: String, rule: String },
}

impl Counted {
    pub fn of(event: &Event) -> Option<Self> {
        let user = || event.user.clone().unwrap_or_default();
        match event.event {
            EventName::RunStart => Some(Self::Run { user: user() }),
            EventName::Card => Some(Self::Card { user: user() }),
            EventName::Answer => Some(Self::Answer(event.status)),
            _ => event.is_refusal().then(|| Self::Refusal {
                user: user(),
                rule: event.details.rule.clone().unwrap_or_default(),
            }),
        }
    }
}

#[derive(Clone, Default)]
pub struct Counters {
    pub runs: ByLabel,
    pub cards: ByLabel,
    pub answers: ByLabel,
    pub refusals_by_user: ByLabel,
    pub refusals_by_rule: ByLabel,
    /// How many cards were answered within each of [`WAIT_BUCKETS`], how many in all, and after how many seconds together.
    pub answered_within: [u64; WAIT_BUCKETS.len()],
    pub answered: u64,
    pub seconds_waited: f64,
}

/// In seconds.
pub fn age_of(card: &Card) -> f64 {
    Timestamp::now()
        .duration_since(card.created)
        .as_secs_f64()
        .max(0.0)
}

impl Counters {
    pub fn add(&mut self, events: Vec<Counted>) {
        for event in events {
            match event {
                Counted::Run { user } => self.runs.add(&user),
                Counted::Card { user } => self.cards.add(&user),
                Counted::Answer(status) => self.answers.add(&text::name_of(&status)),
                Counted::Refusal { user, rule } => {
                    self.refusals_by_user.add(&user);
                    self.refusals_by_rule.add(&rule);
                }
            }
        }
    }

    /// The card has just been answered.
    pub fn note_wait(&mut self, card: &Card) {
        let seconds = age_of(card);
        for (count, limit) in self.answered_within.iter_mut().zip(WAIT_BUCKETS) {
            *count += u64::from(seconds <= limit);
        }
        self.answered += 1;
        self.seconds_waited += seconds;
    }
}
