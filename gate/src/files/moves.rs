//! Renames and hard links: a file gets a name that other rules may be about.

use std::io;

use bstr::BString;
use rustix::fs::{self, AtFlags, CWD, FileType, RenameFlags};
use warden_host::Pinned;
use warden_policy::content::Role;
use warden_policy::{Access, Area, Verdict, paths};
use warden_protocol::Decision;
use warden_undo::Saver;

use super::calls::{Name, Target};
use super::content::write_new;
use super::judge::Deed;
use super::passes::Objection;
use super::resolve::{Last, Place};
use super::save::Loss;
use super::{Halt, Job, fail};

/// One end of one path's move.
struct End<'a> {
    path: &'a [u8],
    /// The folder around it, unless that moves too.
    holder: Option<&'a Pinned>,
    found: Option<&'a Pinned>,
}

impl<'a> End<'a> {
    fn of(place: &'a Place) -> io::Result<Self> {
        Ok(Self {
            path: &place.path,
            holder: Some(place.entry()?.0),
            found: place.found.as_ref(),
        })
    }
}

fn is_folder(place: &Place) -> bool {
    place
        .found
        .as_ref()
        .is_some_and(|file| file.kind() == FileType::Directory)
}

/// Before each command pnpm links an empty file to the folder of its store, to see whether it can. A copy does as well.
fn is_pnpms_probe(from: &Place, to: &Place) -> bool {
    [from, to]
        .iter()
        .all(|place| paths::name(&place.path).starts_with(b"_tmp_"))
        && from
            .found
            .as_ref()
            .is_some_and(|file| file.kind().is_file() && file.stat.stx_size == 0)
}

