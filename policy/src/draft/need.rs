//! What a run in learn mode has reached for, and what a policy says to that.

use std::net::IpAddr;

use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_protocol::{AllowRule, Decision, Kind, Layer, text};

use crate::command;
use crate::hosts::{Endpoint, Passage};
use crate::origin::Origin;
use crate::{Access, Category, Facts, FileKind, Policy, Rule, Subject, Verdict, glob, paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Use {
    Read,
    Run,
    List,
    /// Of its content or attributes.
    Change,
    Create,
    MakeFolder,
    /// The name is given up, by a rename.
    Move,
    Remove,
}

impl Use {
    pub fn access(self) -> Access {
        if matches!(self, Self::Read | Self::Run | Self::List) {
            Access::Read
        } else {
            Access::Write
        }
    }
}

/// What a verdict said, for a need that cannot be judged again later.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Said {
    pub subject: String,
    pub reason: String,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Need {
    File(BString, Use),
    Socket(BString),
    Connect(Endpoint),
    /// With its method and path.
    Request(Endpoint, String, String),
    /// Another protocol than HTTP.
    Opaque(Endpoint),
    /// TLS that cannot be opened, and whether finding that out cost the program a connection.
    Uninspectable(Endpoint, bool),
    /// Where a name has led.
    Address(Endpoint, IpAddr),
    Command {
        words: Vec<BString>,
        folder: BString,
        /// No rule objects, but an allowlist does not have it.
        is_unlisted: bool,
        /// If it asks for deleting these files, none of which is a folder, then a grant for them does as well.
        deletes: Vec<BString>,
        said: Said,
    },
    Trace,
    Listen(u16),
    /// What no grant is drafted for, with the name of its operation.
    Other(String, Said),
}

/// One line of what a gate notes.
#[derive(Serialize, Deserialize)]
pub struct Lesson {
    pub need: Need,
    pub count: u64,
}

impl Need {
    pub fn other(operation: &str, subject: &str, verdict: &Verdict) -> Self {
        Self::Other(operation.into(), Said::new(subject, verdict))
    }

    /// For an objection to a program at its start.
    pub fn of_command(verdict: &Verdict, deletes: &[BString], facts: &dyn Facts) -> Self {
        let is_file = |path: &BString| {
            facts
                .kind(path)
                .is_some_and(|kind| kind != FileKind::Folder)
        };
        let is_about_files = verdict.category == Category::Deletion && deletes.iter().all(is_file);
        let Some(AllowRule::Command {
            pattern, folder, ..
        }) = &verdict.allow_rule
        else {
            return Self::other("exec", &verdict.subject.to_string(), verdict);
        };

        Self::Command {
            words: command::words(pattern)
                .iter()
                .flatten()
                .map(|word| glob::unescape(word).into())
                .collect(),
            folder: glob::unescape(folder.as_bytes()).into(),
            is_unlisted: verdict.layer().is_none(),
            deletes: if is_about_files {
                deletes.into()
            } else {
                Vec::new()
            },
            said: Said::new(&verdict.subject.to_string(), verdict),
        }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Connect(to)
            | Self::Request(to, ..)
            | Self::Opaque(to)
            | Self::Uninspectable(to, _)
            | Self::Address(to, _) => Some(to),
            _ => None,
        }
    }
}

impl Said {
    fn new(subject: &str, verdict: &Verdict) -> Self {
        Self {
            subject: subject.into(),
            reason: verdict.reason.clone(),
            rule: verdict.rule.clone(),
        }
    }

    fn verdict(&self, decision: Decision) -> Verdict {
        let subject = Subject::other(Kind::Command, &self.subject);
        Verdict::new(decision, subject, &self.reason).by(self.rule.clone())
    }
}

impl Policy {
    /// The rule that forbids learn mode, if one does.
    pub fn learning_ban(&self) -> Option<String> {
        self.learning_ban
            .map(|origin| self.cite(origin).to_string())
    }

    /// Whether learn mode lets through what this verdict objects to.
    pub fn waives(&self, verdict: &Verdict) -> bool {
        let is_systems = verdict.layer() == Some(Layer::System)
            || self
                .allowlist
                .is_some_and(|origin| origin.layer == Layer::System);
        // Through the machine's resolvers a run would get addresses, and its hosts' names would stay unknown.
        let is_muted_socket = verdict.muted
            && verdict.kind() == Kind::Socket
            && verdict.layer() == Some(Layer::Builtin);
        self.learning_ban.is_none()
            && !self.locked
            && !verdict.locked
            && !verdict.rule.is_fixed()
            && !is_muted_socket
            && !(self.keeps_denials && verdict.decision == Decision::Deny && is_systems)
    }

