//! Whether a change in a layer may be applied.

use bstr::ByteSlice;
use warden_protocol::{Apart, Decision};

use crate::files::RUNS_LATER;
use crate::operations::{FileOp, FileRequest, FileRuling};
use crate::{Access, Area, Category, Policy, paths};

/// The folders in which harnesses keep scripts that their shells load.
const SHELL_SNAPSHOTS: [&str; 2] = ["/shell-snapshots/", "/shell_snapshots/"];

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// Work in the project, which an ordinary run would have done with no card.
    Ordinary,
    /// With the reason.
    Apart(Apart, String),
    /// A temporary file, a cache, or a tool's bookkeeping.
    Passing,
}

impl Standing {
    pub fn outside() -> Self {
        Self::Apart(Apart::Outside, "it is outside the workspace".into())
    }
}

impl Policy {
    fn is_passing(&self, path: &[u8]) -> bool {
        !self.is_in_project(path)
            && (self.area(path) != Area::Work
                || paths::is_within(path, &self.cache_folder())
                || self.files.mute.covering(path).next().is_some())
    }

    /// Whether all that a run can put in this folder is passing.
    pub fn holds_only_passing(&self, folder: &[u8]) -> bool {
        let context = &self.context;
        let git_folders = context.git_folders.iter().map(|(_, shared)| shared);
        let mut places = context
            .workspace
            .iter()
            .chain(git_folders)
            .chain([&context.home]);
        self.is_passing(folder)
            && !places.any(|place| paths::is_within(place, folder))
            && !self.is_shell_snapshot(&paths::attach(folder, b""))
            && self.files.ask.covering(folder).next().is_none()
            && self.files.ask.passing_through(folder).is_none()
    }

    fn is_shell_snapshot(&self, path: &[u8]) -> bool {
        SHELL_SNAPSHOTS
            .iter()
            .any(|folder| path.contains_str(folder))
            && !self.is_in_project(path)
            && self.is_cache(path)
    }

    /// `old` is what the real file has, and the request's file has the new content.
    pub fn standing(&self, request: FileRequest<'_>, old: &dyn Fn() -> Vec<u8>) -> Standing {
        let FileRequest { op, path, .. } = request;
        if self.sign_in(path).is_some() {
            return Standing::Passing;
        }
        if self.is_shell_snapshot(path) && op != FileOp::Remove {
            return Standing::Apart(Apart::Protected, RUNS_LATER.into());
        }
        let mut objection = match self.rule_on_file(request) {
            FileRuling::Objection(objection) => Some(objection.verdict),
            _ => None,
        };
        if let Some(verdict) = &mut objection
            && let Some(role) = self.content_role(request.actor, path)
            && matches!(op, FileOp::Create | FileOp::Write)
            && let Some(new) = request.file.content()
        {
            match self.content_objection(path, role, &old(), &new, request.facts) {
                Some(reason) => verdict.reason = reason,
                None => objection = None,
            }
        }
        match objection {
            Some(verdict) if verdict.decision == Decision::Deny => {
                if verdict.muted {
                    return Standing::Passing;
                }
                Standing::Apart(Apart::Denied, verdict.reason)
            }
            Some(verdict) if verdict.category != Category::Ungranted => {
                Standing::Apart(Apart::Protected, verdict.reason)
            }
            _ if self.is_in_project(path) => Standing::Ordinary,
            _ if self.is_passing(path) => Standing::Passing,
            _ if op.is_on_folder() && self.leads_to_grant(path, Access::Write) => Standing::Passing,
            _ => Standing::outside(),
        }
    }
}