impl Job<'_> {
    /// Why `file` may not be read, if it could be under its new name.
    fn exposure(&self, from: &[u8], to: &[u8], file: &Pinned) -> Option<Verdict> {
        let before = self
            .read_objection(from, file)
            .filter(|_| file.kind() == FileType::RegularFile)?;
        let is_as_strict = |after: Verdict| {
            (after.decision, &after.category) == (before.decision, &before.category)
                && self.policy.is_in_workspace(to)
        };
        (!self.read_objection(to, file).is_some_and(is_as_strict)).then_some(before)
    }

    fn may_name(&self, saver: &Saver, from: &Place, to: &Place) -> Result<(), Halt> {
        let file = from.file()?;
        self.may_change_name(saver, to, Deed::of_making(file.kind()))?;
        let exposure = self.exposure(&from.path, &to.path, file);
        exposure.map_or(Ok(()), |verdict| {
            self.require(Objection::new(&from.path, Access::Read, false, verdict))
        })
    }

    /// What is beneath a folder that is renamed, unless neither a rule nor undo could mind.
    fn passengers(&self, saver: &mut Saver, from: &[u8], to: &[u8]) -> Result<Vec<BString>, Halt> {
        // Rules that begin with `**` hold beneath both names alike.
        let mut is_ruled = self.policy.is_in_workspace(from) != self.policy.is_in_workspace(to);
        for end in [from, to] {
            match self.policy.shelter(end) {
                Some(verdict) if verdict.decision == Decision::Deny => {
                    self.require(Objection::new(end, Access::Write, true, verdict))?
                }
                shelter => {
                    is_ruled |= shelter.is_some()
                        || self.protection(end).is_some()
                        || self.policy.is_excepted(end)
                }
            }
        }
        let is_saved = |path| {
            self.select(saver, |selection, start| {
                selection.is_folder_saved(start, path, self.call.tid)
            })
        };
        if !(is_ruled || is_saved(from) || is_saved(to)) {
            return Ok(Vec::new());
        }
        self.slowly()?;
        let mut tree = self.files.tree()?;
        let ways: Vec<_> = tree
            .beneath(from)?
            .into_iter()
            .map(|(way, _)| way)
            .collect();
        let mut pointers = ways.iter().filter(|way| way.ends_with(b"/.git"));
        let misled =
            pointers.find_map(|way| self.misdirection(&mut tree, &[from, way].concat(), from));
        misled.map_or(Ok(()), |objection| self.require(objection))?;
        for way in ways.iter().filter(|_| is_ruled) {
            let (old, new) = ([from, way].concat(), [to, way].concat());
            let Some(file) = tree.pin(&old)? else {
                continue;
            };
            let leaving = self
                .change_objection(saver, &old, Deed::of_removing(file.kind()))
                .map(|objection| (from, objection));
            let arriving = self
                .change_objection(saver, &new, Deed::of_making(file.kind()))
                .map(|objection| (to, objection));
            let arriving = match arriving {
                Some(_) if self.may_carry_settings(saver, &mut tree, &old, &new, &file)? => None,
                arriving => arriving,
            };
            let exposure = self
                .exposure(&old, &new, &file)
                .map(|verdict| (from, Objection::new(&old, Access::Read, false, verdict)));
            // One card for the whole folder.
            for (end, objection) in [leaving, arriving, exposure].into_iter().flatten() {
                self.require(Objection {
                    path: end.into(),
                    is_tree: true,
                    ..objection
                })?;
            }
        }
        Ok(ways)
    }

    /// Notes both ends of each path that moves. Only what leaves the owner's saved work is copied: undo finds the rest
    /// where it went.
    fn save_move(
        &self,
        saver: &mut Saver,
        from: &Place,
        to: &Place,
        ways: &[BString],
    ) -> Result<(), Halt> {
        let mut leaving = Vec::new();
        let mut note = |old: End<'_>, new: End<'_>| -> Result<(), Halt> {
            let Some(file) = old.found else { return Ok(()) };
            let is_folder = file.kind() == FileType::Directory;
            self.save_file(
                saver,
                old.path,
                old.holder,
                old.found,
                is_folder,
                Loss::Place,
            )?;
            self.select(saver, |selection, start| {
                selection.note_arrival(start, old.path, new.path)
            });
            self.save_file(
                saver,
                new.path,
                new.holder,
                new.found,
                is_folder,
                Loss::Place,
            )?;
            if saver.owes(file) && !(saver.has_noted(new.path) && self.policy.is_work(new.path)) {
                leaving.push(BString::from(old.path));
            }
            Ok(())
        };
        note(End::of(from)?, End::of(to)?)?;
        if !ways.is_empty() {
            let mut sources = self.files.tree()?;
            let mut targets = self.files.tree()?;
            for way in ways {
                let [old, new] = [from, to].map(|end| [end.path.as_slice(), way].concat());
                note(
                    End {
                        path: &old,
                        holder: None,
                        found: sources.pin(&old)?.as_ref(),
                    },
                    End {
                        path: &new,
                        holder: None,
                        found: targets.pin(&new)?.as_ref(),
                    },
                )?;
            }
        }
        match self.keep_moved(saver, from, &leaving) {
            Err(Halt::Failed(error)) => self.go_unsaved(saver, &from.path, &error),
            result => result,
        }
    }

    fn keep_moved(&self, saver: &mut Saver, from: &Place, leaving: &[BString]) -> Result<(), Halt> {
        self.commit(saver, from.file()?)?;
        if leaving.is_empty() {
            return Ok(());
        }
        self.slowly()?;
        Ok(saver.keep_all_by_copying(leaving, &mut self.files.tree()?, self.policy.undo.size)?)
    }

    fn note_rename(&self, saver: &Saver, from: &Place, to: &Place) {
        let [from, to] =
            [from, to].map(|end| self.change(&end.path, end.found.as_ref(), is_folder(from)));
        self.select(saver, |selection, start| {
            selection.note_rename(start, from, to)
        });
    }

    pub(super) fn rename(&self, from: &Name, to: &Name, flags: u32) -> Result<(), Halt> {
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
        let mut saver = self.begin_change()?;
        let (from, to) = (
            self.resolve(from, Last::Entry)?,
            self.resolve(to, Last::Entry)?,
        );
        let ((source, old), (target, new)) = (from.entry()?, to.entry()?);
        let rename = || io::Result::Ok(fs::renameat_with(source, old, target, new, flags)?);
        let (keeps, swaps) = (
            flags == RenameFlags::NOREPLACE,
            flags == RenameFlags::EXCHANGE,
        );
        // Before any refusal: after `EXDEV`, programs make the move by copying and deleting.
        self.note_rename(&saver, &from, &to);
        if swaps {
            self.note_rename(&saver, &to, &from);
        }
        match (&from.found, &to.found) {
            _ if source.stat.stx_mnt_id != target.stat.stx_mnt_id => return fail(libc::EXDEV),
            _ if from.is_dots() => return fail(libc::EBUSY),
            _ if to.is_dots() => return fail(if keeps { libc::EEXIST } else { libc::EBUSY }),
            (None, _) => return Err(from.absence().into()),
            (_, None) if to.is_too_long() => return Err(to.absence().into()),
            (_, None) if swaps => return fail(libc::ENOENT),
            (_, Some(_)) if keeps => return fail(libc::EEXIST),
            _ if paths::is_beneath(&to.path, &from.path) => return fail(libc::EINVAL),
            _ if paths::is_beneath(&from.path, &to.path) => {
                return fail(if swaps { libc::EINVAL } else { libc::ENOTEMPTY });
            }
            (_, Some(_)) if swaps && new.ends_with(b"/") && !is_folder(&to) => {
                return fail(libc::ENOTDIR);
            }
            _ if !is_folder(&from) && (old.ends_with(b"/") || (new.ends_with(b"/") && !swaps)) => {
                return fail(libc::ENOTDIR);
            }
            (Some(one), Some(other)) if one.inode() == other.inode() => return Ok(()),
            _ => {}
        }
        if flags.is_empty()
            && from.file()?.kind() == FileType::RegularFile
            && let Some((_, Some(role))) = self.protection(&to.path)
            && role != Role::Shim
        {
            self.may_change_name(&saver, &from, Deed::Remove)?;
            self.save_file(
                &mut saver,
                &from.path,
                Some(source),
                from.found.as_ref(),
                false,
                Loss::Content,
            )?;
            self.install(&mut saver, &from, &to, role)?;
            fs::unlinkat(source, old, AtFlags::empty())?;
            saver.removed(&from.path, from.file()?);
            return Ok(());
        }

        let moves = [(&from, &to), (&to, &from)];
        let mut loads = Vec::new();
        for (from, to) in &moves[..if swaps { 2 } else { 1 }] {
            self.may_change_name(&saver, from, Deed::of_removing(from.file()?.kind()))?;
            self.may_name(&saver, from, to)?;
            loads.push(if is_folder(from) {
                self.passengers(&mut saver, &from.path, &to.path)?
            } else {
                Vec::new()
            });
        }
        moves
            .iter()
            .zip(&loads)
            .try_for_each(|((from, to), ways)| self.save_move(&mut saver, from, to, ways))?;
        match &to.found {
            Some(other) if swaps => {
                rename()?;
                saver.exchanged([&from.path, &to.path], [from.file()?, other]);
                if is_folder(&to) {
                    self.leave_floor(&to.path);
                }
            }
            replaced => {
                self.displace(&mut saver, &to, rename)?;
                saver.renamed(&from.path, &to.path, from.file()?, replaced.as_ref());
            }
        }
        self.select(&saver, |selection, start| {
            selection.forget_if_gone(start, &from.path)
        });
        if is_folder(&from) {
            self.leave_floor(&from.path);
        }
        Ok(())
    }

    pub(super) fn link(&self, from: &Target, to: &Name) -> Result<(), Halt> {
        let (mut saver, from) = (self.begin_change()?, self.find(from)?);
        let to = self.vacancy(to, false)?;
        let (file, (holder, name)) = (from.file()?, to.entry()?);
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
        if is_folder(&from) {
            return Ok(link()?);
        }
        // But for the undo store it would have no name left, and so could not get another.
        if saver.holds(file) {
            return fail(libc::ENOENT);
        }
        if file.kind() == FileType::RegularFile
            && let Some((_, Some(Role::Harness))) = self.protection(&to.path)
        {
            return self.install(&mut saver, &from, &to, Role::Harness);
        }
        if is_pnpms_probe(&from, &to) {
            self.may_name(&saver, &from, &to)?;
            self.displace(&mut saver, &to, || {
                write_new(holder, name, file.mode(), b"")
            })?;
            saver.made(&to.path, holder, name);
            return Ok(());
        }
        // A second name would let a later run change the file unjudged or unsaved. Programs copy instead.
        let is_work = |path: &[u8]| self.is_saved(&saver, path, false);
        let is_foreign = self.gate.learner.is_none()
            && self
                .protection(&from.path)
                .is_some_and(|(verdict, _)| verdict.layer.is_none());
        if file.stat.stx_nlink > 0 {
            if is_foreign || is_work(&from.path) != is_work(&to.path) {
                return fail(libc::EXDEV);
            }
            self.may_change(&saver, &from)?;
        }
        self.may_name(&saver, &from, &to)?;
        // pnpm and uv link thousands of cached files into each project.
        if self.policy.area(&from.path) != Area::Cache {
            self.save(&mut saver, &from, Loss::Attributes)?;
        }
        self.displace(&mut saver, &to, link)?;
        saver.linked(&to.path, file);
        Ok(())
    }
}
