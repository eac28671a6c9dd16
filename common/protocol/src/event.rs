//! What the journal records.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::phone::Proof;
use crate::{Answer, Kind, exit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventName {
    RunStart,
    RunEnd,
    RunStop,
    Exec,
    File,
    Socket,
    Network,
    Trace,
    /// A verdict that a hook or an SDK asked for.
    Check,
    Card,
    Answer,
    /// A contract's manifest was approved.
    Approval,
    Revocation,
    /// A contract was not run.
    Blocked,
    ExecutionStart,
    ExecutionEnd,
    ExecutionFailed,
    StepCompleted,
    StepFailed,
    McpToolAllowed,
    McpToolDenied,
    /// A listed action has run as root.
    Action,
    PolicyReload,
    GateReplaced,
    /// An earlier run's undo data was removed, for its age or to make room.
    UndoDropped,
    DevicePaired,
    DeviceRenamed,
    DeviceRevoked,
    DeviceRefused,
    JournalLimited,
    JournalRecovered,
    JournalDamaged,
    JournalPruned,
    /// Its private key was lost or replaced, and another signs from here on.
    JournalKeyChanged,
    /// Its head or a file of keys was written again.
    JournalRepaired,
    JournalSetAside,
    /// One of the daemon's files has gone.
    Alert,
    AlertAcknowledged,
}

impl EventName {
    /// Whether a user's own programs record it. The others come from the daemon and its gates alone.
    pub fn is_claimed(self) -> bool {
        use EventName::*;
        matches!(
            self,
            Check
                | Approval
                | Revocation
                | Blocked
                | ExecutionStart
                | ExecutionEnd
                | ExecutionFailed
                | StepCompleted
                | StepFailed
                | McpToolAllowed
                | McpToolDenied
        )
    }
}

impl From<Kind> for EventName {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Command => Self::Exec,
            Kind::File => Self::File,
            Kind::Socket => Self::Socket,
            Kind::Network => Self::Network,
            Kind::Trace => Self::Trace,
            Kind::Tool => Self::Check,
            Kind::Contract => Self::Approval,
            Kind::Action => Self::Action,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Failed,
    Allowed,
    Asked,
    Approved,
    Denied,
    Expired,
    // How a contract's run ends.
    Success,
    ApprovalRequired,
    ApprovalDenied,
    DriftDetected,
    ValidationFailed,
    UpdateDenied,
    Timeout,
    PolicyViolation,
    Unsupported,
    ProtocolError,
    InternalError,
    TimePolicyViolated,
    ConcurrentBlocked,
}

impl Status {
    /// What a command that runs a contract exits with.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::ApprovalRequired => exit::ASK,
            Self::ApprovalDenied => exit::DECLINED,
            Self::DriftDetected => 12,
            Self::ValidationFailed => 13,
            Self::UpdateDenied => 14,
            Self::Timeout => 15,
            Self::PolicyViolation => exit::DENY,
            Self::Unsupported => exit::NO_TERMINAL,
            Self::ProtocolError => 18,
            Self::TimePolicyViolated => 20,
            Self::ConcurrentBlocked => 21,
            _ => exit::INTERNAL,
        }
    }
}

/// The particulars of an event. Each kind of event fills the fields that apply to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The command line, path or socket, with tokens masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub what: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// The `XDG_STATE_HOME` under which a run keeps its undo data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_home: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How to allow what was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    /// Who answered, stopped or reloaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<u8>,
    /// One run of a contract, which may take several runs of the guard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_id: Option<String>,
    /// The public key of a device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Proof>>,
}

impl Details {
    /// What matters most of them, on one line.
    pub fn summary(&self) -> String {
        let parts = [
            self.what.clone(),
            self.exit_status.map(|status| format!("exit {status}")),
            self.answer.map(|answer| answer.name().into()),
            self.reason.clone(),
            self.by.as_ref().map(|by| format!("by {by}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub event: EventName,
    pub status: Status,
    /// The daemon sets `run` and `uid` from what it knows of the sender.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(flatten)]
    pub details: Details,
}

impl Event {
    pub fn now(event: EventName, status: Status, details: Details) -> Self {
        Self {
            time: Timestamp::now(),
            event,
            status,
            run: None,
            uid: None,
            details,
        }
    }

    pub fn of_run(self, run: &str, uid: u32) -> Self {
        Self {
            run: Some(run.to_owned()),
            uid: Some(uid),
            ..self
        }
    }
}

/// A place in the chain: an entry's number and hash. Number 0 is the place before the first entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub seq: u64,
    pub hash: String,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            seq: 0,
            hash: "0".repeat(64),
        }
    }
}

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
    pub after: Option<Timestamp>,
    pub before: Option<Timestamp>,
    pub statuses: Vec<Status>,
    pub events: Vec<EventName>,
    pub trace_id: Option<String>,
    pub manifest_hash: Option<String>,
}

impl Filter {
    pub fn matches(&self, event: &Event) -> bool {
        (self.run.is_none() || self.run == event.run)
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
    pub fn clue(&self) -> String {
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
