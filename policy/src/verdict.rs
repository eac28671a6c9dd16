//! What the rules say about one thing.

use serde::{Deserialize, Serialize};
use warden_protocol::mask::masked;
use warden_protocol::{AllowRule, Answer, Checked, Decision, Kind, Layer, Outcome, Risk, text};

use crate::Target;
use crate::always::holds_secret;

/// Why a file asks.
pub mod category {
    pub const UNGRANTED: &str = "file";
    /// A built-in rule: the file makes code run later.
    pub const PROTECTED: &str = "protected";
    /// A rule that a person wrote.
    pub const GUARDED: &str = "guarded";
    pub const SECRET: &str = "secret";
    /// New content for a file of settings.
    pub const SETTING: &str = "git-setting";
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
    /// The command, path or address that was judged, as text for people.
    pub subject: String,
    #[serde(default)]
    pub target: Target,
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
    pub grant: Option<AllowRule>,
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
            Kind::Tool => "tool",
            Kind::Contract => "contract",
            Kind::Action => "privilege",
        };
        Self {
            decision,
            kind,
            subject: subject.into(),
            target: Target::Other,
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

    pub fn about(self, target: Target) -> Self {
        Self { target, ..self }
    }

    pub fn is_allowed(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// Whether a yes to this also answers `later`, when that arises beneath the approved process.
    pub fn covers(&self, later: &Self) -> bool {
        let listed = self
            .covers
            .as_ref()
            .is_none_or(|categories| categories.contains(&later.category));
        // A command's helpers meet its rule again. One socket has nothing to do with the next.
        let is_repeat = self.rule == later.rule
            && self.kind == later.kind
            && (self.kind != Kind::Socket || self.target.includes(&later.target));
        later.decision == Decision::Ask && ((listed && !later.locked) || is_repeat)
    }

    /// How to allow what this refuses. `file` is the user's policy.
    pub fn remedy(&self, file: &[u8]) -> String {
        match &self.grant {
            Some(grant) if holds_secret(grant) => {
                "A rule for it would hold a secret, so pass that some other way.".into()
            }
            Some(grant) => format!(
                "The owner can allow it in {} with: {}",
                text::visible(file),
                crate::edit::describe(grant)
            ),
            None if self.rule == "built in" => "No policy can allow it.".into(),
            None if self.rule.starts_with(crate::CONTRACT) => {
                "Only a new approval of a wider contract allows it.".into()
            }
            None if self.rule.starts_with("builtin/") => {
                "Leave this to the owner, outside the guard.".into()
            }
            None => "Only a change to that rule allows it.".into(),
        }
    }

    /// What to tell the agent when its card has not ended in a yes. With no outcome, it stopped waiting.
    pub fn advice(&self, outcome: Option<&Outcome>, file: &[u8]) -> String {
        let is_grantable =
            [Kind::File, Kind::Network, Kind::Tool].contains(&self.kind) && self.grant.is_some();
        let rule = if is_grantable {
            format!(" {}", self.remedy(file))
        } else {
            String::new()
        };
        match outcome {
            Some(Outcome::Answered(_)) => format!("The owner said no; do not try it another way.{rule}"),
            Some(Outcome::Unattended { card }) => format!(
                "It needs approval and nobody is at hand. Once the owner runs `warden approve {card}`, try it again.{rule}"
            ),
            Some(Outcome::TimedOut) => format!("The owner did not answer in time. {}", self.remedy(file)),
            Some(Outcome::Failed(problem)) => format!("The owner could not be asked: {problem}."),
            None => {
                "It was interrupted while it waited for the owner. A later yes covers the same command again."
                    .into()
            }
        }
    }

    /// What this comes to once the owner has been asked.
    pub fn after(self, outcome: Option<&Outcome>, file: &[u8]) -> Checked {
        let advice = Some(self.advice(outcome, file));
        match outcome {
            Some(Outcome::Answered(answer)) if *answer != Answer::Deny => Checked {
                decision: Decision::Allow,
                is_approved: true,
                ..Self {
                    reason: "the owner approved it".into(),
                    ..self
                }
                .into()
            },
            Some(Outcome::Unattended { .. }) | None => Checked {
                advice,
                ..self.into()
            },
            Some(_) => Checked {
                decision: Decision::Deny,
                advice,
                ..self.into()
            },
        }
    }

    /// What this comes to with no card.
    pub fn unasked(self, file: &[u8]) -> Checked {
        let advice = (!self.is_allowed()).then(|| self.remedy(file));
        Checked {
            advice,
            ..self.into()
        }
    }

    /// The one verdict for something that has all of these.
    pub fn sum(verdicts: Vec<Self>) -> Self {
        Self::strictest(verdicts)
            .unwrap_or_else(|| Self::new(Decision::Allow, Kind::Tool, "", "it touches nothing"))
    }

    /// The first of the strictest.
    pub fn strictest(verdicts: impl IntoIterator<Item = Self>) -> Option<Self> {
        verdicts.into_iter().reduce(|best, next| {
            if next.decision > best.decision {
                next
            } else {
                best
            }
        })
    }
}

impl From<Verdict> for Checked {
    fn from(verdict: Verdict) -> Self {
        let reason = match verdict.subject.as_str() {
            "" => verdict.reason,
            subject => format!("{subject}: {}", verdict.reason),
        };
        Self {
            decision: verdict.decision,
            reason: masked(&reason),
            rule: verdict.rule,
            advice: None,
            is_approved: false,
        }
    }
}
