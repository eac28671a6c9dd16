//! The conversations with the daemon. A launcher or a gate can outlive an upgrade, so the names on the wire stay.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::phone::Device;
use crate::web::Endpoint;
use crate::{
    Answer, Card, Check, Checked, Consultation, Control, Controlled, Entry, Event, Filter,
    GateFeatures, Grouping, Outcome, Question, Recall, Source, SummaryRow, Usage, Verification,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    System,
    User,
}

/// The first message on a connection, from whoever accepted it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub version: u32,
    pub mode: Mode,
    /// Set when the connection was made inside a run, and so leads to that run's gate.
    pub inside: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The system layer in force. A user's daemon has none: its clients read the files.
    SystemPolicy,
    /// Registers a run. Carries the listener, the lifeline and the sealed [`crate::Setup`].
    /// Sent again for the same run, it gives the same answer.
    /// `gate` counts only with a user's own daemon: the system one starts the gate itself.
    Launch {
        launch: Launch,
        gate: Option<i32>,
    },
    /// The launcher reports its command's status.
    Finish {
        run: String,
        status: u8,
        lingering: bool,
    },
    /// Turns the connection into the link of the run's gate: [`FromGate`] and [`ToGate`] follow.
    Attach {
        run: String,
    },
    /// Makes the caller an approver, of one run or of all its own. [`Reply::Cards`] follows each change.
    Watch {
        run: Option<String>,
    },
    Cards,
    Answer {
        card: String,
        answer: Answer,
        /// With a no, a sentence for the agent.
        #[serde(default)]
        message: Option<String>,
    },
    Runs,
    Stop {
        run: String,
    },
    /// The launcher says that its owner has typed.
    Present {
        run: String,
    },
    /// Carries one end of a socket, on which the run's gate then serves [`Request::Control`].
    Connect {
        run: String,
    },
    Status,
    Reload,
    /// Clears the alerts, and sets a journal that does not verify aside.
    Acknowledge,
    Metrics,
    /// Stops every run, and lets none start until [`Request::LiftHalt`].
    Halt {
        reason: Option<String>,
    },
    LiftHalt,
    RotateKey,
    /// Answered with [`Reply::Rows`] until all have been sent, then [`Reply::Done`].
    Summary {
        filter: Filter,
        by: Vec<Grouping>,
    },
    /// Answered with [`Reply::Entry`] for each match, then [`Reply::Verified`].
    Query(Filter),
    /// Answered with [`Reply::Entry`] for each match, newest first, then [`Reply::Done`].
    Recall(Recall),
    /// Answered with [`Reply::Lines`] until all of this run's entries have been sent, newest first, then [`Reply::Done`].
    History {
        run: String,
    },
    Verify,
    /// Puts all that the caller's runs have done so far on disk.
    Flush,
    /// Opens a pairing for these accounts. It lasts no longer than the calling process.
    Pair {
        uids: Vec<u32>,
        /// Whether the device is to reach this machine itself, even if a relay is set.
        #[serde(default)]
        direct: bool,
    },
    /// Which device has opened the caller's link, if any.
    Claim,
    /// Ends the caller's pairing: with the name to give its device, or with a no.
    Confirm {
        name: Option<String>,
    },
    Devices,
    /// `device` is an id or a name.
    Rename {
        device: String,
        name: String,
    },
    Revoke {
        device: String,
    },
    /// Served by a gate, inside a run.
    Check(Check),
    Consult(Consultation),
    Control(Control),
    /// Raises a card that belongs to no run, or finds the equal one, and names it in [`Outcome::Unattended`].
    Post {
        question: Box<Question>,
        timeout_seconds: u64,
    },
    /// Uses up the yes to such a card, which must have this key, and this id if one is given.
    Collect {
        key: String,
        card: Option<String>,
    },
    /// Asks for a listed action. Until it is approved, any message withdraws it. Only a run's gate may name a run.
    Elevate {
        #[serde(rename = "wish")]
        elevation: crate::elevation::Elevation,
        run: Option<String>,
    },
    /// Journals what was decided outside any run. The daemon says whose entry it is.
    Note(Box<Event>),
    /// Raises a card that belongs to no run. [`Reply::Settled`] follows, and until then any message withdraws it.
    Ask {
        question: Box<Question>,
        timeout_seconds: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Welcome(Welcome),
    SystemPolicy(Option<Vec<Source>>),
    /// `notices` join the run's first lines.
    Launched {
        run: String,
        notices: Vec<String>,
        /// Those of a gate that the service has started.
        #[serde(rename = "powers")]
        features: GateFeatures,
    },
    Finished(Tally),
    Cards(Vec<Card>),
    /// `delivered` is false when no call was waiting any more.
    Answered {
        card: Box<Card>,
        delivered: bool,
    },
    Runs(Vec<Run>),
    Status(Box<ServiceStatus>),
    Acknowledged(Acknowledged),
    /// `failures` are those of runs that kept their last good policy.
    Reloaded {
        runs: usize,
        failures: Vec<String>,
    },
    Entry(Box<Entry>),
    /// Entries as the journal has them, a line each.
    Lines(String),
    Verified(Verification),
    Rows(Vec<SummaryRow>),
    /// In Prometheus's text format.
    Metrics(String),
    /// With the ids of the runs that it has stopped.
    Halted(Vec<String>),
    /// With the new public key.
    KeyRotated(String),
    Controlled(Controlled),
    Checked(Checked),
    Elevated(crate::elevation::Elevated),
    Settled(Outcome),
    Offer {
        link: String,
        expires: Timestamp,
        #[serde(rename = "reach")]
        endpoint: Endpoint,
    },
    Claim(Option<Claim>),
    Device(Device),
    Devices(Vec<Device>),
    Done,
    Error(String),
}

