//! Which Unix sockets may be reached.

use warden_protocol::{AllowRule, Decision, Layer, Risk, places};

use crate::files::standing;
use crate::lists::Entry;
use crate::{Facts, Policy, Rule, Subject, Verdict, paths};

impl Policy {
    /// As `socket`, for one whose server bound it under the name `bound_as`. Renaming a denied socket gains nothing.
    pub fn bound_socket(&self, path: &[u8], bound_as: Option<&[u8]>, facts: &dyn Facts) -> Verdict {
        let verdict = self.socket(path);
        let Some(name) = bound_as else { return verdict };
        if verdict.muted || !name.starts_with(b"/") || name == path {
            return verdict;
        }
        let original = self.socket(name);
        let is_denied_by_rule = original.decision == Decision::Deny && original.layer().is_some();
        if is_denied_by_rule && facts.resolve(name) != path {
            original
        } else {
            verdict
        }
    }

    /// The verdict on a Unix socket that the run did not make: a path with no links, or `@name`.
    pub fn socket(&self, path: &[u8]) -> Verdict {
        let verdict = |decision, reason: &str| Verdict {
            risk: Risk::High,
            ..Verdict::new(decision, Subject::Socket(path.into()), reason)
        };
        let sealed = self
            .context
            .sealed
            .iter()
            .any(|place| paths::is_within(path, place));
        if sealed || paths::name(path) == places::SOCKET_NAME.as_bytes() {
            return verdict(Decision::Deny, "it is warden's own approval channel").by(Rule::Fixed);
        }
        let grant = paths::anchored(path, &self.context).map(AllowRule::Socket);
        let grants: Vec<&Entry> = self
            .sockets
            .granted
            .matching(path)
            .filter(|grant| self.may_grant(grant.origin))
            .collect();
        for (lists, muted) in [(&self.sockets.denied, false), (&self.sockets.muted, true)] {
            if let Some(deny) = standing(lists.covering(path), &grants) {
                let built_in = deny.origin.layer == Layer::Builtin;
                let reason = if built_in && !muted {
                    "this socket is a way out of the guard"
                } else {
                    "the policy refuses this socket"
                };
                let allow_rule = if built_in && !self.locked {
                    grant
                } else {
                    None
                };
                return self.ruled(
                    Verdict {
                        muted,
                        allow_rule,
                        ..verdict(Decision::Deny, reason)
                    },
                    deny.origin,
                );
            }
        }
        match grants.last() {
            Some(grant) => self.ruled(
                verdict(Decision::Allow, "the policy allows this socket"),
                grant.origin,
            ),
            None => self.unmatched(
                verdict(
                    Decision::Ask,
                    "the program behind it runs outside the guard",
                ),
                grant,
            ),
        }
    }
}
