//! Which of git's own files steer it, and what may be written to those.

use super::config::parse;
use bstr::ByteSlice;
use warden_protocol::{Context, text};

use super::config::{Setting, risky_additions};
use super::layout::folder_of;
use crate::content::{MAX_SHOWN_SETTINGS, Role};
use crate::verdict::shown;
use crate::{Facts, Policy, paths};

/// The role of a protected file that git writes in ordinary work.
pub(crate) fn role(path: &[u8], context: &Context) -> Option<Role> {
    let role = match paths::name(path) {
        b".git" => return Some(Role::Pointer),
        b"commondir" => Role::Pointer,
        b"config" | b"config.worktree" => Role::Settings,
        _ => return None,
    };
    let way = paths::relative(path, folder_of(path, context)?)?;
    (!way.split_str("/").any(|step| step == b"hooks")).then_some(role)
}

/// Git makes one link in each new repository, to see whether it can. Its name is `t` and six random letters.
pub(crate) fn is_link_probe(path: &[u8], target: &[u8], context: &Context) -> bool {
    let is_temporary = matches!(paths::name(path), [b't', _, _, _, _, _, _]);
    target == b"testing" && is_temporary && folder_of(path, context).is_some()
}

impl Policy {
    /// Whether git would take `path` for a `.git`.
    pub fn is_dot_git(&self, path: &[u8]) -> bool {
        path.ends_with(b"/.git")
            || self
                .caseless
                .folded(path)
                .is_some_and(|path| path.ends_with(b"/.git"))
    }

    /// Whether the workspace's own repository is steered by this file.
    pub fn steers_own_repository(&self, path: &[u8]) -> bool {
        let top = self
            .context
            .workspace
            .as_ref()
            .map(|top| paths::attach(top, b".git"));
        let mut folders = top.iter().chain(
            self.context
                .git_folders
                .iter()
                .flat_map(|(own, shared)| [own, shared]),
        );
        top.as_ref().is_some_and(|top| top == path)
            || folders.any(|folder| paths::ancestors(path).nth(1) == Some(folder))
    }

    pub(crate) fn git_objection(
        &self,
        path: &[u8],
        role: Role,
        old: &[u8],
        new: &[u8],
        facts: &dyn Facts,
    ) -> Option<String> {
        let is_own = self.steers_own_repository(path);
        if role == Role::Pointer {
            let is_safe = !is_own && self.is_safe_pointer(path, new, facts);
            return (!is_safe).then(|| {
                format!(
                    "it would lead git to other settings and hooks: {}",
                    shown(new.trim_ascii())
                )
            });
        }
        let Some(mut added) = risky_additions(old, new) else {
            return Some("warden cannot read these git settings".into());
        };
        // A later run would sign with it.
        if is_own {
            let known = parse(old).unwrap_or_default();
            let is_new_key =
                |setting: &Setting| setting.key == "user.signingkey" && !known.contains(setting);
            if let Some(setting) = parse(new).into_iter().flatten().find(is_new_key) {
                return Some(format!(
                    "it chooses the key that commits are signed with: {}",
                    shown(&setting.value)
                ));
            }
        }
        // A submodule's git folder names its work tree.
        let is_inside = |value: &[u8]| {
            self.is_in_workspace(&facts.resolve(&paths::attach(&paths::join(path, b".."), value)))
        };
        added
            .retain(|Setting { key, value }| is_own || key != "core.worktree" || !is_inside(value));
        let settings: Vec<_> = added
            .iter()
            .map(|Setting { key, value }| format!("{} = {}", shown(key), shown(value)))
            .collect();
        (!added.is_empty()).then(|| {
            format!(
                "git would later run this, outside the guard: {}",
                text::shortened(settings.join("; "), MAX_SHOWN_SETTINGS)
            )
        })
    }
}
