//! What the journal records.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::phone::Proof;
use crate::{AllowRule, Answer, CheckpointId, Kind, Usage, exit, text};

const FILES_IN_SUMMARY: usize = 10;
/// The most files that the journal names for one run or one undo, and about how many bytes of them go into an entry.
const MAX_FILES: usize = 10_000;
const FILES_PER_ENTRY: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventName {
    RunStart,
    RunEnd,
    RunStop,
    RunPause,
    RunResume,
    /// A run has reached one of its ceilings.
    Ceiling,
    /// The owner gave the agent a prompt.
    Prompt,
    Checkpoint,
    /// A live run's files went back to a checkpoint.
    Rewind,
    /// Some of the files that a run has changed.
    FilesChanged,
    Undo,
    /// An isolated run's work was taken into the real files.
    Apply,
    Discard,
    /// A workspace's policy was trusted.
    PolicyTrust,
    /// Every run was stopped, and no other may start.
    Halt,
    HaltLifted,
    /// A run has made a container, or has left a volume.
    Container,
    /// A commit or a tag was signed for a run.
    Signature,
    /// A file that a run wrote holds the placeholder of a secret.
    Placeholder,
    /// The owner's changes were not back when a commit's hook had ended.
    NotRestored,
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
    /// The last entry under a key, or the first under the one that an administrator has put in its place.
    JournalKeyRotated,
    /// Its head or a file of keys was written again.
    JournalRepaired,
    JournalSetAside,
    /// One of the daemon's files has gone.
    Alert,
    AlertAcknowledged,
}

impl EventName {
    /// Whether a user's own programs record it. The others come from the daemon and its gates alone.
    pub fn is_from_client(self) -> bool {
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
                | Undo
                | Apply
                | Discard
                | PolicyTrust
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
            Kind::Ceiling => Self::Ceiling,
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
    /// The account that answered a card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<u32>,
    /// The run whose work was undone, applied or discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concerns: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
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
    /// The harness's name for a tool that was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The rule that would allow what was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<AllowRule>,
    /// Whether it is a refusal that programs manage without, and that nobody is told of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub muted: Option<bool>,
    /// Why undo cannot take back what went ahead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub irreversible: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<Usage>>,
}

impl Details {
    /// What matters most of them, on one line.
    pub fn summary(&self) -> String {
        let parts = [
            self.what.clone(),
            self.exit_status.map(|status| format!("exit {status}")),
            self.answer.map(|answer| answer.name().into()),
            (!self.files.is_empty()).then(|| text::some_of(&self.files, FILES_IN_SUMMARY)),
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
    /// The name that this account had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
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
            user: None,
            details,
        }
    }

    /// A no to a card is followed by the refusal of what asked, and only that counts.
    pub fn is_refusal(&self) -> bool {
        self.status == Status::Denied
            && self.event != EventName::Answer
            && self.details.muted.is_none()
    }

    /// As many copies of it as it takes to name these files. There is always one.
    pub fn naming(self, files: &[String]) -> Vec<Self> {
        let mut events = vec![self.clone()];
        let mut size = 0;
        for file in files.iter().take(MAX_FILES) {
            if size > FILES_PER_ENTRY {
                events.push(self.clone());
                size = 0;
            }
            size += file.len();
            events
                .last_mut()
                .into_iter()
                .for_each(|event| event.details.files.push(file.clone()));
        }
        if files.len() > MAX_FILES {
            let mut rest = self;
            rest.details.reason = Some(format!("{} more are not listed", files.len() - MAX_FILES));
            events.push(rest);
        }
        events
    }

    pub fn of_user(self, uid: u32) -> Self {
        Self {
            uid: Some(uid),
            ..self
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
