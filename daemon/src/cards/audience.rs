//! Who may answer a card, and whether any of them is at hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warden_protocol::{Card, Way};

use super::subscribers::Subscribers;
use crate::approvers::{Approvers, Rights};
use crate::caller::Caller;
use crate::config::Config;
use crate::devices::Devices;
use crate::runs::Runs;

/// How long approvers have to come back after a restart of the daemon.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);

pub struct Audience {
    pub subscribers: Subscribers,
    config: Arc<Config>,
    runs: Arc<Runs>,
    devices: Arc<Devices>,
    grace_end: Instant,
}

impl Audience {
    pub fn new(config: Arc<Config>, runs: Arc<Runs>, devices: Arc<Devices>) -> Self {
        Self {
            subscribers: Subscribers::default(),
            config,
            runs,
            devices,
            grace_end: Instant::now() + RECONNECT_GRACE,
        }
    }

    pub fn approvers(&self, card: &Card) -> Approvers {
        let settings = self.config.settings();
        match &card.question.approvers {
            Some(ways) => settings.approvers.narrowed(ways),
            None => settings.approvers.clone(),
        }
    }

    pub fn rights(&self, caller: &Caller, card: &Card) -> Rights {
        let is_terminal = self
            .runs
            .get(&card.run)
            .is_some_and(|run| run.is_terminal(caller.peer.pid));
        Rights::new(caller, card.uid, self.approvers(card), is_terminal)
    }

    /// Whether a call should wait. A paired device counts even while its app is closed.
    pub fn has_approver(&self, card: &Card) -> bool {
        let approvers = self.approvers(card);
        if approvers.allow(Way::Terminal)
            && self
                .runs
                .get(&card.run)
                .is_some_and(|run| run.has_terminal())
        {
            return true;
        }
        if approvers.allow(Way::Device) && self.devices.has_any_for(card.uid) {
            return true;
        }
        self.subscribers
            .any(|caller| approvers.include(caller, card.uid))
    }

    /// The time until which the approvers of the daemon before this one are waited for, unless it has passed.
    pub fn reconnect_deadline(&self) -> Option<Instant> {
        (Instant::now() < self.grace_end).then_some(self.grace_end)
    }
}