/// How often a run has met the guard.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub cards: usize,
    pub refusals: usize,
}

/// A device that waits to be paired.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub key: String,
    /// What it calls itself.
    pub name: String,
    /// What its screen shows.
    pub code: String,
    /// The key of the device whose place it takes.
    #[serde(default)]
    pub replaces: Option<String>,
}

/// What a launcher says about its run. It is shown and journalled, and never trusted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub command: String,
    /// The harness, or else the name of the command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub folder: String,
    pub workspace: Option<String>,
    /// Whether the launcher shows cards on its terminal.
    pub terminal: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub learning: bool,
    /// Whether it has `--files kernel`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kernel_files: bool,
    /// Whether it has `--isolated`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    /// Whether its owner counts as away, so that no call waits for a card.
    #[serde(default)]
    pub away: bool,
    /// The `XDG_STATE_HOME` under which it keeps its undo data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_home: Option<String>,
}

impl Launch {
    pub const LEARNING: &str = "learn mode";
    pub const KERNEL_FILES: &str = "--files kernel";
    pub const ISOLATED: &str = "--isolated";

    /// What the journal says of an unusual run, as the reason of its start.
    pub fn special_mode(&self) -> Option<&'static str> {
        if self.learning {
            Some(Self::LEARNING)
        } else if self.kernel_files {
            Some(Self::KERNEL_FILES)
        } else if self.isolated {
            Some(Self::ISOLATED)
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub uid: u32,
    #[serde(default)]
    pub user: String,
    pub started: Timestamp,
    pub launcher_pid: i32,
    pub gate_pid: Option<i32>,
    /// Set once the command has exited and only processes that it left behind remain.
    pub exit_status: Option<u8>,
    #[serde(flatten)]
    pub launch: Launch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledged {
    pub alerts: Vec<String>,
    /// The folder to which a journal that did not verify was moved.
    pub set_aside: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub version: String,
    pub mode: Mode,
    pub pid: i32,
    pub started: Timestamp,
    pub runs: usize,
    pub cards: usize,
    pub journal: String,
    pub journal_entries: u64,
    /// The hash of the last entry.
    pub journal_head: String,
    /// The public key that verifies the journal.
    pub journal_key: String,
    /// Why the journal cannot be written, or else the first alert about it.
    pub journal_error: Option<String>,
    #[serde(default)]
    pub journal_writable: bool,
    /// What has happened to the journal, its keys and the daemon's other files, until it is acknowledged.
    #[serde(default)]
    pub alerts: Vec<String>,
    /// Why the last reload kept the earlier policy.
    pub policy_error: Option<String>,
    /// The SHA-256 of the policy files that the daemon has loaded.
    #[serde(default)]
    pub policy_hash: String,
    /// Why no run may start.
    #[serde(default)]
    pub halted: Option<String>,
    /// How many devices are paired for the caller.
    #[serde(default)]
    pub devices: usize,
    /// Where the phone app is, while it is served.
    pub phone_url: Option<String>,
    /// Why it is not, or why its settings or devices could not be read.
    pub phone_error: Option<String>,
    #[serde(default)]
    pub relay: Option<RelayStatus>,
    /// Each target whose last notification failed, with the cause.
    #[serde(default)]
    pub notification_errors: Vec<String>,
}

impl ServiceStatus {
    /// All that needs someone's attention.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.alerts.clone();
        let journal = self
            .journal_error
            .iter()
            .filter(|error| !self.alerts.contains(error));
        problems.extend(
            journal
                .chain(&self.halted)
                .chain(&self.policy_error)
                .chain(&self.phone_error)
                .cloned(),
        );
        problems.extend(self.notification_errors.iter().cloned());
        problems.extend(self.relay.iter().filter_map(|relay| {
            Some(format!(
                "the relay {}: {}",
                relay.server,
                relay.error.as_ref()?
            ))
        }));
        problems
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RelayStatus {
    pub server: String,
    /// Since midnight UTC, or since the daemon started.
    pub messages_today: u32,
    pub daily_messages: u32,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromGate {
    Events(Vec<Event>),
    /// Those of a run that has ended. The gate cannot keep them, so the daemon does if it cannot write them.
    LastEvents(Vec<Event>),
    Ask {
        id: u64,
        question: Box<Question>,
        timeout_seconds: u64,
    },
    /// The call behind a question is gone. Its card stays.
    Withdraw {
        id: u64,
    },
    /// Answers [`ToGate::Flush`] or [`ToGate::Reload`], after every earlier event.
    Ack {
        ticket: u64,
        error: Option<String>,
    },
    /// What the run has used. It comes before each acknowledgement of a flush.
    Usage(Usage),
    /// The run's last process has exited.
    Ended,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToGate {
    Settled {
        id: u64,
        outcome: Outcome,
    },
    Flush {
        ticket: u64,
    },
    Reload {
        ticket: u64,
        system: Option<Vec<Source>>,
    },
    /// The system layer of a daemon that has taken the run over.
    System(Vec<Source>),
    /// Answers each [`FromGate::Events`]. After an error the gate keeps them, and starts nothing until they are stored.
    Stored {
        error: Option<String>,
    },
    /// The owner has answered a card for which no call was waiting.
    Answered {
        what: String,
        answer: Answer,
        #[serde(default)]
        message: Option<String>,
    },
    /// Carries a socket that leads to the run's owner, who is described here.
    Owner(String),
    Stop,
}
