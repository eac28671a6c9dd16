//! Applies the policy to what a call has been found to mean.

use std::io;

use bstr::ByteSlice;
use rustix::fs::{Access as Rights, FileType, OFlags};
use warden_host::Pinned;
use warden_policy::content::Role;
use warden_policy::git;
use warden_policy::{Access, Facts, Policy, Verdict, category, paths};
use warden_protocol::{Decision, Layer};
use warden_sys::procfs;
use warden_undo::Saver;

use super::passes::Objection;
use super::resolve::Place;
use super::{Halt, Job, fail};

#[derive(Clone, Copy, PartialEq)]
pub enum Deed {
    /// Making or removing a folder, which is empty then.
    Folder,
    /// Giving the name to a symbolic link.
    Link,
    /// Giving the name to anything else.
    Create,
    Remove,
    /// Changing content or attributes.
    Change,
}

impl Deed {
    pub fn of_making(kind: FileType) -> Self {
        match kind {
            FileType::Directory => Self::Folder,
            FileType::Symlink => Self::Link,
            _ => Self::Create,
        }
    }

    pub fn of_removing(kind: FileType) -> Self {
        if kind == FileType::Directory {
            Self::Folder
        } else {
            Self::Remove
        }
    }
}

/// What the kernel would refuse anyway gets the kernel's answer, and no card.
pub fn unless_impossible(
    judged: Result<(), Halt>,
    possible: impl FnOnce() -> io::Result<()>,
) -> Result<(), Halt> {
    judged.or_else(|halt| possible().map_err(Into::into).and(Err(halt)))
}

pub fn has_rights(file: &Pinned, rights: Rights) -> io::Result<()> {
    Ok(rustix::fs::access(file.handle(), rights)?)
}

/// The verdict on changing a file, and its role if it is judged by content.
pub fn protection(policy: &Policy, path: &[u8]) -> Option<(Verdict, Option<Role>)> {
    let verdict = match policy.is_granted(path, Access::Write) {
        true if policy.is_dot_git(path) => policy.shelter(path)?,
        true => return None,
        false => policy.file(path, Access::Write),
    };
    let role = policy
        .role(path)
        .filter(|_| verdict.category == category::PROTECTED);
    Some((verdict, role))
}

