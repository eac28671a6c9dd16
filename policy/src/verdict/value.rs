//! The verdict itself.

use serde::{Deserialize, Serialize};
use warden_protocol::{AllowRule, ApproverList, Decision, Kind, Layer, Risk};

use super::category::{Category, Covers};
use super::rule::Rule;
use super::subject::Subject;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Verdict {
    pub decision: Decision,
    pub subject: Subject,
    pub rule: Rule,
    pub category: Category,
    /// For people only.
    pub reason: String,
    pub risk: Risk,
    pub covers: Covers,
    /// The system policy wants this asked every time: no yes to something else covers it.
    pub locked: bool,
    #[serde(default)]
    pub approvers: ApproverList,
    /// Refused without a word to the agent.
    pub muted: bool,
    /// The narrowest rule that would allow it from the user's policy, where one could.
    pub allow_rule: Option<AllowRule>,
}

impl Verdict {
    /// A verdict that no written rule gave.
    pub fn new(decision: Decision, subject: Subject, reason: impl Into<String>) -> Self {
        let category = match subject.kind() {
            Kind::Command | Kind::Contract | Kind::Action | Kind::Ceiling => Category::Command,
            Kind::File => Category::Ungranted,
            Kind::Socket => Category::Socket,
            Kind::Network => Category::Hosts,
            Kind::Trace => Category::Trace,
            Kind::Tool => Category::Tool,
        };
        Self {
            decision,
            subject,
            rule: Rule::Default,
            category,
            reason: reason.into(),
            risk: Risk::default(),
            covers: Covers::NOTHING,
            locked: false,
            approvers: ApproverList::General,
            muted: false,
            allow_rule: None,
        }
    }

    /// A refusal that no policy can lift.
    pub fn fixed_denial(subject: Subject, reason: impl Into<String>) -> Self {
        Self::new(Decision::Deny, subject, reason).by(Rule::Fixed)
    }

    /// A refusal for a contract's sake, which no card lifts.
    pub fn breach(subject: Subject, reason: &str) -> Self {
        Self::new(Decision::Deny, subject, reason).by(Rule::Contract)
    }

    pub fn by(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    pub fn kind(&self) -> Kind {
        self.subject.kind()
    }

    /// The layer of the deciding rule, or `None` where no rule names the subject.
    pub fn layer(&self) -> Option<Layer> {
        self.rule.layer()
    }

    pub fn is_allowed(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// Whether a yes to this also answers `later`, when that arises beneath the approved process.
    pub fn covers(&self, later: &Self) -> bool {
        if later.decision != Decision::Ask {
            return false;
        }
        if self.covers.includes(&later.category) && !later.locked {
            return true;
        }
        // A command's helpers meet its rule again. One socket has nothing to do with the next.
        let is_one_of_many =
            self.kind() == Kind::Socket || matches!(self.subject, Subject::Other { .. });
        self.rule == later.rule
            && self.kind() == later.kind()
            && (!is_one_of_many || self.subject.includes(&later.subject))
    }

    /// The one verdict for something that has all of these.
    pub fn sum(verdicts: Vec<Self>) -> Self {
        Self::strictest(verdicts).unwrap_or_else(|| {
            Self::new(
                Decision::Allow,
                Subject::whole(Kind::Tool),
                "it touches nothing",
            )
        })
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
