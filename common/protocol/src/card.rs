//! Verdicts, and the questions that wait for the owner.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Briefing;

/// In order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    #[serde(alias = "Allow", alias = "ALLOW")]
    Allow,
    #[serde(alias = "Ask", alias = "ASK")]
    Ask,
    #[serde(alias = "Deny", alias = "DENY")]
    Deny,
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    Low,
    #[default]
    Medium,
    High,
}

impl Risk {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

/// What sort of thing a run tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Command,
    File,
    Socket,
    Network,
    Trace,
    /// A tool of a harness, of which only the name is known.
    Tool,
    Contract,
    /// A listed action as root.
    Action,
    /// More of a resource, for a run that is paused at its ceiling.
    Ceiling,
}

/// The run of a card that comes from no run.
pub const NO_RUN: &str = "none";

/// What a gate asks the owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// A digest of everything judged, unshortened and unmasked. Equal questions have equal keys.
    pub key: String,
    pub kind: Kind,
    /// The command line, or the socket.
    pub what: String,
    /// The file that would run, or that makes the call.
    pub program: String,
    pub folder: String,
    /// Where the rule that asks is written.
    pub rule: String,
    pub reason: String,
    pub risk: Risk,
    /// The commands above this one, nearest first.
    pub parents: Vec<String>,
    /// Variables that change what would run, as `NAME=value`.
    pub environment: Vec<String>,
    /// What a yes covers.
    pub grants: String,
    /// The rule that "always" would write. Absent where no rule of the user's could allow it.
    pub always: Option<Always>,
    /// For a file: the folder that a yes can be widened to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wider: Option<Wider>,
    /// Present if the run's own policy allows a yes only in these ways.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvers: Option<Vec<Way>>,
    /// Present if a rule has approvers of its own. A yes must come from someone who is on each of these lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approver_lists: Vec<ApproverList>,
    /// The folder of the project in which it is asked. A late yes counts in no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The key of a question that each try has to get past before it comes to this one, and that a yes to this
    /// one answers too. The card for a private address has that of its host's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    /// A digest of the commits and content that it concerns. A late yes counts only while they are the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binding: Option<String>,
    #[serde(flatten)]
    pub briefing: Briefing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApproverList {
    /// The one under `[approval]`.
    #[default]
    General,
    /// A rule's own, as the system policy has it.
    OfRule(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wider {
    pub folder: String,
    pub always: Option<Always>,
}

/// What a card's reason ends with when an earlier yes no longer counts.
pub const CHANGED_SINCE_YES: &str =
    ". You said yes before, but the commits or files have changed since that card";
/// The most characters of what the owner tells the agent with a no.
pub const MAX_MESSAGE: usize = 300;

impl Question {
    /// The rule that this answer writes.
    pub fn rule_for(&self, answer: Answer) -> Option<&Always> {
        match answer {
            Answer::Always => self.always.as_ref(),
            Answer::AlwaysFolder => self.wider.as_ref()?.always.as_ref(),
            _ => None,
        }
    }

    /// Stops offering each answer whose rule is unfit.
    pub fn withdraw_rules(&mut self, is_unfit: impl Fn(&Always) -> bool) {
        self.always.take_if(|always| is_unfit(always));
        if let Some(wider) = &mut self.wider {
            wider.always.take_if(|always| is_unfit(always));
        }
    }
}

/// A way in which a run's owner can say yes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    /// On the terminal on which the run was started.
    Terminal,
    /// From their account, anywhere outside a run.
    Owner,
    Device,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Always {
    pub file: String,
    /// The folder of the one project in which the rule holds. A card of release 0.1.0 has none.
    #[serde(default)]
    pub project: String,
    pub grant: AllowRule,
    /// Whether a yes to this command also covers a host, which its rule does not.
    #[serde(default)]
    pub leaves_host: bool,
}

impl Always {
    /// What a card says of where the rule goes, and of where it holds.
    pub fn scope(&self) -> String {
        let host = if self.leaves_host {
            "; its host will ask for a rule of its own"
        } else {
            ""
        };
        format!(
            "to {}, for this project only ({}){host}",
            self.file, self.project
        )
    }
}

/// The narrowest rule that allows one thing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AllowRule {
    Command {
        pattern: String,
        folder: String,
        /// Whether it holds only while no changed variable points the command at something else.
        #[serde(default)]
        same_target: bool,
    },
    Read(String),
    Write(String),
    Socket(String),
    /// `host:port`, for any protocol.
    Tcp(String),
    /// A host, and one request or else all.
    Http {
        host: String,
        request: Option<String>,
    },
    Trace,
    Tool(String),
    /// An entry of `[containers] allow`.
    Container(String),
    /// The value under one key of a masked file may go to this host.
    Unmask {
        file: String,
        key: String,
        host: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub id: String,
    pub run: String,
    pub uid: u32,
    #[serde(default)]
    pub user: String,
    /// Who may say yes, where its owner may not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewers: Option<String>,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// When its calls stop waiting, or did. The question is kept after that.
    #[serde(default)]
    pub waits_until: Timestamp,
    /// Whether a call waits for the answer. If not, a yes covers an identical retry.
    pub waiting: bool,
    /// Whether it has a run that is still going.
    #[serde(default)]
    pub run_active: bool,
    #[serde(flatten)]
    pub question: Question,
}

impl Card {
    pub fn offers(&self, answer: Answer) -> bool {
        match answer {
            Answer::Deny | Answer::Once => true,
            Answer::Run => self.run_active,
            Answer::Folder => self.run_active && self.question.wider.is_some(),
            Answer::Always | Answer::AlwaysFolder => self.question.rule_for(answer).is_some(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Deny,
    Once,
    /// Every equal question until the run ends.
    Run,
    Always,
    /// The file's whole folder, until the run ends.
    Folder,
    AlwaysFolder,
}

impl Answer {
    pub const ALL: [Self; 6] = [
        Self::Deny,
        Self::Once,
        Self::Run,
        Self::Always,
        Self::Folder,
        Self::AlwaysFolder,
    ];

    pub fn writes_rule(self) -> bool {
        matches!(self, Self::Always | Self::AlwaysFolder)
    }

    /// The same answer, for no longer than the run.
    pub fn without_rule(self) -> Self {
        match self {
            Self::Always => Self::Run,
            Self::AlwaysFolder => Self::Folder,
            other => other,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Once => "once",
            Self::Run => "run",
            Self::Always => "always",
            Self::Folder => "folder",
            Self::AlwaysFolder => "always_folder",
        }
    }
}

/// How a question ended for the call that raised it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Answered(Answer),
    /// A no, with the owner's words for the agent.
    Declined {
        message: String,
    },
    TimedOut,
    /// Nobody is at hand, or the owner is away. The card stays for a late answer.
    Unattended {
        card: String,
        /// See [`Card::reviewers`].
        #[serde(default)]
        reviewers: Option<String>,
    },
    /// The call has waited as long as it may. The card stays likewise.
    Unanswered {
        card: String,
        #[serde(default)]
        reviewers: Option<String>,
    },
    Failed(String),
}

impl Outcome {
    pub fn is_owners_no(&self) -> bool {
        matches!(self, Self::Answered(Answer::Deny) | Self::Declined { .. })
    }

    /// The card that is kept for a late answer.
    pub fn kept_card(&self) -> Option<&String> {
        match self {
            Self::Unattended { card, .. } | Self::Unanswered { card, .. } => Some(card),
            _ => None,
        }
    }
}
