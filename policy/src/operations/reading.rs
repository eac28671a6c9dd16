//! Reading files, and listing folders.

use super::objection::FileObjection;
use warden_protocol::Layer;

use super::objection::FileRuling;
use super::request::{FileOp, FileRequest};
use crate::{Access, Category, Exception, Policy, Verdict, paths};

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
        let mut verdict = self.file(path, Access::Read);
        if verdict.is_allowed() {
            return FileRuling::Granted;
        }
        if let Some(exception) = self.reading_exception(request, &verdict) {
            return FileRuling::Excepted(exception);
        }
        if self.is_masked(path) {
            return FileRuling::Masked(FileObjection::new(path, op, verdict).into());
        }
        // ssh tries each usual key, and then goes on to its agent.
        verdict.muted |= verdict.layer() == Some(Layer::Builtin)
            && self.may_be_private_key(path)
            && self.is_owners_ssh(request);
        FileRuling::object(path, op, verdict)
    }

    /// No exception overrides a rule that a person wrote.
    fn reading_exception(&self, request: FileRequest<'_>, verdict: &Verdict) -> Option<Exception> {
        let FileRequest {
            path, actor, file, ..
        } = request;
        if verdict.layer().is_none() && file.is_launched(path) {
            return Some(Exception::LaunchedProgram);
        }
        if verdict.layer() > Some(Layer::Builtin) {
            return None;
        }
        let is_included = self
            .context
            .git_includes
            .iter()
            .any(|included| included == path);
        if is_included
            && !self.is_masked(path)
            && actor
                .program()
                .is_some_and(|program| paths::name(&program) == b"git")
        {
            return Some(Exception::GitInclude);
        }
        verdict.layer()?;
        let is_public = path.ends_with(b".pub") || path.ends_with(b"/allowed_signers");
        if self.is_ssh_setting(path) && (is_public || self.is_owners_ssh(request)) {
            return Some(Exception::SshSettings);
        }
        // Test suites write `.env` files into scratch folders, and read them back.
        let is_fixture =
            verdict.category == Category::Secret && self.is_scratch(path) && file.is_born_in_run();
        is_fixture.then_some(Exception::TestFixture)
    }
}
