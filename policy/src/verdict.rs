//! What the rules say about one thing.

use serde::{Deserialize, Serialize};
use warden_protocol::{Checked, Decision, Grant, Kind, Layer, Risk};

/// Why a file asks.
pub mod category {
    pub const UNGRANTED: &str = "file";
    /// A built-in rule: the file makes code run later.
    pub const PROTECTED: &str = "protected";
    /// A rule that a person wrote.
    pub const GUARDED: &str = "guarded";
    pub const SECRET: &str = "secret";
    pub const GIT_SETTING: &str = "git-setting";
    pub const UNSAVED: &str = "unsaved";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Verdict {
    pub decision: Decision,
    pub kind: Kind,
    /// The command, path or address that was judged.
    pub subject: String,
    pub reason: String,
    /// Where the deciding rule is written, as `file:line`, or `default`.
    pub rule: String,
    pub risk: Risk,
    pub category: String,
    /// The other categories that a yes covers in the process tree. `None` means all.
    pub covers: Option<Vec<String>>,
    /// The system policy wants this asked every time: no yes to something else covers it.
    pub locked: bool,
    /// Refused without a word to the agent.
    pub muted: bool,
    /// The narrowest rule that would allow it from the user's policy, where one could.
    pub grant: Option<Grant>,
    /// The layer of the deciding rule; `None` where no rule matched.
    pub layer: Option<Layer>,
}

impl Verdict {
    /// A verdict that no written rule gave.
    pub fn new(
        decision: Decision,
        kind: Kind,
        subject: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        let category = match kind {
            Kind::Command => "command",
            Kind::File => category::UNGRANTED,
            Kind::Socket => "socket",
            Kind::Network => "hosts",
            Kind::Trace => "trace",
        };
        Self {
            decision,
            kind,
            subject: subject.into(),
            reason: reason.into(),
            rule: "default".into(),
            risk: Risk::default(),
            category: category.into(),
            covers: Some(Vec::new()),
            locked: false,
            muted: false,
            grant: None,
            layer: None,
        }
    }

    pub fn is_allowed(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// Whether a yes to this also answers `later`, when that arises beneath the approved process.
    pub fn covers(&self, later: &Self) -> bool {
        let listed = self.covers.as_ref().is_none_or(|categories| categories.contains(&later.category));
        later.decision == Decision::Ask
            && ((listed && !later.locked) || (self.rule == later.rule && self.kind == later.kind))
    }

    /// The first of the strictest.
    pub fn strictest(verdicts: impl IntoIterator<Item = Self>) -> Option<Self> {
        verdicts.into_iter().reduce(|best, next| if next.decision > best.decision { next } else { best })
    }
}

impl From<Verdict> for Checked {
    fn from(verdict: Verdict) -> Self {
        let reason = match verdict.subject.as_str() {
            "" => verdict.reason,
            subject => format!("{subject}: {}", verdict.reason),
        };
        Self { decision: verdict.decision, reason, rule: verdict.rule }
    }
}
