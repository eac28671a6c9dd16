//! The one store of a run's grants. It logs each change, so that a gate's successor can replay them.

use crate::git::push::PushPermit;
use std::collections::BTreeMap;
use std::time::Duration;

use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_protocol::{Decision, Layer};

use super::grant::{
    FileScope, Grant, Holder, ProcessId, Reason, Scope, is_as_announced, is_expansion_of,
    is_on_the_way_to,
};
use crate::hosts::Endpoint;
use crate::operations::{Basis, Extent, FileObjection};
use crate::{Access, Category, Facts, Subject, Verdict, Word, paths};

/// How long a yes to a hook waits to be used. The harness may have a prompt of its own to show first.
pub(super) const HOOK_LIFETIME: Duration = Duration::from_secs(600);
/// A tool opens one file several times to edit it. From the first time on, a yes to a hook lasts this long.
pub(super) const EDITING_TIME: Duration = Duration::from_secs(5);
const MAX_ANNOUNCED: usize = 1024;
/// The most temporary files and folders that one yes to a file covers.
const MAX_MADE: usize = 64;
/// The wildcards with which `find` and its like name what they delete.
const WILDCARDS: &[u8] = b"*?[\0";

pub trait Clock: Send {
    /// The time since a moment that is the same for every gate of a run. It is never set back.
    fn now(&self) -> Duration;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GrantChange {
    /// The grant with this number is new, or has changed.
    Set(u64, Box<Grant>),
    Spent(u64),
}

pub trait GrantLog: Send {
    fn append(&self, change: &GrantChange);
}

/// Whether a process is the one that asks, or is above it in the run.
pub type Lineage<'a> = &'a dyn Fn(ProcessId) -> bool;

pub struct Grants {
    grants: BTreeMap<u64, Grant>,
    next_number: u64,
    clock: Box<dyn Clock>,
    log: Box<dyn GrantLog>,
}

fn is_held(grant: &Grant, lineage: Lineage<'_>) -> bool {
    match grant.holder {
        Holder::Run => true,
        Holder::Tree(process) => lineage(process),
    }
}

impl Grants {
    /// `earlier` is what the run's earlier gates have logged.
    pub fn new(
        clock: Box<dyn Clock>,
        log: Box<dyn GrantLog>,
        earlier: impl IntoIterator<Item = GrantChange>,
    ) -> Self {
        let mut store = Self {
            grants: BTreeMap::new(),
            next_number: 0,
            clock,
            log,
        };
        for change in earlier {
            store.apply(change);
        }
        store
    }

    fn apply(&mut self, change: GrantChange) {
        match change {
            GrantChange::Set(number, grant) => {
                self.next_number = self.next_number.max(number.saturating_add(1));
                self.grants.insert(number, *grant);
            }
            GrantChange::Spent(number) => {
                self.grants.remove(&number);
            }
        }
    }

    fn change(&mut self, change: GrantChange) {
        self.log.append(&change);
        self.apply(change);
    }

    fn unexpired(&self) -> impl Iterator<Item = (u64, &Grant)> {
        let now = self.clock.now();
        let is_current =
            move |(_, grant): &(&u64, &Grant)| grant.expiry.is_none_or(|expiry| now < expiry);
        self.grants
            .iter()
            .rev()
            .filter(is_current)
            .map(|(number, grant)| (*number, grant))
    }

    /// The grants that are announcements, each with its number and what it announces.
    fn announcements(&self) -> impl Iterator<Item = (u64, &Grant, &Verdict)> {
        self.unexpired()
            .filter_map(|(number, grant)| match &grant.scope {
                Scope::Announced { verdict, .. } => Some((number, grant, verdict)),
                _ => None,
            })
    }

    pub fn add(&mut self, grant: Grant) {
        self.change(GrantChange::Set(self.next_number, grant.into()));
    }

    /// Frees the grants that can never apply again.
    pub fn prune(&mut self, is_alive: impl Fn(ProcessId) -> bool) {
        let now = self.clock.now();
        self.grants.retain(|_, grant| {
            grant.expiry.is_none_or(|expiry| now < expiry) && is_held(grant, &is_alive)
        });
    }

    /// Whether this question has been answered for the whole run.
    pub fn answers(&self, key: &str) -> bool {
        self.unexpired()
            .any(|(_, grant)| matches!(&grant.scope, Scope::Question(known) if known == key))
    }

