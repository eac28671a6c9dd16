//! Length, mode, owner, times and extended attributes. Landlock covers only the first, so none is left to the kernel.

use std::io;

use rustix::fs::{
    self, Access as Rights, AtFlags, FileType, Gid, Mode, OFlags, UTIME_NOW, Uid, XattrFlags,
};
use warden_host::Pinned;
use warden_policy::{Area, category, paths};
use warden_undo::{Aspect, Saver};

use super::calls::{Alteration, Target};
use super::judge::{has_rights, unless_impossible};
use super::resolve::is_proc;
use super::save::Loss;
use super::{Halt, Job, fail};
use crate::errno;

impl Alteration {
    fn apply(&self, saver: &mut Saver, file: &Pinned) -> io::Result<()> {
        let result = self.make(saver, file);
        match self {
            Self::Length(_) => {}
            Self::Times(_) => saver.changed(file, Aspect::Times),
            _ => saver.changed(file, Aspect::Attributes),
        }
        result
    }

    fn make(&self, saver: &mut Saver, file: &Pinned) -> io::Result<()> {
        let given = |id: u32| (id != u32::MAX).then_some(id);
        match self {
            Self::Length(length) => saver
                .open_to_write(file, OFlags::WRONLY | OFlags::NONBLOCK)?
                .set_len(*length as u64)?,
            Self::Mode(_) if file.kind() == FileType::Symlink => {
                return Err(errno(libc::EOPNOTSUPP));
            }
            Self::Mode(mode) => fs::fchmod(file, Mode::from_raw_mode(*mode))
                .or_else(|_| fs::chmod(file.handle(), Mode::from_raw_mode(*mode)))?,
            Self::Owner(user, group) => fs::chownat(
                file,
                c"",
                given(*user).map(Uid::from_raw),
                given(*group).map(Gid::from_raw),
                AtFlags::EMPTY_PATH,
            )?,
            Self::Times(times) => fs::utimensat(file, c"", times, AtFlags::EMPTY_PATH)?,
            Self::SetAttribute(name, value, flags) => fs::setxattr(
                file.handle(),
                name.as_slice(),
                value,
                XattrFlags::from_bits_retain(*flags),
            )?,
            Self::RemoveAttribute(name) => fs::removexattr(file.handle(), name.as_slice())?,
        }
        Ok(())
    }

    fn is_possible(&self, file: &Pinned) -> io::Result<()> {
        let is_owner = file.stat.stx_uid == rustix::process::geteuid().as_raw();
        match self {
            Self::Owner(user, _) if ![u32::MAX, file.stat.stx_uid].contains(user) => {
                Err(errno(libc::EPERM))
            }
            Self::Times(times) if !is_owner && times.last_modification.tv_nsec == UTIME_NOW => {
                has_rights(file, Rights::WRITE_OK)
            }
            Self::Length(_) => has_rights(file, Rights::WRITE_OK),
            Self::SetAttribute(..) | Self::RemoveAttribute(_) if !is_owner => {
                has_rights(file, Rights::WRITE_OK)
            }
            _ => {
                if is_owner {
                    Ok(())
                } else {
                    Err(errno(libc::EPERM))
                }
            }
        }
    }

    /// As with most of what `chmod -R` and `chown -R` come to.
    fn changes_nothing(&self, file: &Pinned) -> bool {
        match self {
            Self::Mode(mode) => mode & 0o7777 == file.mode(),
            Self::Owner(_, group) => [u32::MAX, file.stat.stx_gid].contains(group),
            _ => false,
        }
    }
}

impl Job<'_> {
    pub(super) fn alter(&self, target: &Target, alteration: &Alteration) -> Result<(), Halt> {
        if let Target::Open(fd) = target {
            let file = Pinned::of(self.call.descriptor(*fd)?)?;
            match fs::fcntl_getfl(&file)? {
                flags if flags.contains(OFlags::PATH) => return fail(libc::EBADF),
                // It was judged and saved when it was opened.
                flags
                    if flags.intersects(OFlags::RWMODE) && file.kind() == FileType::RegularFile =>
                {
                    let mut saver = self.begin_change()?;
                    self.files.rouse_watcher();
                    // Another change may have come before the lock was had.
                    return Ok(alteration.apply(&mut saver, &Pinned::of(file.into())?)?);
                }
                _ => {}
            }
        }
        let (mut saver, place) = (self.begin_change()?, self.find(target)?);
        let (file, is_cut) = (place.file()?, matches!(alteration, Alteration::Length(_)));
        match file.kind() {
            FileType::Directory if is_cut => return fail(libc::EISDIR),
            kind if is_cut && kind != FileType::RegularFile => return fail(libc::EINVAL),
            _ if place.is_nameless() || self.is_own_pty(&place)? => {
                return Ok(alteration.apply(&mut saver, file)?);
            }
            _ if is_proc(file) => return fail(libc::EPERM),
            _ => {}
        }
        let is_device =
            paths::is_within(&place.path, b"/dev") && !paths::is_beneath(&place.path, b"/dev/shm");
        if is_device && !matches!(alteration, Alteration::Times(_)) {
            return fail(libc::EPERM);
        }
        match unless_impossible(self.may_change(&saver, &place), || {
            alteration.is_possible(file)
        }) {
            Err(Halt::Objects(_)) if alteration.changes_nothing(file) => return Ok(()),
            // Git turns this bit of its config on and off, to see whether modes work here.
            Err(Halt::Objects(_))
                if matches!(alteration, Alteration::Mode(mode) if (mode & 0o7777) ^ file.mode() == 0o100)
                    && matches!(self.protection(&place.path), Some((_, Some(_)))) => {}
            // Copying or unpacking a repository sets these on what it has just been allowed to make.
            Err(Halt::Objects(objection))
                if objection.verdict.category == category::PROTECTED
                    && !is_cut
                    && self.is_born_in_run(file)
                    && (saver.is_new(&place.path) || !self.is_saved(&saver, &place.path, true)) => {
            }
            judged => judged?,
        }
        // Go and others mark what they use in their caches by its time.
        let marks_use = matches!(alteration, Alteration::Times(_))
            && self.policy.area(&place.path) == Area::Cache;
        if !is_device && !marks_use {
            self.save(
                &mut saver,
                &place,
                if is_cut {
                    Loss::Content
                } else {
                    Loss::Attributes
                },
            )?;
        }
        Ok(alteration.apply(&mut saver, file)?)
    }
}
