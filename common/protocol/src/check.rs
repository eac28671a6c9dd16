//! Verdicts on what has yet to be done.

use bstr::BString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::mask::masked;
use crate::{AllowRule, Decision, Details, Event, EventName, News, Proposal, Status, text};

/// The longest that a call waits for the owner under a harness. Claude Code gives a command two minutes.
pub const HARNESS_WAIT: std::time::Duration = std::time::Duration::from_secs(60);

/// The most bytes of a tool call that a card shows.
const MAX_TOOL_CALL: usize = 400;

/// Something to judge without doing it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Shell {
        text: BString,
        folder: BString,
    },
    File {
        path: BString,
        write: bool,
        folder: BString,
        /// The program that would do it, where that is known.
        #[serde(default)]
        program: Option<BString>,
    },
    Network {
        url: String,
    },
    /// A tool whose effects warden cannot follow. One `of_server` is served by an MCP server.
    Tool {
        name: String,
        of_server: bool,
        /// What it is known to do beyond this machine.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        remote_effect: Option<String>,
    },
}

/// Something that an agent is about to do. The verdict is journalled.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Consultation {
    pub checks: Vec<Check>,
    /// The harness's tool that would do it.
    pub tool: Option<String>,
    /// How long an ask may wait for the owner. Without it, no card is raised.
    pub wait_seconds: Option<u64>,
    /// Who asks, for the journal.
    pub asker: String,
    /// Present if it is a harness's next tool call, which then brings the agent its news.
    #[serde(default)]
    pub call: Option<ToolCall>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    /// After how many milliseconds the harness gives up on it, if it is a command.
    pub time_limit: Option<u64>,
    /// A digest of what it would write, if it changes a file.
    pub content: Option<String>,
    /// The same as text, for its card.
    #[serde(default)]
    pub proposal: Option<Proposal>,
}

impl Consultation {
    /// What is to be done, on one line and in full.
    pub fn subject(&self) -> String {
        let shown = |check: &Check| match check {
            Check::Shell { text, .. } => text::visible(text),
            Check::File { path, write, .. } => {
                format!(
                    "{} {}",
                    if *write { "changing" } else { "reading" },
                    text::visible(path)
                )
            }
            Check::Network { url } => format!("fetching {}", text::visible(url)),
            Check::Tool { name, .. } => format!("calling {}", text::visible(name)),
        };
        match &self.tool {
            Some(name) if self.checks.is_empty() => format!("calling {}", text::visible(name)),
            _ => self.checks.iter().map(shown).collect::<Vec<_>>().join("; "),
        }
    }

    /// The call as a card names it, if it is a harness's.
    pub fn tool_call(&self) -> Option<String> {
        let tool = text::visible(self.tool.as_ref()?);
        Some(text::shortened(
            masked(&format!("{tool}: {}", self.subject())),
            MAX_TOOL_CALL,
        ))
    }

    pub fn folder(&self) -> Option<String> {
        self.checks.iter().find_map(|check| match check {
            Check::Shell { folder, .. } | Check::File { folder, .. } => Some(text::visible(folder)),
            _ => None,
        })
    }

    /// Why it may do something that no undo takes back, and that the guard does not see.
    fn irreversible(&self) -> Option<String> {
        self.checks.iter().find_map(|check| match check {
            Check::Tool { remote_effect: Some(effect), .. } => Some(text::visible(effect)),
            Check::Tool { of_server: false, .. } => Some("warden does not know this tool, so it may have acted through the harness's own API".into()),
            _ => None,
        })
    }

    /// The key of its question.
    pub fn key(&self, reasons: &[String]) -> String {
        hex::encode(Sha256::digest(
            serde_json::to_vec(&(&self.checks, reasons)).unwrap_or_default(),
        ))
    }

    /// The journal's entry for it.
    pub fn event(&self, checked: &Checked) -> Event {
        let details = Details {
            what: Some(text::shortened(masked(&self.subject()), text::MAX_SHOWN)),
            folder: self.folder(),
            rule: Some(checked.rule.clone()),
            reason: Some(text::shortened(masked(&checked.reason), text::MAX_SHOWN)),
            remedy: checked.advice.as_deref().map(masked),
            by: Some(self.asker.clone()),
            tool: self.tool.as_ref().map(text::visible),
            card: checked.card.clone(),
            allow: checked.allow_rule.clone(),
            irreversible: self
                .irreversible()
                .filter(|_| checked.decision == Decision::Allow),
            ..Details::default()
        };
        let status = match checked.decision {
            Decision::Allow if checked.is_approved => Status::Approved,
            Decision::Allow => Status::Allowed,
            Decision::Ask if self.wait_seconds.is_none() => Status::Asked,
            _ => Status::Denied,
        };
        Event::now(EventName::Check, status, details)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    pub decision: Decision,
    pub reason: String,
    pub rule: String,
    /// What can be done about a refusal.
    #[serde(default)]
    pub advice: Option<String>,
    /// Whether it is allowed by the owner's yes.
    #[serde(default)]
    pub is_approved: bool,
    /// The card that is kept for a late answer.
    #[serde(default)]
    pub card: Option<String>,
    #[serde(default)]
    pub allow_rule: Option<AllowRule>,
    #[serde(default)]
    pub news: Vec<News>,
}

impl Checked {
    /// The verdict where none could be reached.
    pub fn failed(problem: impl Into<String>) -> Self {
        Self {
            decision: Decision::Deny,
            reason: problem.into(),
            rule: "errors deny".into(),
            advice: None,
            is_approved: false,
            card: None,
            allow_rule: None,
            news: Vec::new(),
        }
    }
}
