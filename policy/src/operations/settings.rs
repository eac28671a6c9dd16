//! The protected files that their programs rewrite in ordinary work, and when their new content is judged.

use bstr::BString;
use bstr::ByteSlice;

use super::objection::FileObjection;
use super::request::Actor;
use crate::content::Role;
use crate::{Access, Category, Facts, Policy, Verdict, paths};

/// Why a path may not simply be changed.
pub struct Protection {
    pub verdict: Verdict,
    /// Present if it is judged by its content.
    pub role: Option<Role>,
}

/// How a program is about to write a file in place.
#[derive(Clone, Copy)]
pub enum Rewrite {
    /// `replaces_removed` says that the run has removed a file of that name, whose content is known.
    Create {
        replaces_removed: bool,
    },
    Open {
        truncates: bool,
        reads: bool,
    },
}

/// One that poses as husky is still held to the old content.
fn is_husky(actor: &dyn Actor) -> bool {
    let words = actor.arguments();
    let Some((program, arguments)) = words.split_first() else {
        return false;
    };
    matches!(paths::name(program), b"node" | b"bun")
        && arguments.iter().any(|word| word.contains_str("husky"))
}

impl Policy {
    /// It is `None` for a path that may be changed freely.
    pub fn protection(&self, path: &[u8]) -> Option<Protection> {
        let verdict = if !self.is_granted(path, Access::Write) {
            self.file(path, Access::Write)
        } else if self.is_dot_git(path) {
            self.protected_parent(path)?
        } else {
            return None;
        };
        let role = if verdict.category == Category::Protected {
            self.role(path)
        } else {
            None
        };
        Some(Protection { verdict, role })
    }

    /// The same, for this actor. Only husky has its hooks judged by content: any other program is better asked at once.
    pub fn protection_from(&self, actor: &dyn Actor, path: &[u8]) -> Option<Protection> {
        let mut protection = self.protection(path)?;
        if protection.role == Some(Role::HuskyHook) && !is_husky(actor) {
            protection.role = None;
        }
        Some(protection)
    }

    /// The folder of hooks that this actor sets up, if it is husky or git-lfs and `path` is there. That is one question.
    pub fn hooks_set_up_by(&self, actor: &dyn Actor, path: &[u8]) -> Option<BString> {
        let folder = paths::ancestors(path).nth(1)?;
        if is_husky(actor) {
            // Its first step is to name that folder in git's settings.
            let hooks = paths::attach(self.context.workspace.as_ref()?, b".husky/_");
            return (folder == hooks || self.steers_own_repository(path)).then_some(hooks);
        }
        let is_lfs = actor
            .program()
            .is_some_and(|program| paths::name(&program) == b"git-lfs");
        (is_lfs && paths::name(folder) == b"hooks").then(|| folder.into())
    }

    /// The role by which this actor's change to `path` is judged, if it is judged by content.
    pub fn content_role(&self, actor: &dyn Actor, path: &[u8]) -> Option<Role> {
        // The quicker test first: few files have a role.
        self.role(path)?;
        self.protection_from(actor, path)?.role
    }

    /// Whether a write in place goes ahead for now, and is judged by its content when the file is closed.
    pub fn is_judged_on_close(&self, actor: &dyn Actor, path: &[u8], rewrite: Rewrite) -> bool {
        let Some(role) = self.content_role(actor, path) else {
            return false;
        };
        match (role, rewrite) {
            (Role::Settings, Rewrite::Create { .. }) => true,
            (Role::Settings, Rewrite::Open { .. }) => false,
            (
                Role::Pointer | Role::Harness,
                Rewrite::Open {
                    truncates: false, ..
                },
            ) => false,
            (Role::Pointer | Role::Harness, _) => !self.steers_own_repository(path),
            (Role::HuskyHook, Rewrite::Create { replaces_removed }) => replaces_removed,
            (Role::HuskyHook, Rewrite::Open { reads, .. }) => !reads,
        }
    }

    /// Why `new` may not replace `old` in a file that has this role.
    pub fn rule_on_content(
        &self,
        path: &[u8],
        role: Role,
        old: &[u8],
        new: &[u8],
        facts: &dyn Facts,
    ) -> Option<FileObjection> {
        let reason = self.content_objection(path, role, old, new, facts)?;
        self.object_to_content(path, new, reason)
    }

    /// An objection to which a yes is for this content alone. There is none if the path may be changed freely.
    pub fn object_to_content(
        &self,
        path: &[u8],
        content: &[u8],
        reason: String,
    ) -> Option<FileObjection> {
        let verdict = Verdict {
            reason,
            ..self.protection(path)?.verdict
        };
        Some(FileObjection::to_content(path, content, verdict))
    }
}
