//! Who may answer a card, and whether any of them is at hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warden_protocol::{ApproverList, Card, Mode, Way};

use super::subscribers::Subscribers;
use crate::approvers::{Accounts, Approvers, Rights};
use crate::caller::Caller;
use crate::config::Config;
use crate::devices::Devices;
use crate::runs::Runs;

/// How long approvers have to come back after a restart of the daemon.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);

pub struct Audience {
    pub subscribers: Subscribers,
    mode: Mode,
    config: Arc<Config>,
    runs: Arc<Runs>,
    devices: Arc<Devices>,
    grace_end: Instant,
}

impl Audience {
    pub fn new(mode: Mode, config: Arc<Config>, runs: Arc<Runs>, devices: Arc<Devices>) -> Self {
        Self {
            mode,
            subscribers: Subscribers::default(),
            config,
            runs,
            devices,
            grace_end: Instant::now() + RECONNECT_GRACE,
        }
    }

    /// Who must approve a card, where its owner has no way to.
    pub fn reviewers(&self, card: &Card) -> Option<String> {
        let names = self.approvers(card).others_than_owner()?;
        Some(match self.mode {
            Mode::System => names,
            Mode::User => format!(
                "{names} (but no other account sees a card until the system service is installed)"
            ),
        })
    }

    pub fn approvers(&self, card: &Card) -> Approvers {
        let settings = self.config.settings();
        let (lists, ways) = (
            &card.question.approver_lists,
            card.question.approvers.as_deref(),
        );
        let resolve = |list: &ApproverList| match (list, ways) {
            (ApproverList::General, None) => settings.approvers.clone(),
            (ApproverList::General, Some(ways)) => {
                settings.approvers.clone().narrowed(ways).without_names()
            }
            // A list that the policy no longer has leaves only root.
            (ApproverList::OfRule(_), _) => {
                let own = settings
                    .rule_approvers
                    .get(list)
                    .cloned()
                    .unwrap_or_default();
                ways.into_iter().fold(own, Accounts::narrowed)
            }
        };
        let general = lists.is_empty().then_some(&ApproverList::General);
        Approvers(lists.iter().chain(general).map(resolve).collect())
    }

    /// Whether a device of these users is shown the card: as its owner's, or as a reviewer's.
    pub fn reaches(&self, users: &[u32], card: &Card) -> bool {
        users.contains(&card.uid) || self.approvers(card).among(users, card.uid).is_some()
    }

    pub fn rights(&self, caller: &Caller, card: &Card) -> Rights {
        let is_terminal = self
            .runs
            .get(&card.run)
            .is_some_and(|run| run.is_terminal(caller.peer.pid));
        let mut rights = Rights::new(caller, card.uid, self.approvers(card), is_terminal);
        rights.is_auditor = self.config.settings().is_auditor(caller);
        rights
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
        if self
            .devices
            .active()
            .iter()
            .any(|device| approvers.among(&device.uids, card.uid).is_some())
        {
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
