//! Who may say yes to a card. The system policy names them, and a run's own policy can only leave some out.

use anyhow::{Context, Result, anyhow, ensure};
use warden_policy::format::Approver;
use warden_protocol::{Answer, Way, text};
use warden_sys::creds;

use crate::caller::Caller;

pub const NO_RULE: &str =
    "no rule of yours could allow exactly this always; answer once or for the run";

#[derive(Clone)]
pub struct Approvers {
    ways: Vec<Way>,
    users: Vec<u32>,
    groups: Vec<u32>,
    /// The users and groups as the policy has them.
    named: Vec<String>,
}

impl Default for Approvers {
    fn default() -> Self {
        Self::by_ways(vec![Way::Terminal, Way::Owner, Way::Device])
    }
}

impl Approvers {
    fn by_ways(ways: Vec<Way>) -> Self {
        Self {
            ways,
            users: Vec::new(),
            groups: Vec::new(),
            named: Vec::new(),
        }
    }

    pub fn resolve(list: &[Approver]) -> Result<Self> {
        let mut approvers = Self::by_ways(Vec::new());
        for approver in list {
            let unknown = || format!("this machine knows no {approver}");
            match approver {
                Approver::Way(way) => approvers.ways.push(*way),
                Approver::User(name) => {
                    approvers
                        .users
                        .push(creds::user_named(name).with_context(unknown)?);
                    approvers.named.push(approver.to_string());
                }
                Approver::Group(name) => {
                    approvers
                        .groups
                        .push(creds::group_named(name).with_context(unknown)?);
                    approvers.named.push(approver.to_string());
                }
            }
        }
        Ok(approvers)
    }

    /// Those that are left if a run's own policy allows only `ways`.
    pub fn narrowed(&self, ways: &[Way]) -> Self {
        let mut common = self.ways.clone();
        common.retain(|way| ways.contains(way));
        Self::by_ways(common)
    }

    pub fn allow(&self, way: Way) -> bool {
        self.ways.contains(&way)
    }

    /// Root counts, unless a device is named as the only way.
    fn include_root(&self) -> bool {
        let is_device_only = self.allow(Way::Device)
            && self.named.is_empty()
            && self.ways.iter().all(|way| *way == Way::Device);
        !is_device_only
    }

    /// Whether `caller` may approve the cards of `owner` from somewhere other than the run's terminal.
    pub fn include(&self, caller: &Caller, owner: u32) -> bool {
        let peer = &caller.peer;
        let is_member = |group: &u32| *group == peer.gid || peer.groups.contains(group);
        (caller.is_root() && self.include_root())
            || (peer.uid == owner && self.allow(Way::Owner))
            || self.users.contains(&peer.uid)
            || self.groups.iter().any(is_member)
    }

    pub fn names(&self) -> String {
        let mut names: Vec<String> = self.ways.iter().map(text::name_of).collect();
        names.extend(self.named.iter().cloned());
        if self.include_root() {
            names.push("root".into());
        }
        names.join(", ")
    }
}

/// What one caller may do with one card.
pub struct Rights {
    approvers: Approvers,
    is_owner: bool,
    /// Whether the caller is the launcher that shows the card on its run's terminal.
    pub is_terminal: bool,
    pub may_approve: bool,
}

/// The same words for a card that does not exist and for one that the caller may not see.
pub fn no_such_card(id: &str) -> anyhow::Error {
    anyhow!(
        "no card {} is waiting; `warden approve list` shows those that are",
        text::visible(id)
    )
}

impl Rights {
    pub fn new(caller: &Caller, owner: u32, approvers: Approvers, is_terminal: bool) -> Self {
        let may_approve = if is_terminal {
            approvers.allow(Way::Terminal)
        } else {
            approvers.include(caller, owner)
        };
        Self {
            approvers,
            is_owner: caller.owns(owner),
            is_terminal,
            may_approve,
        }
    }

    pub fn may_see(&self) -> bool {
        self.is_owner || self.may_approve
    }

    /// Whoever sees a card may deny it. Only its owner may have a rule written to the owner's policy.
    pub fn ensure_may_answer(&self, id: &str, answer: Answer) -> Result<()> {
        if !self.may_see() {
            return Err(no_such_card(id));
        }
        if answer == Answer::Deny {
            return Ok(());
        }
        ensure!(
            self.may_approve,
            "you may not approve this card; the policy leaves that to: {}",
            self.approvers.names()
        );
        ensure!(self.is_owner || !answer.writes_rule(), NO_RULE);
        Ok(())
    }
}
