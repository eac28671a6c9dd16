//! The owner's ssh, and those of its files that it may read inside a run.

use bstr::ByteSlice;
use warden_protocol::Layer;

use super::request::FileRequest;
use crate::{Access, Policy, paths};

/// Git and others find it there even if the launch has no search path.
const USUAL_FOLDER: &[u8] = b"/usr/bin";

impl Policy {
    /// Whether the actor is an ssh that the launch's search path leads to, and that the run cannot have supplied.
    pub(super) fn is_owners_ssh(&self, request: FileRequest<'_>) -> bool {
        let FileRequest { actor, facts, .. } = request;
        let Some(program) = actor.program() else {
            return false;
        };
        if paths::name(&program) != b"ssh"
            || self.may_be_runs_own(&program)
            || facts.may_be_new(&program)
        {
            return false;
        }
        let search_path = self.context.variables.get("PATH");
        let folders = search_path.into_iter().flat_map(|path| path.split_str(":"));
        folders.chain([USUAL_FOLDER]).any(|folder| {
            folder.starts_with(b"/")
                && !self.is_open_to_change(&facts.resolve(folder))
                && facts.resolve(&paths::join(folder, b"ssh")) == program
        })
    }

    /// Whether this is one of ssh's files that hold no key.
    pub(crate) fn is_ssh_setting(&self, path: &[u8]) -> bool {
        let in_home = paths::relative(path, &self.context.home);
        let Some(name) = in_home.and_then(|rest| rest.strip_prefix(b".ssh/")) else {
            return false;
        };
        name == b"config"
            || name == b"allowed_signers"
            || name.starts_with(b"known_hosts")
            || name.ends_with(b".pub")
    }

    /// Whether this is such a file, and no rule that a person wrote is about it.
    pub(crate) fn is_open_to_ssh(&self, path: &[u8]) -> bool {
        self.is_ssh_setting(path) && self.file(path, Access::Read).layer() == Some(Layer::Builtin)
    }
}
