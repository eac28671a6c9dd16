//! How the relay is doing, and how much of its allowance for the day is left.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::web::Relay;
use warden_protocol::{RelayStatus, text};

use crate::storage::durable;
use crate::util::Lock;

const SECONDS_IN_DAY: i64 = 24 * 60 * 60;
/// Of each five of a day's messages, so many may go to a status or a review.
const REPORTS_IN_FIVE: u32 = 3;
/// So many requests beyond that are still told why they get nothing.
const MAX_APOLOGIES: u32 = 10;
const MAX_ERROR: usize = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum Allowance {
    Ample,
    /// The rest is for cards, and for saying so.
    Low,
    CardsOnly,
}

#[derive(Clone, Default, PartialEq)]
enum Condition {
    #[default]
    Unknown,
    Working,
    Failing(String),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Count {
    /// The day since 1970 that `sent` is of. The server starts its count again at midnight UTC.
    day: i64,
    sent: u32,
}

struct State {
    condition: Condition,
    count: Count,
}

impl State {
    fn sent_today(&mut self) -> &mut u32 {
        let day = Timestamp::now().as_second() / SECONDS_IN_DAY;
        if self.count.day != day {
            self.count = Count { day, sent: 0 };
        }
        &mut self.count.sent
    }
}

pub struct RelayHealth {
    count_file: PathBuf,
    state: Lock<State>,
}

impl RelayHealth {
    pub fn open(count_file: PathBuf) -> Self {
        let state = State {
            condition: Condition::Unknown,
            count: durable::load(&count_file).unwrap_or_default(),
        };
        Self {
            count_file,
            state: Lock::new(state),
        }
    }

    /// Another helper is being started.
    pub fn reset(&self) {
        self.state.lock().condition = Condition::Unknown;
    }

    pub fn set_trouble(&self, trouble: Option<String>) {
        let failing = |error| Condition::Failing(text::shortened(text::visible(error), MAX_ERROR));
        self.state
            .update(|state| state.condition = trouble.map_or(Condition::Working, failing));
    }

    pub fn count_message(&self) {
        let mut state = self.state.lock();
        *state.sent_today() = state.sent_today().saturating_add(1);
        let count = state.count;
        drop(state);
        // Unsaved, the count is at worst too low after a restart.
        let _ = durable::save(&self.count_file, &count);
    }

    pub fn allowance(&self, relay: &Relay) -> Allowance {
        match self
            .state
            .lock()
            .sent_today()
            .checked_sub(relay.daily_messages / 5 * REPORTS_IN_FIVE)
        {
            None => Allowance::Ample,
            Some(beyond) if beyond < MAX_APOLOGIES.min(relay.daily_messages / 10) => Allowance::Low,
            Some(_) => Allowance::CardsOnly,
        }
    }

    pub fn wait_until_listening(&self, timeout: Duration) -> Result<()> {
        match &self
            .state
            .wait_at_most(timeout, |state| state.condition != Condition::Unknown)
            .condition
        {
            Condition::Working => Ok(()),
            Condition::Failing(error) => bail!(error.clone()),
            Condition::Unknown => bail!("it does not answer"),
        }
    }

    pub fn status(&self, relay: &Relay) -> RelayStatus {
        let is_low = self.allowance(relay) != Allowance::Ample;
        let mut state = self.state.lock();
        let error = match &state.condition {
            Condition::Failing(error) => Some(error.clone()),
            _ => is_low.then(|| "the rest of today's messages are kept for cards".into()),
        };
        RelayStatus {
            server: relay.server.clone(),
            messages_today: *state.sent_today(),
            daily_messages: relay.daily_messages,
            error,
        }
    }
}
