//! Who may say yes to a card. The system policy names them, and a run's own policy can only leave some out.

use anyhow::{Context, Result};
use warden_policy::format::Approver;
use warden_protocol::{Card, Way, text};
use warden_sys::creds;

use crate::caller::Caller;
use crate::state::State;

#[derive(Clone)]
pub struct Approvers {
    ways: Vec<Way>,
    users: Vec<u32>,
    groups: Vec<u32>,
    /// The users and groups as the policy has them.
    others: Vec<String>,
}

impl Default for Approvers {
    fn default() -> Self {
        let ways = vec![Way::Terminal, Way::Owner, Way::Device];
        Self {
            ways,
            users: Vec::new(),
            groups: Vec::new(),
            others: Vec::new(),
        }
    }
}

impl Approvers {
    pub fn resolve(list: &[Approver]) -> Result<Self> {
        let mut approvers = Self {
            ways: Vec::new(),
            ..Self::default()
        };
        for approver in list {
            let unknown = || format!("this machine knows no {approver}");
            match approver {
                Approver::Way(way) => {
                    approvers.ways.push(*way);
                    continue;
                }
                Approver::User(name) => approvers
                    .users
                    .push(creds::user_named(name).with_context(unknown)?),
                Approver::Group(name) => approvers
                    .groups
                    .push(creds::group_named(name).with_context(unknown)?),
            }
            approvers.others.push(approver.to_string());
        }
        Ok(approvers)
    }

    fn narrowed(&self, ways: Option<&Vec<Way>>) -> Self {
        let Some(ways) = ways else {
            return self.clone();
        };
        Self {
            ways: self
                .ways
                .iter()
                .copied()
                .filter(|way| ways.contains(way))
                .collect(),
            ..Self::default()
        }
    }

    pub fn allow(&self, way: Way) -> bool {
        self.ways.contains(&way)
    }

    /// Root counts, unless a device is named as the only way.
    fn include_root(&self) -> bool {
        !(self.allow(Way::Device)
            && self.others.is_empty()
            && self.ways.iter().all(|way| *way == Way::Device))
    }

    /// Whether `caller` may approve the cards of `uid` from somewhere other than the run's terminal.
    fn include(&self, caller: &Caller, uid: u32) -> bool {
        let peer = &caller.peer;
        (peer.uid == 0 && self.include_root())
            || (peer.uid == uid && self.allow(Way::Owner))
            || self.users.contains(&peer.uid)
            || self
                .groups
                .iter()
                .any(|group| *group == peer.gid || peer.groups.contains(group))
    }

    pub fn names(&self) -> String {
        let ways = self.ways.iter().map(text::name_of);
        let root = self.include_root().then(|| "root".into());
        ways.chain(self.others.clone())
            .chain(root)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl State {
    pub fn approvers_of(&self, card: &Card) -> Approvers {
        self.rules
            .approvers
            .narrowed(card.question.approvers.as_ref())
    }

    pub fn is_terminal_of(&self, caller: &Caller, card: &Card) -> bool {
        self.runs
            .get(&card.run)
            .is_some_and(|live| live.record.run.launch.terminal && live.is_launched_by(caller))
    }

    pub fn may_approve(&self, caller: &Caller, card: &Card) -> bool {
        match self.is_terminal_of(caller, card) {
            true => self.approvers_of(card).allow(Way::Terminal),
            false => self.approvers_of(card).include(caller, card.uid),
        }
    }

    /// Whether a call should wait. A paired device counts even while its app is closed.
    pub fn has_approver(&self, card: &Card) -> bool {
        let approvers = self.approvers_of(card);
        (approvers.allow(Way::Terminal)
            && self
                .runs
                .get(&card.run)
                .is_some_and(|live| live.has_terminal()))
            || (approvers.allow(Way::Device) && self.phone.devices.of(card.uid).next().is_some())
            || self
                .cards
                .watchers
                .general()
                .any(|caller| approvers.include(caller, card.uid))
    }
}
