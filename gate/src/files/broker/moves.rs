//! Renames and hard links: a file gets a name that other rules may be about.

use super::masks::{Masked, object_to_blob};
use super::settings::restored;
use std::io;

use bstr::BString;
use rustix::fs::{self, AtFlags, CWD, FileType, RenameFlags};
use warden_policy::content::Role;
use warden_policy::operations::{FileObjection, FileOp};
use warden_policy::{Access, paths};
use warden_protocol::{Decision, Proposal};
use warden_undo::Tree;

use super::changes::{Change, Changes};
use super::judge::{FileJudge, making, removing};
use super::log::Loss;
use super::settings::{carry_settings, install};
use super::whole_file::{content, write_new};
use crate::files::calls::{Name, Target};
use crate::files::outcome::{Halt, fail};
use crate::files::place::Place;
use crate::files::resolve::{Last, Resolver};
use crate::support::errno;

/// Fails as the kernel does, and in its order, for a rename that cannot be made whatever the permissions.
fn check_rename(from: &Place, to: &Place, flags: RenameFlags) -> io::Result<()> {
    let (source, old_name) = from.entry()?;
    let (target, new_name) = to.entry()?;
    let keeps = flags == RenameFlags::NOREPLACE;
    let swaps = flags == RenameFlags::EXCHANGE;
    let needs_folder = old_name.ends_with(b"/") || (new_name.ends_with(b"/") && !swaps);
    let number = match (&from.found, &to.found) {
        _ if source.stat.stx_mnt_id != target.stat.stx_mnt_id => libc::EXDEV,
        _ if from.is_dots() => libc::EBUSY,
        _ if to.is_dots() && keeps => libc::EEXIST,
        _ if to.is_dots() => libc::EBUSY,
        (None, _) => return Err(from.absence()),
        (_, None) if to.is_too_long() => return Err(to.absence()),
        (_, None) if swaps => libc::ENOENT,
        (_, Some(_)) if keeps => libc::EEXIST,
        _ if paths::is_beneath(&to.path, &from.path) => libc::EINVAL,
        _ if paths::is_beneath(&from.path, &to.path) && swaps => libc::EINVAL,
        _ if paths::is_beneath(&from.path, &to.path) => libc::ENOTEMPTY,
        (_, Some(_)) if swaps && new_name.ends_with(b"/") && !to.is_folder() => libc::ENOTDIR,
        _ if needs_folder && !from.is_folder() => libc::ENOTDIR,
        _ => return Ok(()),
    };
    Err(errno(number))
}

pub struct Mover<'a> {
    pub judge: &'a FileJudge<'a>,
    pub resolver: &'a Resolver<'a>,
    pub changes: &'a Changes,
}

