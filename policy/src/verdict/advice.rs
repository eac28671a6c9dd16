//! Puts a verdict into words: what to tell the agent, and how the owner could allow it.

use warden_protocol::mask::masked;
use warden_protocol::{AllowRule, Answer, Checked, Decision, Kind, Layer, Outcome, text};

use super::rule::Rule;
use super::value::Verdict;
use crate::edit;

/// Whether writing this rule down would put a token or a password in a policy file.
pub fn holds_secret(rule: &AllowRule) -> bool {
    let written = match rule {
        // As typed: the quotes of TOML could hide an option's value from the mask.
        AllowRule::Command { pattern, .. } => pattern.clone(),
        // It names a secret, and holds none.
        AllowRule::Unmask { .. } => return false,
        _ => edit::describe(rule),
    };
    masked(&written) != written
}

impl Verdict {
    /// The rule that would allow it, unless that holds a secret or it is refused in silence.
    pub fn storable_rule(&self) -> Option<AllowRule> {
        self.allow_rule
            .clone()
            .filter(|rule| !self.muted && !holds_secret(rule))
    }

    /// How to allow what this refuses. `file` is the user's policy.
    pub fn remedy(&self, file: &[u8]) -> String {
        if let Some(rule) = &self.allow_rule {
            if holds_secret(rule) {
                return "A rule for it would hold a secret, so pass that some other way.".into();
            }
            return format!(
                "The owner can allow it in {} with: {}",
                text::visible(file),
                edit::describe(rule)
            );
        }
        let wider_contract = "Only a new approval of a wider contract allows it.";
        let leave_it = "Leave this to the owner, outside the guard.";
        let remedy = match &self.rule {
            Rule::Fixed | Rule::OwnFiles => "No policy can allow it.",
            Rule::Contract => wider_contract,
            Rule::Written(place) | Rule::Allowlist(place) if place.is_in_contract => wider_contract,
            Rule::Default => leave_it,
            Rule::Written(place) if place.layer == Layer::Builtin => leave_it,
            _ => "Only a change to that rule allows it.",
        };
        remedy.into()
    }

    /// What to tell the agent when its card has not ended in a yes. With no outcome, it stopped waiting.
    pub fn advice(&self, outcome: Option<&Outcome>, file: &[u8]) -> String {
        let is_grantable = [Kind::File, Kind::Network, Kind::Tool].contains(&self.kind())
            && self.allow_rule.is_some();
        let rule = if is_grantable {
            format!(" {}", self.remedy(file))
        } else {
            String::new()
        };
        match outcome {
            Some(Outcome::Answered(_)) => format!("The owner said no; do not try it another way.{rule}"),
            Some(Outcome::Declined { message }) => format!("The owner said no, and adds: {message}"),
            Some(Outcome::Unattended { card, reviewers: Some(reviewers) } | Outcome::Unanswered { card, reviewers: Some(reviewers) }) => format!(
                "It needs a yes from: {reviewers}. They have been asked, so do other work. Once one of them runs `warden approve {card}`, try it again."
            ),
            Some(Outcome::Unattended { card, .. }) => format!(
                "It needs approval and nobody is at hand. The owner has been asked, so do other work. \
                 Once they run `warden approve {card}`, try it again.{rule}"
            ),
            Some(Outcome::Unanswered { card, .. }) => format!(
                "The owner has been asked and did not answer in time, so do other work. \
                 Once they run `warden approve {card}`, try it again.{rule}"
            ),
            Some(Outcome::TimedOut) => format!("The owner did not answer in time. {}", self.remedy(file)),
            Some(Outcome::Failed(problem)) => format!("The owner could not be asked: {problem}."),
            None => {
                "It was interrupted while it waited for the owner. A later yes covers the same command again.".into()
            }
        }
    }

    /// What this comes to once the owner has been asked.
    pub fn after(self, outcome: Option<&Outcome>, file: &[u8]) -> Checked {
        let advice = Some(self.advice(outcome, file));
        let card = outcome.and_then(Outcome::kept_card).cloned();
        match outcome {
            Some(Outcome::Answered(answer)) if *answer != Answer::Deny => Checked {
                decision: Decision::Allow,
                is_approved: true,
                allow_rule: None,
                ..Self {
                    reason: "the owner approved it".into(),
                    ..self
                }
                .into()
            },
            Some(Outcome::Unattended { .. }) | None => Checked {
                advice,
                card,
                ..self.into()
            },
            Some(_) => Checked {
                decision: Decision::Deny,
                advice,
                card,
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
}

impl From<Verdict> for Checked {
    fn from(verdict: Verdict) -> Self {
        let subject = verdict.subject.to_string();
        let separator = if subject.is_empty() { "" } else { ": " };
        Self {
            decision: verdict.decision,
            reason: masked(&format!("{subject}{separator}{}", verdict.reason)),
            rule: verdict.rule.to_string(),
            advice: None,
            is_approved: false,
            card: None,
            allow_rule: verdict.storable_rule(),
            news: Vec::new(),
        }
    }
}