impl Job<'_> {
    pub(super) fn is_born_in_run(&self, file: &Pinned) -> bool {
        (file.stat.stx_btime.tv_sec, file.stat.stx_btime.tv_nsec) >= self.files.began
    }

    pub(super) fn read_objection(&self, path: &[u8], file: &Pinned) -> Option<Verdict> {
        if file.kind() == FileType::Directory {
            return self.policy.listing_objection(path);
        }
        let verdict = (!self.policy.is_granted(path, Access::Read))
            .then(|| self.policy.file(path, Access::Read))?;
        let is_command =
            verdict.layer.is_none() && self.files.programs.iter().any(|program| program == path);
        // Test suites write `.env` files into scratch folders, and read them back.
        let is_fixture = verdict.category == category::SECRET
            && verdict.layer == Some(Layer::Builtin)
            && !self.policy.is_work(path)
            && self.is_born_in_run(file);
        let is_tracked = || {
            verdict.category == category::SECRET
                && verdict.layer == Some(Layer::Builtin)
                && self.is_git_rereading(path, file)
        };
        let is_for_ssh = || {
            let way = paths::relative(path, &self.policy.context().home)
                .and_then(|way| way.strip_prefix(b".ssh/"));
            let holds_no_key = way.is_some_and(|name| {
                name == b"config" || name.starts_with(b"known_hosts") || name.ends_with(b".pub")
            });
            holds_no_key
                && verdict.layer == Some(Layer::Builtin)
                && procfs::link(self.call.tid, "exe")
                    .is_ok_and(|program| program == b"/usr/bin/ssh")
        };
        (!verdict.is_allowed() && !is_for_ssh() && !is_command && !is_fixture && !is_tracked())
            .then_some(verdict)
    }

    pub(super) fn may_read(&self, place: &Place) -> Result<(), Halt> {
        let file = place.file()?;
        let named = |alias: &bstr::BString| {
            self.read_objection(alias, file)
                .filter(|verdict| verdict.layer.is_some())
        };
        let objections = self
            .read_objection(&place.path, file)
            .map(|verdict| (&place.path, verdict));
        let mut objections = objections.into_iter().chain(
            place
                .aliases
                .iter()
                .filter_map(|alias| Some((alias, named(alias)?))),
        );
        let is_tree = file.kind() == FileType::Directory;
        let judged = objections.try_for_each(|(path, verdict)| {
            self.require(Objection::new(path, Access::Read, is_tree, verdict))
        });
        unless_impossible(judged, || has_rights(file, Rights::READ_OK))
    }

    pub(super) fn protection(&self, path: &[u8]) -> Option<(Verdict, Option<Role>)> {
        let (verdict, role) = protection(&self.policy, path)?;
        Some((
            verdict,
            role.filter(|role| *role != Role::Shim || self.is_husky()),
        ))
    }

    /// Any other program is better asked at once. One that poses as husky is still held to the old content.
    fn is_husky(&self) -> bool {
        let words = procfs::strings(self.call.tid, "cmdline").unwrap_or_default();
        words.split_first().is_some_and(|(program, arguments)| {
            matches!(paths::name(program), b"node" | b"bun")
                && arguments.iter().any(|word| word.contains_str("husky"))
        })
    }

    pub(super) fn change_objection(
        &self,
        saver: &Saver,
        path: &[u8],
        deed: Deed,
    ) -> Option<Objection> {
        let objection = |path: &[u8], verdict| Objection {
            deed,
            ..Objection::new(path, Access::Write, deed == Deed::Folder, verdict)
        };
        let shelter = || self.policy.shelter(path).filter(|_| deed == Deed::Link);
        let Some((verdict, role)) = self.protection(path) else {
            return (deed == Deed::Link)
                .then(shelter)
                .flatten()
                .map(|verdict| objection(path, verdict));
        };
        // No rule can say "only those that the run makes", and the others may be other agents'.
        let is_adding_worktree = || {
            let is_unruled = verdict.decision == Decision::Ask && verdict.layer.is_none();
            git::worktree_of(path, self.policy.context())
                .filter(|_| is_unruled && deed != Deed::Link)
                .is_some_and(|top| {
                    if top == path {
                        deed == Deed::Folder
                    } else {
                        saver.is_new(top)
                    }
                })
        };
        let is_harmless = match (verdict.category.as_str(), deed) {
            (category::PROTECTED, Deed::Folder) => {
                self.policy.is_in_project(path) || (role.is_none() && self.policy.is_cache(path))
            }
            (category::PROTECTED, Deed::Remove) => role.is_some_and(|role| match role {
                _ if saver.is_new(path) => true,
                Role::Settings | Role::Pointer => !self.policy.steers_own_repository(path),
                Role::Harness => false,
                // Husky removes this one first. A hook that needs it fails without it.
                Role::Shim => path.ends_with(b"/husky.sh"),
            }),
            (category::UNGRANTED, _) if is_adding_worktree() => true,
            (category::UNGRANTED, Deed::Folder) => {
                verdict.layer.is_none() && self.policy.leads_to_grant(path, Access::Write)
            }
            _ => false,
        };
        if verdict.category == category::UNGRANTED && verdict.layer.is_none() {
            if let Some(verdict) = shelter() {
                return Some(objection(path, verdict));
            }
            // The lock through which a file is replaced counts as that file.
            let locked = path.strip_suffix(b".lock").filter(|file| {
                !is_harmless
                    && matches!(deed, Deed::Create | Deed::Remove)
                    && self.gate.machine.kind(file) == Some(warden_policy::FileKind::Other)
            });
            if let Some(file) = locked {
                return self
                    .protection(file)
                    .map(|(verdict, _)| objection(file, verdict));
            }
        }
        (!is_harmless).then(|| objection(path, verdict))
    }

    /// Judges making, removing or replacing a name.
    pub(super) fn may_change_name(
        &self,
        saver: &Saver,
        place: &Place,
        deed: Deed,
    ) -> Result<(), Halt> {
        let (folder, _) = place.entry()?;
        // Devices are granted for their use. Root could otherwise remove them.
        if paths::is_within(&place.path, b"/dev") && !paths::is_beneath(&place.path, b"/dev/shm") {
            return fail(libc::EACCES);
        }
        self.may_use_shared_memory(place, OFlags::empty())?;
        if folder.stat.stx_nlink == 0 && place.path.contains_str(super::resolve::DELETED) {
            return fail(libc::ENOENT);
        }
        let judged = self
            .change_objection(saver, &place.path, deed)
            .map_or(Ok(()), |objection| self.require(objection));
        unless_impossible(judged, || {
            has_rights(folder, Rights::WRITE_OK | Rights::EXEC_OK)
        })
    }

    /// Judges a change to a file that stays where it is.
    pub(super) fn may_change(&self, saver: &Saver, place: &Place) -> Result<(), Halt> {
        self.may_use_shared_memory(place, OFlags::empty())?;
        let is_folder = place.file()?.kind() == FileType::Directory;
        let objection = self.change_objection(saver, &place.path, Deed::Change);
        let objection = objection.filter(|objection| {
            !(is_folder
                && objection.verdict.decision == Decision::Ask
                && self.policy.is_granted(&place.path, Access::Write))
        });
        objection.map_or(Ok(()), |objection| self.require(objection))
    }

    /// Git makes one link in each new repository, to see whether it can.
    pub(super) fn is_gits_probe(&self, path: &[u8], target: &[u8]) -> bool {
        let is_temporary = matches!(paths::name(path), [b't', rest @ ..] if rest.len() == 6);
        target == b"testing"
            && is_temporary
            && git::folder_of(path, self.policy.context()).is_some()
    }
}