impl Mover<'_> {
    /// Judges giving the file at `from` the name `to`.
    fn may_name(&self, from: &Place, to: &Place) -> Result<(), Halt> {
        let file = from.file()?;
        match self.judge.may_change_name(to, making(file.kind())) {
            Err(Halt::Objects(mut objection))
                if file.kind().is_file()
                    && self.judge.policy.is_granted(&from.path, Access::Read) =>
            {
                objection.proposal = Some(
                    content(file)
                        .map_or(Proposal::Unshown, |content| Proposal::of_content(&content)),
                );
                return Err(Halt::Objects(objection));
            }
            other => other?,
        };
        self.may_expose(from, &to.path, None)
    }

    /// Judges whether the file at `from` could be read under the name `to`. A yes may be for all of a moved `folder`.
    fn may_expose(&self, from: &Place, to: &[u8], folder: Option<&[u8]>) -> Result<(), Halt> {
        let (judge, file) = (self.judge, from.file()?);
        if let Some(masked) = Masked::at(judge, from) {
            return masked.may_move(file, to);
        }
        let of_blob = || {
            Some(object_to_blob(
                &from.path,
                judge.approvals.secrets.uncommitted.path_in(file)?,
            ))
        };
        let objection = judge.exposure(&from.path, to, file).or_else(of_blob);
        judge.require(objection.map(|objection| match folder {
            Some(folder) => objection.for_tree(folder),
            None => objection,
        }))
    }

    /// Judges what one path beneath a renamed folder comes to. One card is for the whole folder.
    fn may_carry(
        &self,
        change: &mut Change<'_>,
        tree: &mut Tree,
        from: &[u8],
        to: &[u8],
        relative: &[u8],
    ) -> Result<(), Halt> {
        let judge = self.judge;
        let [old, new] = [from, to].map(|end| [end, relative].concat());
        let Some(file) = tree.pin(&old)? else {
            return Ok(());
        };
        let leaving = judge
            .rule_on(removing(file.kind()), &old, Some(&file))
            .objection();
        let mut arriving = judge.rule_on(making(file.kind()), &new, None).objection();
        if arriving.is_some() && carry_settings(judge, change, tree, &old, &new)? {
            arriving = None;
        }
        judge.require(leaving.map(|objection| objection.for_tree(from)))?;
        judge.require(arriving.map(|objection| objection.for_tree(to)))?;
        self.may_expose(
            &Place::of_descriptor(judge.approvals.view, file, None)?,
            &new,
            Some(from),
        )
    }

    /// Judges all that is beneath a folder that is renamed, and lists it, unless neither a rule nor undo could mind.
    fn may_move_folder(
        &self,
        change: &mut Change<'_>,
        from: &[u8],
        to: &[u8],
    ) -> Result<Vec<BString>, Halt> {
        let judge = self.judge;
        for end in [from, to] {
            if let Some(verdict) = judge.policy.protected_parent(end)
                && verdict.decision == Decision::Deny
            {
                judge.require(Some(
                    FileObjection::new(end, FileOp::Write, verdict).for_tree(end),
                ))?;
            }
        }
        let is_ruled = judge.policy.minds_rename(from, to);
        if !is_ruled && !change.log.is_folder_saved(from) && !change.log.is_folder_saved(to) {
            return Ok(Vec::new());
        }
        judge.caller.need_to_wait()?;
        let mut tree = judge.approvals.view.tree()?;
        let beneath: Vec<_> = tree
            .beneath(from)?
            .into_iter()
            .map(|(relative, _)| relative)
            .collect();
        for relative in &beneath {
            let path = [from, relative].concat();
            if judge.policy.is_dot_git(&path)
                && let Ok(Some(file)) = tree.pin(&path)
                && let Ok(pointer) = content(&file)
            {
                judge.require(judge.policy.misdirection(&path, &pointer, from))?;
            }
        }
        if is_ruled {
            for relative in &beneath {
                self.may_carry(change, &mut tree, from, to, relative)?;
            }
        }
        Ok(beneath)
    }

    /// Judges one direction of a rename. Gives the paths that go along.
    fn may_move(
        &self,
        change: &mut Change<'_>,
        from: &Place,
        to: &Place,
    ) -> Result<Vec<BString>, Halt> {
        self.judge
            .may_change_name(from, removing(from.file()?.kind()))?;
        self.may_name(from, to)?;
        if from.is_folder() {
            let beneath = self.may_move_folder(change, &from.path, &to.path)?;
            self.judge.prepare_replacing(&to.path)?;
            Ok(beneath)
        } else {
            Ok(Vec::new())
        }
    }

    /// Serves a rename onto a file that is judged by its content, or that gets real values back.
    fn rename_onto_settings(
        &self,
        change: &mut Change<'_>,
        from: &Place,
        to: &Place,
        role: Option<Role>,
    ) -> Result<(), Halt> {
        let (folder, name) = from.entry()?;
        self.judge.may_change_name(from, FileOp::Remove)?;
        change.log.save(from, Loss::Content)?;
        install(self.judge, change, from, to, role)?;
        fs::unlinkat(folder, name, AtFlags::empty())?;
        change.removed(from, from.file()?);
        Ok(())
    }

    pub fn rename(&self, from: &Name, to: &Name, flags: u32) -> Result<(), Halt> {
        let flags = RenameFlags::from_bits_retain(flags);
        if ![
            RenameFlags::empty(),
            RenameFlags::NOREPLACE,
            RenameFlags::EXCHANGE,
        ]
        .contains(&flags)
        {
            return fail(libc::EINVAL);
        }
        let swaps = flags == RenameFlags::EXCHANGE;
        let mut change = self.changes.begin(self.judge)?;
        let from = self.resolver.resolve(from, Last::Entry)?;
        let to = self.resolver.resolve(to, Last::Entry)?;
        // Before any refusal: after `EXDEV`, programs make the move by copying and deleting.
        change.log.note_rename(&from, &to);
        if swaps {
            change.log.note_rename(&to, &from);
        }
        check_rename(&from, &to, flags)?;
        let file = from.file()?;
        if to
            .found
            .as_ref()
            .is_some_and(|other| other.inode() == file.inode())
        {
            return Ok(());
        }
        if flags.is_empty()
            && file.kind() == FileType::RegularFile
            && let Some(role) = self.judge.policy.content_role(&self.judge.caller, &to.path)
            && role != Role::HuskyHook
        {
            return self.rename_onto_settings(&mut change, &from, &to, Some(role));
        }
        if restored(self.judge, &from, &to)?.is_some() {
            // Programs fall back to a plain rename.
            return if swaps {
                fail(libc::EINVAL)
            } else {
                self.rename_onto_settings(&mut change, &from, &to, None)
            };
        }
        if swaps && restored(self.judge, &to, &from)?.is_some() {
            return fail(libc::EINVAL);
        }

        let (source, old_name) = from.entry()?;
        let (target, new_name) = to.entry()?;
        let rename = || {
            io::Result::Ok(fs::renameat_with(
                source, old_name, target, new_name, flags,
            )?)
        };
        let going = self.may_move(&mut change, &from, &to)?;
        if swaps {
            let coming = self.may_move(&mut change, &to, &from)?;
            change.log.save_move(&from, &to, &going)?;
            change.log.save_move(&to, &from, &coming)?;
            rename()?;
            change.exchanged([&from, &to], [file, to.file()?]);
        } else {
            change.log.save_move(&from, &to, &going)?;
            change.log.displace(&to, rename)?;
            change.renamed(&from, &to, file);
        }
        Ok(())
    }

    /// Whether a second name would let a later run change the file unjudged or unsaved.
    fn would_escape(&self, change: &mut Change<'_>, from: &Place, to: &Place) -> bool {
        let protection = self.judge.policy.protection(&from.path);
        let is_ungranted =
            protection.is_some_and(|protection| protection.verdict.layer().is_none());
        (is_ungranted && self.judge.approvals.learner.is_none())
            || change.log.is_saved(&from.path) != change.log.is_saved(&to.path)
    }

    pub fn link(&self, from: &Target, to: &Name) -> Result<(), Halt> {
        let judge = self.judge;
        let mut change = self.changes.begin(judge)?;
        let from = self.resolver.find(from)?;
        let to = self.resolver.vacancy(to, false)?;
        let file = from.file()?;
        let (holder, name) = to.entry()?;
        let link = || {
            io::Result::Ok(fs::linkat(
                CWD,
                file.handle(),
                holder,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        if file.stat.stx_mnt_id != holder.stat.stx_mnt_id {
            return fail(libc::EXDEV);
        }
        // The kernel refuses it, with the right error.
        if from.is_folder() {
            return Ok(link()?);
        }
        // But for the undo store it would have no name left, and so could not get another.
        if change.log.undo().holds(file) {
            return fail(libc::ENOENT);
        }
        let is_regular = file.kind() == FileType::RegularFile;
        if is_regular && judge.policy.content_role(&judge.caller, &to.path) == Some(Role::Harness) {
            return install(judge, &mut change, &from, &to, Some(Role::Harness));
        }
        if restored(judge, &from, &to)?.is_some() {
            return install(judge, &mut change, &from, &to, None);
        }
        if is_regular
            && judge
                .policy
                .is_pnpm_probe(&from.path, &to.path, file.stat.stx_size)
        {
            self.may_name(&from, &to)?;
            change
                .log
                .displace(&to, || write_new(holder, name, file.mode(), b""))?;
            change.made(&to, holder);
            return Ok(());
        }
        if file.stat.stx_nlink > 0 {
            // Programs copy instead.
            if self.would_escape(&mut change, &from, &to) {
                return fail(libc::EXDEV);
            }
            judge.may_change(&from, FileOp::Write)?;
        }
        self.may_name(&from, &to)?;
        change.log.save_unless_cached(&from)?;
        change.log.displace(&to, link)?;
        change.linked(&to, file);
        Ok(())
    }
}
