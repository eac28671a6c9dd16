//! The verdict on a file that nobody has opened yet.

use crate::Exception;
use warden_protocol::{Decision, Kind, text};

use super::objection::FileRuling;
use super::request::{Actor, FileOp, FileRequest, Program, Unopened};
use crate::{Access, Facts, Policy, Rule, Subject, Verdict, paths};

/// The kernel's `PATH_MAX`.
const MAX_PATH: usize = 4096;
/// How much of a longer path its refusal shows, in bytes.
const SHOWN_OF_TOO_LONG: usize = 80;

impl Policy {
    /// The verdict on an absolute path: on where it leads and, if a rule names it, on how it is spelt.
    pub fn path(&self, path: &[u8], access: Access, facts: &dyn Facts) -> Verdict {
        self.path_for(&Program(None), path, access, facts)
    }

    /// The same, with the exceptions for this actor.
    pub fn path_for(
        &self,
        actor: &dyn Actor,
        path: &[u8],
        access: Access,
        facts: &dyn Facts,
    ) -> Verdict {
        if path.len() > MAX_PATH {
            let shown = text::shortened(text::visible(path), SHOWN_OF_TOO_LONG);
            return Verdict::new(
                Decision::Deny,
                Subject::other(Kind::File, shown),
                "it is longer than any path can be",
            );
        }
        let resolved = facts.resolve(path);
        let mut verdict = self.unopened(actor, &resolved, access, facts);
        if verdict.decision != Decision::Deny
            && let Some(entry) = self.sign_in(&resolved)
        {
            let denial = Verdict::new(
                Decision::Deny,
                verdict.subject,
                "it holds the harness's own credentials",
            );
            verdict = self.ruled(denial, entry.origin);
        }
        let spelt = paths::join(b"/", path);
        if spelt != resolved {
            let named = self.unopened(actor, &spelt, access, facts);
            if named.layer().is_some() && named.decision > verdict.decision {
                return named;
            }
        }
        verdict
    }

    fn unopened(
        &self,
        actor: &dyn Actor,
        path: &[u8],
        access: Access,
        facts: &dyn Facts,
    ) -> Verdict {
        let op = match access {
            Access::Read => FileOp::Read,
            Access::Write if facts.kind(path).is_some() => FileOp::Write,
            Access::Write => FileOp::Create,
        };
        let file = &Unopened { path, facts };
        let ruling = match self.rule_on_file(FileRequest {
            op,
            path,
            actor,
            file,
            facts,
        }) {
            FileRuling::Masked(_) if self.context.masks_files => {
                FileRuling::Excepted(Exception::MaskedCopy)
            }
            FileRuling::Masked(_) if self.needs_no_mask(path, facts) => {
                FileRuling::Excepted(Exception::NoSecret)
            }
            FileRuling::Objection(objection)
                if objection.verdict.decision == Decision::Ask
                    && self.is_left_to_view(path, access, facts) =>
            {
                FileRuling::Excepted(Exception::IsolatedView)
            }
            ruling => ruling,
        };
        match ruling {
            FileRuling::Granted => self.file(path, access),
            FileRuling::Excepted(exception) => Verdict::new(
                Decision::Allow,
                Subject::file(path, access),
                exception.description(),
            )
            .by(Rule::Exception(exception)),
            FileRuling::Masked(objection) | FileRuling::Objection(objection) => objection.verdict,
        }
    }
}