    /// Whether a yes to a command, a socket or a trace answers this objection too.
    pub fn covers(&self, objection: &Verdict, lineage: Lineage<'_>) -> bool {
        self.unexpired().any(|(_, grant)| {
            matches!(&grant.scope, Scope::Verdict(approved) if approved.covers(objection))
                && is_held(grant, lineage)
        })
    }

    /// Whether the operation may go ahead. That may begin to use up an announcement.
    pub fn covers_file(
        &mut self,
        objection: &FileObjection,
        lineage: Lineage<'_>,
        facts: &dyn Facts,
    ) -> bool {
        if objection.verdict.decision != Decision::Ask {
            return false;
        }
        let is_granted = self.unexpired().any(|(_, grant)| {
            matches!(&grant.scope, Scope::Files(files) if files.covers(objection))
                && is_held(grant, lineage)
        });
        is_granted || self.use_announced_file(objection, facts)
    }

    /// A yes to a command that deletes is a yes to its deleting those paths.
    pub fn allow_deleting(&mut self, process: ProcessId, deleted: &[BString], facts: &dyn Facts) {
        let is_fixed = |place: &&[u8]| {
            facts.kind(place).is_some() || !place.iter().any(|byte| WILDCARDS.contains(byte))
        };
        for path in deleted {
            let top = paths::ancestors(path).find(is_fixed).unwrap_or(path);
            for category in [Category::Ungranted, Category::Protected] {
                let files = FileScope {
                    path: top.into(),
                    extent: Extent::Tree,
                    access: Access::Write,
                    basis: Basis::Category(category),
                    only_removes: true,
                };
                self.add(Grant::new(
                    Scope::Files(files),
                    Holder::Tree(process),
                    Reason::Command,
                ));
            }
        }
    }

    /// Whether a yes answers this verdict about the host `to`.
    pub fn covers_host(&self, to: &Endpoint, verdict: &Verdict, lineage: Lineage<'_>) -> bool {
        verdict.decision == Decision::Ask
            && self
                .unexpired()
                .any(|(_, grant)| grant.covers_host(to, verdict) && is_held(grant, lineage))
    }

    /// The newest permit for a push that this process holds.
    pub fn push_permit(&self, lineage: Lineage<'_>) -> Option<PushPermit> {
        self.unexpired().find_map(|(_, grant)| match &grant.scope {
            Scope::Push(permit) if is_held(grant, lineage) => Some(permit.clone()),
            _ => None,
        })
    }

    pub fn covers_secret(&self, placeholder: &[u8], to: &Endpoint) -> bool {
        self.unexpired().any(|(_, grant)| matches!(&grant.scope, Scope::Secret(known, host) if known == placeholder && host == to))
    }

    /// Whether this process has a yes to a command of this kind.
    pub fn has_approved(&self, category: &Category, lineage: Lineage<'_>) -> bool {
        self.unexpired().any(|(_, grant)| {
            matches!(&grant.scope, Scope::Verdict(approved) if approved.category == *category)
                && is_held(grant, lineage)
        })
    }

    /// Whether one process holds a grant that the other does not.
    pub fn has_more(&self, one: Lineage<'_>, other: Lineage<'_>) -> bool {
        self.unexpired()
            .any(|(_, grant)| is_held(grant, one) && !is_held(grant, other))
    }

    /// A yes to a command such as `git push` goes to the first host that it reaches for. Returns whether this is it.
    pub fn claim_first_host(&mut self, to: &Endpoint, lineage: Lineage<'_>) -> bool {
        let covers_first_host = |grant: &&Grant| matches!(&grant.scope, Scope::Verdict(approved) if approved.covers.names(&Category::FirstHost));
        // The oldest yes counts, so a command cannot get a second host by starting a helper.
        let oldest = self
            .grants
            .values()
            .filter(covers_first_host)
            .find(|grant| is_held(grant, lineage));
        let Some(holder) = oldest.map(|grant| grant.holder) else {
            return false;
        };
        let is_claimed = self.grants.values().any(|grant| {
            matches!(grant.scope, Scope::Host(_))
                && grant.reason == Reason::Command
                && grant.holder == holder
        });
        if is_claimed {
            return false;
        }
        self.add(Grant::new(Scope::Host(to.clone()), holder, Reason::Command));
        true
    }

