//! The syncs that have yet to be answered.

use std::time::{Duration, Instant};

use warden_protocol::Link;

use super::replies::Addressee;

/// How long a sync waits for news. Proxies give up on a request after about a minute.
const NEWS_TIMEOUT: Duration = Duration::from_secs(20);
/// Through the relay it waits only for the runs' gates, and for no longer than this.
const GATES_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_PER_DEVICE: usize = 8;

pub struct Poll {
    pub to: Addressee,
    pub key: String,
    pub seen: Option<String>,
    pub head: Option<Link>,
    due: Instant,
}

impl Poll {
    pub fn new(to: Addressee, key: String, seen: Option<String>, head: Option<Link>) -> Self {
        let due = Instant::now()
            + if to.route.is_relay() {
                GATES_TIMEOUT
            } else {
                NEWS_TIMEOUT
            };
        Self {
            to,
            key,
            seen,
            head,
            due,
        }
    }

    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }
}

#[derive(Default)]
pub struct Polls(Vec<Poll>);

impl Polls {
    pub fn add(&mut self, new: Poll) {
        let newest_first = self.0.iter_mut().rev().filter(|poll| poll.key == new.key);
        for surplus in newest_first.skip(MAX_PER_DEVICE - 1) {
            surplus.due = Instant::now();
        }
        self.0.push(new);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0.iter().map(|poll| poll.due).min()
    }

    pub fn take(&mut self) -> Vec<Poll> {
        std::mem::take(&mut self.0)
    }
}
