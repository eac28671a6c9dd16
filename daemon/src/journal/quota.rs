//! Each user's share of the journal, so that one cannot push the others' entries out of it.
//!
//! A share refills evenly over a day. Once it is spent, allowed programs go unrecorded and work goes
//! on. All else may overdraw it once more, and after that the user's runs start nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use warden_protocol::{Details, Event, EventName, Status};

const SECONDS_PER_DAY: f64 = 24.0 * 3600.0;
/// At this many times its share, a user's entries are refused.
const OVERDRAFT_FACTOR: f64 = 2.0;
/// What an entry's number and hashes add to its event, in bytes.
const CHAIN_OVERHEAD: usize = 170;
/// How often the journal repeats that entries are being left out.
const REMINDER_INTERVAL: Duration = Duration::from_secs(600);
pub const NOTICE: &str = "this user has spent their share of the journal ([limits] journal), so allowed programs go unrecorded";

#[derive(Clone, Copy)]
struct Usage {
    spent: f64,
    as_of: Instant,
    last_reminder: Option<Instant>,
}

/// A user's usage as it will stand once some entries have been written.
pub struct Charge(Option<(u32, Usage)>);

pub struct Quota {
    /// Bytes a day, or `None` for no limit.
    pub share: Option<u64>,
    usage: HashMap<u32, Usage>,
}

impl Quota {
    pub fn new(share: Option<u64>) -> Self {
        Self {
            share,
            usage: HashMap::new(),
        }
    }

    fn usage_of(&self, uid: u32, share: f64, now: Instant) -> Usage {
        let usage = self.usage.get(&uid).copied().unwrap_or(Usage {
            spent: 0.0,
            as_of: now,
            last_reminder: None,
        });
        let refill = share * now.duration_since(usage.as_of).as_secs_f64() / SECONDS_PER_DAY;
        Usage {
            spent: (usage.spent - refill).max(0.0),
            as_of: now,
            ..usage
        }
    }

    pub fn is_spent(&self, uid: u32, now: Instant) -> bool {
        self.share
            .is_some_and(|share| self.usage_of(uid, share as f64, now).spent >= share as f64)
    }

    pub fn apply(&mut self, charge: Charge) {
        self.usage.extend(charge.0);
    }

    /// Gives those of one user's events that are to be written, and what to charge if they are.
    pub fn admit(&self, events: Vec<Event>, now: Instant) -> Result<(Vec<Event>, Charge)> {
        let Some((share, uid)) = self.share.zip(events.first().and_then(|event| event.uid)) else {
            return Ok((events, Charge(None)));
        };
        let share = share as f64;
        let mut kept = Vec::with_capacity(events.len());
        let mut usage = self.usage_of(uid, share, now);
        // Each of these closes something that was charged when it opened.
        let closes = |event: &Event| {
            matches!(
                event.event,
                EventName::RunEnd | EventName::RunStop | EventName::Answer
            )
        };
        ensure!(
            usage.spent < OVERDRAFT_FACTOR * share || events.iter().all(closes),
            "you have used up your share of the journal ([limits] journal); it refills over a day"
        );
        for mut event in events {
            if event.status == Status::Allowed && usage.spent >= share {
                if usage
                    .last_reminder
                    .is_some_and(|last_reminder| now < last_reminder + REMINDER_INTERVAL)
                {
                    continue;
                }
                usage.last_reminder = Some(now);
                let details = Details {
                    reason: Some(NOTICE.into()),
                    ..Details::default()
                };
                event = Event {
                    event: EventName::JournalLimited,
                    status: Status::Failed,
                    details,
                    ..event
                };
            }
            usage.spent += (serde_json::to_vec(&event)?.len() + CHAIN_OVERHEAD) as f64;
            kept.push(event);
        }
        Ok((kept, Charge(Some((uid, usage)))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn charge(quota: &mut Quota, uid: u32, status: Status, now: Instant) -> Option<Vec<EventName>> {
        let event = Event::now(EventName::Exec, status, Details::default()).of_run("run", uid);
        let (events, charge) = quota.admit(vec![event], now).ok()?;
        quota.apply(charge);
        Some(events.iter().map(|event| event.event).collect())
    }

    #[test]
    fn a_spent_share_drops_then_refuses_and_refills_and_is_one_users_own() {
        let mut quota = Quota::new(Some(10_000));
        let now = Instant::now();
        let written: Vec<_> = (0..100)
            .flat_map(|_| charge(&mut quota, 1, Status::Allowed, now))
            .flatten()
            .collect();
        assert!((30..50).contains(&written.len()));
        assert_eq!(
            written
                .iter()
                .position(|name| *name == EventName::JournalLimited),
            Some(written.len() - 1)
        );
        assert!(
            (30..50).contains(
                &(0..100)
                    .flat_map(|_| charge(&mut quota, 1, Status::Denied, now))
                    .count()
            )
        );
        assert_eq!(charge(&mut quota, 1, Status::Allowed, now), None);
        assert_eq!(
            charge(&mut quota, 2, Status::Allowed, now),
            Some(vec![EventName::Exec])
        );
        let later = now + Duration::from_secs(36 * 3600);
        assert_eq!(
            charge(&mut quota, 1, Status::Allowed, later),
            Some(vec![EventName::Exec])
        );
    }
}
