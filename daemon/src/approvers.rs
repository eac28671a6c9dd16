//! Who may say yes to a card. The system policy names them, and a run's own policy can only leave some out.

use anyhow::{Result, anyhow, ensure};
use warden_policy::format::Approver;
use warden_protocol::{Answer, Way, text};
use warden_sys::creds;

use crate::caller::Caller;

pub const NO_RULE: &str =
    "no rule of yours could allow exactly this always; answer once or for the run";

/// One list of the policy's, with its names looked up.
#[derive(Clone, Default)]
pub struct Accounts {
    ways: Vec<Way>,
    users: Vec<u32>,
    groups: Vec<u32>,
    /// The users and groups as the policy has them.
    named: Vec<String>,
}

impl Accounts {
    pub fn every_way() -> Self {
        Self {
            ways: vec![Way::Terminal, Way::Owner, Way::Device],
            ..Self::default()
        }
    }

    pub fn resolve(list: &[Approver]) -> Result<Self> {
        let mut accounts = Self::default();
        for approver in list {
            match (approver, warden_host::accounts::id_of(approver)?) {
                (Approver::Way(way), _) => accounts.ways.push(*way),
                (Approver::User(_), id) => accounts.users.extend(id),
                (Approver::Group(_), id) => accounts.groups.extend(id),
            }
            if !matches!(approver, Approver::Way(_)) {
                accounts.named.push(approver.to_string());
            }
        }
        Ok(accounts)
    }

    /// Without the ways that a run's own policy leaves out.
    pub fn narrowed(mut self, ways: &[Way]) -> Self {
        self.ways.retain(|way| ways.contains(way));
        self
    }

    pub fn without_names(self) -> Self {
        Self {
            ways: self.ways,
            ..Self::default()
        }
    }

    /// Root counts, unless a device is named as the only way.
    fn include_root(&self) -> bool {
        !(self.named.is_empty()
            && !self.ways.is_empty()
            && self.ways.iter().all(|way| *way == Way::Device))
    }

    /// Whether it names the caller, or a group that the caller's process is in.
    pub fn name(&self, caller: &Caller) -> bool {
        let peer = &caller.peer;
        let is_member = |group: &u32| *group == peer.gid || peer.groups.contains(group);
        self.users.contains(&peer.uid) || self.groups.iter().any(is_member)
    }

    /// The same for an account with no process, by the groups that it is in now.
    fn name_account(&self, uid: u32) -> bool {
        self.users.contains(&uid)
            || (!self.groups.is_empty()
                && creds::groups_of(uid)
                    .iter()
                    .any(|group| self.groups.contains(group)))
    }

    fn describe(&self) -> String {
        let mut names: Vec<String> = self.ways.iter().map(text::name_of).collect();
        names.extend(self.named.iter().cloned());
        if self.include_root() {
            names.push("root".into());
        }
        names.join(", ")
    }
}

/// Those who are on each of some lists.
#[derive(Clone)]
pub struct Approvers(pub Vec<Accounts>);

impl Approvers {
    pub fn allow(&self, way: Way) -> bool {
        self.0.iter().all(|list| list.ways.contains(&way))
    }

    /// Whether `caller` may approve the cards of `owner` from somewhere other than the run's terminal.
    pub fn include(&self, caller: &Caller, owner: u32) -> bool {
        self.0.iter().all(|list| {
            (caller.is_root() && list.include_root())
                || (caller.peer.uid == owner && list.ways.contains(&Way::Owner))
                || list.name(caller)
        })
    }

    /// The one of a device's `users` in whose name it may approve the cards of `owner`.
    pub fn among(&self, users: &[u32], owner: u32) -> Option<u32> {
        let counts = |uid: &u32| {
            self.0.iter().all(|list| {
                (*uid == owner && list.ways.contains(&Way::Device)) || list.name_account(*uid)
            })
        };
        users
            .iter()
            .copied()
            .filter(counts)
            .max_by_key(|uid| *uid == owner)
    }

    /// Their names, where the owner has no way to say yes.
    pub fn others_than_owner(&self) -> Option<String> {
        let has_way = [Way::Terminal, Way::Owner, Way::Device]
            .into_iter()
            .any(|way| self.allow(way));
        (!has_way).then(|| self.names())
    }

    pub fn names(&self) -> String {
        let lists: Vec<_> = self.0.iter().map(Accounts::describe).collect();
        lists.join("; who must also be among: ")
    }
}

/// What one caller may do with one card.
pub struct Rights {
    approvers: Approvers,
    is_owner: bool,
    /// Whether the caller is the launcher that shows the card on its run's terminal.
    pub is_terminal: bool,
    pub may_approve: bool,
    /// An auditor sees every card, and answers none.
    pub is_auditor: bool,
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
            is_auditor: false,
        }
    }

    pub fn may_see(&self) -> bool {
        self.is_owner || self.may_approve || self.is_auditor
    }

    /// Its owner and its approvers may deny a card. Only its owner may have a rule written to the owner's policy.
    pub fn ensure_may_answer(&self, id: &str, answer: Answer) -> Result<()> {
        if !self.may_see() {
            return Err(no_such_card(id));
        }
        ensure!(
            self.is_owner || self.may_approve,
            "an auditor can read cards, and not answer them"
        );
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
