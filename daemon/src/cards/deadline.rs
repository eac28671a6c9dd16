//! The end of a card by a clock that nobody can set.

use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A time since the machine's start, sleep included. After a restart of the machine it can only be too late.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Deadline(Option<Duration>);

fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime)
        .try_into()
        .unwrap_or_default()
}

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self(uptime().checked_add(time))
    }

    /// Until this, or until the wall clock shows `stated`, whichever comes first.
    pub fn time_left(&self, stated: Timestamp) -> Duration {
        let by_wall =
            Duration::try_from(stated.duration_since(Timestamp::now())).unwrap_or_default();
        self.0
            .map_or(by_wall, |end| end.saturating_sub(uptime()).min(by_wall))
    }
}
