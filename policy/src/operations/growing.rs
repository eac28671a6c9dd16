//! The places outside the workspace that become a run's own as it goes: new caches, and worktrees.

use bstr::BString;

use super::request::{FileOp, FileRequest};
use crate::git::WorkTree;
use crate::{Access, Category, Facts, Policy, paths};

/// How many of each a run may have.
const MAX_ADDED: usize = 256;
/// Shells and Node look for programs and packages in folders with these names.
const SEARCHED_NAMES: [&[u8]; 2] = [b"bin", b"node_modules"];

impl Policy {
    pub(crate) fn cache_folder(&self) -> BString {
        let moved = self
            .context
            .variables
            .get("XDG_CACHE_HOME")
            .filter(|folder| folder.starts_with(b"/"));
        moved.map_or_else(
            || paths::attach(&self.context.home, b".cache"),
            |folder| paths::join(b"/", folder),
        )
    }

    /// Whether no rule is about this path or about anything beneath it.
    fn is_unclaimed(&self, path: &[u8]) -> bool {
        self.context.caches.len() + self.context.worktrees.len() < MAX_ADDED
            && self.context.terms.is_none()
            && self.allowlist.is_none()
            && !self.leads_to_closed_place(path)
            && !self.leads_to_grant(path, Access::Read)
            && [Access::Read, Access::Write]
                .into_iter()
                .all(|access| self.file(path, access).layer().is_none())
    }

    /// Whether a folder that is made at `path` is its maker's cache from then on.
    pub(super) fn may_become_cache(&self, path: &[u8]) -> bool {
        paths::ancestors(path).nth(1) == Some(&self.cache_folder())
            && !self.file(path, Access::Write).muted
            && self.is_unclaimed(path)
    }

    /// Whether a worktree that git adds at `path`, from `folder`, becomes part of the workspace. It must be of this
    /// repository, and new or empty, and lie beside the workspace in no hidden folder and in no other project.
    pub fn may_become_worktree(&self, folder: &[u8], path: &[u8], facts: &dyn Facts) -> bool {
        let Some(around) = self
            .context
            .workspace
            .as_ref()
            .and_then(|top| paths::ancestors(top).nth(1))
        else {
            return false;
        };
        let Some(way) = paths::relative(path, around).filter(|way| !way.is_empty()) else {
            return false;
        };
        let is_plain = way
            .split(|byte| *byte == b'/')
            .all(|name| !name.starts_with(b".") && !SEARCHED_NAMES.contains(&name));
        let is_in_other_project = paths::ancestors(path)
            .take_while(|above| *above != around)
            .any(|above| facts.kind(&paths::attach(above, b".git")).is_some());
        let is_free = self.is_granted(path, Access::Write) && self.is_scratch(path);
        is_plain
            && !is_in_other_project
            && facts.list(path).is_empty()
            && self.is_own_repository(folder, facts)
            && (is_free || self.is_unclaimed(path))
    }

    /// Whether git, started in `folder`, works on the workspace's repository or on one of its submodules.
    pub fn is_own_repository(&self, folder: &[u8], facts: &dyn Facts) -> bool {
        let own = self.shared_git_folder();
        let found = WorkTree::around(folder, facts);
        own.zip(found)
            .is_some_and(|(own, found)| paths::is_within(&found.shared, &own))
    }

    /// The git folder that all of the repository's worktrees share.
    pub fn shared_git_folder(&self) -> Option<BString> {
        match &self.context.git_folders {
            Some((_, shared)) => Some(shared.clone()),
            None => Some(paths::attach(self.context.workspace.as_ref()?, b".git")),
        }
    }

    /// A worktree has no index until git has checked it out.
    pub(super) fn is_worktree_checkout(&self, request: FileRequest<'_>) -> bool {
        let FileRequest {
            op,
            path,
            actor,
            file,
            facts,
        } = request;
        let Some(top) = self
            .context
            .worktrees
            .iter()
            .find(|top| paths::is_beneath(path, top))
        else {
            return false;
        };
        if self.is_dot_git(path) || self.file(path, Access::Write).category != Category::Protected {
            return false;
        }
        if op == FileOp::Remove {
            return file.was_made_by_run(path);
        }
        let is_git = actor.program().is_some_and(|program| {
            paths::name(&program) == b"git" && !self.is_open_to_change(&program)
        });
        let is_fresh = || {
            WorkTree::around(top, facts)
                .is_some_and(|tree| facts.kind(&paths::attach(&tree.own, b"index")).is_none())
        };
        matches!(op, FileOp::Create | FileOp::CreateLink) && is_git && is_fresh()
    }
}