    /// A path as a person reads it in a policy.
    pub fn token_form(&self, path: &[u8]) -> String {
        match paths::by_place(path, &self.context) {
            (token, b"") => token.trim_end_matches('/').into(),
            (token, rest) => format!("{token}{}", text::visible(rest)),
        }
    }

    /// The name of the operation, and what it is on.
    pub(super) fn name(&self, need: &Need) -> (String, String) {
        let (operation, subject) = match need {
            Need::File(path, used) if used.access() == Access::Read => {
                ("read", self.token_form(path))
            }
            Need::File(path, _) => ("write", self.token_form(path)),
            Need::Socket(path) => ("socket", self.token_form(path)),
            Need::Connect(to) => ("connect", to.with_port()),
            Need::Request(to, method, path) => ("http", format!("{method} {to}{path}")),
            Need::Opaque(to) | Need::Uninspectable(to, _) => ("tcp", to.with_port()),
            Need::Address(to, address) => ("connect", format!("{} at {address}", to.with_port())),
            Need::Command { said, .. } => ("exec", said.subject.clone()),
            Need::Trace => ("trace", "another process".into()),
            Need::Listen(port) => ("listen", format!("port {port}")),
            Need::Other(operation, said) => (operation.as_str(), said.subject.clone()),
        };
        (
            operation.into(),
            warden_protocol::mask::masked(&text::visible(subject)),
        )
    }

    /// Why this policy does not let it go ahead, if it does not.
    pub(super) fn objection(&self, need: &Need, facts: &dyn Facts) -> Option<Verdict> {
        let verdict = match need {
            Need::File(folder, Use::List) => self.listing_objection(folder)?,
            Need::File(path, used) if self.is_granted(path, used.access()) => return None,
            Need::File(path, Use::MakeFolder | Use::Remove)
                if self.leads_to_grant(path, Access::Write) =>
            {
                return None;
            }
            Need::File(path, used) => self.file(path, used.access()),
            Need::Socket(path) => self.socket(path),
            Need::Connect(to) => self.host(to, facts).0,
            Need::Request(to, method, path) => self.request(to, method, path, facts),
            Need::Opaque(to) | Need::Uninspectable(to, _) => match self.host(to, facts) {
                (verdict, Passage::Opaque) => verdict,
                (verdict, _) if !verdict.is_allowed() => verdict,
                (_, Passage::Web) if matches!(need, Need::Uninspectable(..)) => return None,
                _ => self.opaque(to),
            },
            Need::Address(to, address) => self.address(to, *address, facts),
            Need::Command { deletes, .. }
                if !deletes.is_empty()
                    && deletes.iter().all(|path| {
                        !self.is_in_workspace(path) && self.is_granted(path, Access::Write)
                    }) =>
            {
                return None;
            }
            Need::Command {
                words,
                folder,
                is_unlisted,
                said,
                ..
            } => {
                let lifts = |origin: &Origin| *is_unlisted || origin.layer == Layer::Workspace;
                said.verdict(if self.allowing(words, folder).iter().any(lifts) {
                    Decision::Allow
                } else {
                    Decision::Ask
                })
            }
            Need::Trace => self.trace(Some("a traced program can be made to do anything")),
            Need::Listen(_) => return None,
            Need::Other(_, said) => said.verdict(Decision::Deny),
        };
        (!verdict.is_allowed()).then_some(verdict)
    }

    /// The grants that serve it.
    pub(super) fn serving(&self, need: &Need) -> Vec<Origin> {
        match need {
            Need::File(path, used) => {
                let lists = || self.files.granting(used.access());
                let listed = lists()
                    .flat_map(|lists| lists.entries())
                    .filter(|grant| grant.pattern.base == *path);
                let matching = lists().flat_map(|lists| lists.matching(path));
                matching
                    .chain(listed.take(usize::from(*used == Use::List)))
                    .map(|grant| grant.origin)
                    .collect()
            }
            Need::Socket(path) => self
                .sockets
                .granted
                .matching(path)
                .map(|grant| grant.origin)
                .collect(),
            Need::Request(to, method, path) => self.grants_for(to, Some((method, path))),
            Need::Address(to, address) => self.grants_for(&to.at(*address), None),
            Need::Command { words, folder, .. } => self.allowing(words, folder),
            Need::Trace => self.trace.iter().map(|(_, origin)| *origin).collect(),
            _ => need
                .endpoint()
                .map(|to| self.grants_for(to, None))
                .unwrap_or_default(),
        }
    }
}
