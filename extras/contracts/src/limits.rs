//! When and how often an approval may be used, and by one run at a time.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::civil::Time;
use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use warden_protocol::{Status, text};

use crate::{Site, Stop, json};

const COUNTER_VERSION: u32 = 1;
const MINUTE_SECONDS: i64 = 60;

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    pub valid_until: Option<String>,
    /// `HH:MM-HH:MM` in local time, both ends included. It may cross midnight.
    pub allowed_window: Option<String>,
    pub max_runs: Option<u64>,
    pub max_executions_per_minute: Option<usize>,
}

#[derive(Default, Serialize, Deserialize)]
struct Counter {
    version: u32,
    runs: u64,
    /// The starts of the last minute.
    recent: Vec<Timestamp>,
}

fn violated(error: anyhow::Error) -> Stop {
    Stop::new(Status::TimePolicyViolated, format!("{error:#}"))
}

fn is_in_window(window: &str, now: Time) -> Option<bool> {
    let (start, end) = window.split_once('-')?;
    let minute = |time: Time| (time.hour(), time.minute());
    let [start, end] =
        [start, end].map(|time| Time::strptime("%H:%M", time.trim()).ok().map(minute));
    let start = start?;
    let end = end?;
    let now = minute(now);
    Some(if start <= end {
        (start..=end).contains(&now)
    } else {
        now >= start || now <= end
    })
}

impl Limits {
    pub fn check_time(&self, now: Timestamp) -> Result<(), Stop> {
        let check = || {
            if let Some(written) = &self.valid_until {
                let end = text::parse_time(written).with_context(|| {
                    format!(
                        "validUntil: `{}` is no time such as 2027-03-01T14:00Z",
                        text::visible(written)
                    )
                })?;
                ensure!(
                    now <= end,
                    "time_window_expired: the approval was valid until {end}"
                );
            }
            if let Some(window) = self.allowed_window.as_ref().map(text::visible) {
                let is_open =
                    is_in_window(&window, now.to_zoned_datetime(TimeZone::system()).time());
                let is_open = is_open.with_context(|| {
                    format!("allowedWindow: `{window}` is not of the form HH:MM-HH:MM")
                })?;
                ensure!(
                    is_open,
                    "outside_allowed_window: it may run only at {window}"
                );
            }
            Ok(())
        };
        check().map_err(violated)
    }

    /// Counts one run against the approval with this id. The caller holds the [`lock`].
    pub fn count(&self, approval: &str, now: Timestamp, site: &Site) -> Result<(), Stop> {
        if self.max_runs.is_none() && self.max_executions_per_minute.is_none() {
            return Ok(());
        }
        let file = site.own(&format!("counters/{approval}-runs.json"));
        self.count_in(&file, now).map_err(violated)
    }

    fn count_in(&self, file: &Path, now: Timestamp) -> Result<()> {
        let mut counter = Counter::default();
        if file.exists() {
            counter = json::typed(&json::read(file)?)
                .with_context(|| format!("the counter {} is corrupt", text::path(file)))?;
        }
        counter
            .recent
            .retain(|start| now.duration_since(*start).as_secs() < MINUTE_SECONDS);
        if let Some(most) = self.max_runs {
            ensure!(
                counter.runs < most,
                "max_runs_exhausted: the approval was for {}",
                text::counted(most as usize, "run")
            );
        }
        if let Some(most) = self.max_executions_per_minute {
            ensure!(
                counter.recent.len() < most,
                "rate_limit_exceeded: it may start {} a minute",
                text::counted(most, "time")
            );
            counter.recent.push(now);
        }
        counter.version = COUNTER_VERSION;
        counter.runs = counter.runs.saturating_add(1);
        json::write(file, &serde_json::to_value(counter)?)
    }
}

/// Held until it is dropped or its process dies, so it is never stale, and never runs out.
pub fn lock(hash: &str, site: &Site) -> Result<File, Stop> {
    let folder = site.own("locks");
    let name = format!("{hash}.lock");
    let open = || {
        fs::create_dir_all(&folder).and_then(|()| {
            File::options()
                .append(true)
                .create(true)
                .open(folder.join(name))
        })
    };
    let file = open().with_context(|| format!("cannot make a lock in {}", text::path(&folder)))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Stop::new(
            Status::ConcurrentBlocked,
            "another run of it is going on",
        )),
        locked => Ok(locked.map(|()| file).context("cannot take the lock")?),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_window_includes_its_ends_and_may_cross_midnight() {
        let at = |window, hour, minute| {
            super::is_in_window(window, jiff::civil::time(hour, minute, 30, 0))
        };
        assert_eq!(
            [at("09:00-17:00", 17, 0), at("09:00-17:00", 17, 1)],
            [Some(true), Some(false)]
        );
        assert_eq!(
            [at("22:00-06:00", 1, 0), at("22:00-06:00", 12, 0)],
            [Some(true), Some(false)]
        );
        assert_eq!([at("25:00-06:00", 1, 0), at("always", 1, 0)], [None, None]);
    }
}