    /// The owner has said yes to a hook's card, so doing these things once does not ask again.
    pub fn announce(&mut self, objections: &[Verdict]) {
        let expiry = self.clock.now() + HOOK_LIFETIME;
        self.add_announcements(objections, Reason::Hook, Some(expiry));
    }

    /// The owner has seen what the built-in rules say of a contract. Rules that people wrote still ask.
    pub fn announce_contract(&mut self, mut verdicts: Vec<Verdict>) {
        verdicts.retain(|verdict| {
            verdict.decision == Decision::Ask
                && matches!(verdict.layer(), None | Some(Layer::Builtin))
        });
        self.add_announcements(&verdicts, Reason::Contract, None);
    }

    fn add_announcements(
        &mut self,
        verdicts: &[Verdict],
        reason: Reason,
        expiry: Option<Duration>,
    ) {
        let outdated = self
            .announcements()
            .filter(|(.., verdict)| verdicts.contains(verdict));
        for number in Vec::from_iter(outdated.map(|(number, ..)| number)) {
            self.change(GrantChange::Spent(number));
        }
        let room = MAX_ANNOUNCED.saturating_sub(self.announcements().count());
        for verdict in verdicts.iter().take(room) {
            let scope = Scope::Announced {
                verdict: verdict.clone(),
                made: Vec::new(),
            };
            let grant = Grant {
                scope,
                holder: Holder::Run,
                reason,
                expiry,
            };
            self.change(GrantChange::Set(self.next_number, grant.into()));
        }
    }

    /// Whether each is announced and still unused, as when a harness runs its hook twice.
    pub fn has_announced(&self, objections: &[Verdict]) -> bool {
        let soon = self.clock.now() + EDITING_TIME;
        objections.iter().all(|objection| {
            self.announcements().any(|(_, grant, verdict)| {
                verdict == objection && grant.expiry.is_none_or(|expiry| soon < expiry)
            })
        })
    }

    /// Uses up the announcements of these objections, if each has one.
    pub fn spend_announced(&mut self, objections: &[Verdict]) -> bool {
        let mut numbers = Vec::new();
        for objection in objections {
            let found = self
                .announcements()
                .filter(|(.., verdict)| is_as_announced(verdict, objection))
                .last();
            let Some((number, ..)) = found else {
                return false;
            };
            numbers.push(number);
        }
        for number in numbers {
            self.change(GrantChange::Spent(number));
        }
        true
    }

    fn use_announced_file(&mut self, objection: &FileObjection, facts: &dyn Facts) -> bool {
        let found = self
            .announcements()
            .find_map(|(number, grant, _)| Some((number, after_use(grant, objection, facts)?)));
        let Some((number, mut used)) = found else {
            return false;
        };
        let end_of_edit = self.clock.now() + EDITING_TIME;
        used.expiry = Some(
            used.expiry
                .map_or(end_of_edit, |expiry| expiry.min(end_of_edit)),
        );
        if self.grants.get(&number) != Some(&used) {
            self.change(GrantChange::Set(number, used.into()));
        }
        true
    }
}

/// The announcement as it is after this operation, if it covers that.
fn after_use(grant: &Grant, objection: &FileObjection, facts: &dyn Facts) -> Option<Grant> {
    let Scope::Announced {
        verdict: announced,
        made,
    } = &grant.scope
    else {
        return None;
    };
    let actual = &objection.verdict;
    if is_as_announced(announced, actual) || is_expansion_of(announced, actual, facts) {
        return Some(grant.clone());
    }
    let Subject::File {
        path: Word::Exact(path),
        ..
    } = &actual.subject
    else {
        return None;
    };
    if announced.category != actual.category {
        return None;
    }
    if made.contains(path) {
        return Some(grant.clone());
    }
    // Whatever was there before is not on the way to anything.
    if !is_on_the_way_to(announced, path, objection.op)
        || facts.kind(path).is_some()
        || made.len() >= MAX_MADE
    {
        return None;
    }
    let made = made.iter().chain([path]).cloned().collect();
    Some(Grant {
        scope: Scope::Announced {
            verdict: announced.clone(),
            made,
        },
        ..grant.clone()
    })
}
