//! Reading files, and listing folders.

use warden_protocol::Layer;

use super::objection::FileRuling;
use super::request::{FileOp, FileRequest};
use crate::{Access, Category, Exception, Policy, Verdict, paths};

const SSH: &[u8] = b"/usr/bin/ssh";

impl Policy {
    pub(super) fn rule_on_reading(&self, request: FileRequest<'_>) -> FileRuling {
        let FileRequest { op, path, .. } = request;
        if op == FileOp::List {
            return match self.listing_objection(path) {
                Some(verdict) => FileRuling::object(path, op, verdict),
                None => FileRuling::Granted,
            };
        }
        if self.is_granted(path, Access::Read) {
            return FileRuling::Granted;
        }
        let verdict = self.file(path, Access::Read);
        if verdict.is_allowed() {
            return FileRuling::Granted;
        }
        match self.reading_exception(request, &verdict) {
            Some(exception) => FileRuling::Excepted(exception),
            None => FileRuling::object(path, op, verdict),
        }
    }

    /// No exception overrides a rule that a person wrote.
    fn reading_exception(&self, request: FileRequest<'_>, verdict: &Verdict) -> Option<Exception> {
        let FileRequest {
            path,
            actor,
            file,
            facts,
            ..
        } = request;
        if verdict.layer().is_none() && file.is_launched(path) {
            return Some(Exception::LaunchedProgram);
        }
        if verdict.layer() != Some(Layer::Builtin) {
            return None;
        }
        if self.is_ssh_setting(path) && actor.program().is_some_and(|program| program == SSH) {
            return Some(Exception::SshSettings);
        }
        if verdict.category != Category::Secret {
            return None;
        }
        // Test suites write `.env` files into scratch folders, and read them back.
        if !self.is_work(path) && file.is_born_in_run() {
            return Some(Exception::TestFixture);
        }
        let is_git = actor
            .program()
            .is_some_and(|program| paths::name(&program) == b"git");
        if is_git
            && file
                .content()
                .is_some_and(|content| self.is_staged(path, &content, facts))
        {
            return Some(Exception::GitRereading);
        }
        None
    }

    /// Whether this is one of ssh's files that hold no key.
    fn is_ssh_setting(&self, path: &[u8]) -> bool {
        let in_home = paths::relative(path, &self.context.home);
        let Some(name) = in_home.and_then(|rest| rest.strip_prefix(b".ssh/")) else {
            return false;
        };
        name == b"config" || name.starts_with(b"known_hosts") || name.ends_with(b".pub")
    }
}
