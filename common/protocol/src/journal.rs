//! The journal's entries, the ways to select them, and what verifying them finds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Details, Event, EventName, Status};

/// An event at its place in the chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The version of the journal format.
    pub v: u32,
    pub seq: u64,
    #[serde(flatten)]
    pub event: Event,
    pub prev: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sig: Option<String>,
}

/// Selects entries. An empty or absent field selects all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub run: Option<String>,
    pub user: Option<Who>,
    /// The account that answered.
    pub approver: Option<u32>,
    pub after: Option<Timestamp>,
    pub before: Option<Timestamp>,
    pub statuses: Vec<Status>,
    pub events: Vec<EventName>,
    pub trace_id: Option<String>,
    pub manifest_hash: Option<String>,
}

/// An account as someone has typed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Who {
    pub name: String,
    /// Absent if this machine has no such account any more.
    pub uid: Option<u32>,
}

impl Who {
    /// A name comes before a number, which may have passed to another account.
    fn has(&self, event: &Event) -> bool {
        match &event.user {
            Some(user) if self.name.parse::<u32>().is_err() => *user == self.name,
            _ => self.uid.is_some() && self.uid == event.uid,
        }
    }
}

/// What the rows of a summary are told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    User,
    Rule,
    /// In UTC.
    Day,
}

/// The entries that have the same value for each grouping.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SummaryRow {
    pub keys: Vec<String>,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub entries: u64,
    pub runs: u64,
    pub cards: u64,
    pub approved: u64,
    pub declined: u64,
    pub refusals: u64,
}

impl Counts {
    pub fn of(event: &Event) -> Self {
        let is = |name, status| u64::from(event.event == name && event.status == status);
        Self {
            entries: 1,
            runs: is(EventName::RunStart, Status::Ok),
            cards: is(EventName::Card, Status::Asked),
            approved: is(EventName::Answer, Status::Approved),
            declined: is(EventName::Answer, Status::Denied),
            refusals: u64::from(event.is_refusal()),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.runs += other.runs;
        self.cards += other.cards;
        self.approved += other.approved;
        self.declined += other.declined;
        self.refusals += other.refusals;
    }
}

impl Filter {
    pub fn matches(&self, event: &Event) -> bool {
        (self.run.is_none() || self.run == event.run || self.run == event.details.concerns)
            && self.user.as_ref().is_none_or(|user| user.has(event))
            && (self.approver.is_none() || self.approver == event.details.approver)
            && (self.trace_id.is_none() || self.trace_id == event.details.trace_id)
            && (self.manifest_hash.is_none() || self.manifest_hash == event.details.manifest_hash)
            && self.after.is_none_or(|after| event.time >= after)
            && self.before.is_none_or(|before| event.time < before)
            && (self.statuses.is_empty() || self.statuses.contains(&event.status))
            && (self.events.is_empty() || self.events.contains(&event.event))
    }
}

/// What is wanted of one run. It is looked for from the journal's end, with nothing verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recall {
    Start(String),
    Refusals(String),
    LatestStart,
    /// In this workspace, or in none.
    LatestStartIn(Option<String>),
    /// This run's last entry. This and the next two find a run whose start has been pruned.
    LastOf(String),
    /// The last entry of any run.
    Last,
    /// The last entry of a run that names this workspace, or a folder in it.
    LastIn(String),
}

impl Recall {
    /// Text that is in the line of each entry that matters.
    pub fn needle(&self) -> String {
        match self {
            Self::Start(run) | Self::Refusals(run) | Self::LastOf(run) => {
                format!(r#""run":"{run}""#)
            }
            Self::LatestStart | Self::LatestStartIn(_) => r#""event":"run_start""#.into(),
            Self::Last => r#""run":""#.into(),
            Self::LastIn(workspace) => {
                let mut quoted = serde_json::Value::from(workspace.as_str()).to_string();
                quoted.pop();
                quoted
            }
        }
    }

    /// Whether the search ends at this entry.
    pub fn ends_at(&self, event: &Event) -> bool {
        let is_start = event.event == EventName::RunStart;
        let Details {
            workspace, folder, ..
        } = &event.details;
        match self {
            Self::Start(_) | Self::Refusals(_) | Self::LatestStart => is_start,
            Self::LatestStartIn(wanted) => is_start && workspace == wanted,
            Self::LastOf(_) | Self::Last => event.run.is_some(),
            Self::LastIn(wanted) => match (workspace, folder) {
                _ if event.run.is_none() => false,
                (Some(workspace), _) => workspace == wanted,
                (None, Some(folder)) => std::path::Path::new(folder).starts_with(wanted),
                (None, None) => false,
            },
        }
    }

    pub fn wants(&self, event: &Event) -> bool {
        if matches!(self, Self::Refusals(_)) {
            event.status == Status::Denied
        } else {
            self.ends_at(event)
        }
    }
}

/// The result of verifying a journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    /// How many entries verified, up to the first fault.
    pub entries: u64,
    /// Bytes after the last signature: a write in progress, or one that a crash tore.
    pub unsigned_bytes: u64,
    pub key: Option<String>,
    #[serde(default)]
    pub earlier_keys: Vec<EarlierKey>,
    /// How many entries at its start have been removed or set aside.
    #[serde(default)]
    pub pruned: u64,
    /// The devices whose signatures were checked.
    #[serde(default)]
    pub signers: Vec<Signer>,
    pub fault: Option<Fault>,
}

/// A key that signed the journal until it was lost or replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EarlierKey {
    pub key: String,
    pub last_entry: u64,
}

/// A device, with how many cards of one user it has answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signer {
    pub key: String,
    /// As its last answer names it.
    pub by: String,
    pub uid: u32,
    pub approved: u64,
    pub denied: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub file: String,
    pub line: Option<u64>,
    /// The number of the entry that belongs there.
    pub seq: Option<u64>,
    pub problem: String,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            Some(line) => write!(out, "{}, line {line}: {}", self.file, self.problem),
            None => write!(out, "{}: {}", self.file, self.problem),
        }
    }
}
