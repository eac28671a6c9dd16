//! Length, mode, owner, times and extended attributes. Landlock covers only the first, so none is left to the kernel.

use super::masks::Masked;
use super::stand_ins::StandIns;
use crate::files::place::Place;
use crate::secrets::Shown;
use std::io;

use rustix::fs::{
    self, Access as Rights, AtFlags, FileType, Gid, Mode, OFlags, UTIME_NOW, Uid, XattrFlags,
};
use warden_host::Pinned;
use warden_policy::operations::FileOp;
use warden_undo::{Aspect, Saver};

use super::changes::Changes;
use super::floor::is_in_dev;
use super::judge::FileJudge;
use super::log::Loss;
use super::special::is_own_pty;
use crate::files::calls::{Alteration, Target};
use crate::files::outcome::{Halt, fail, unless_impossible};
use crate::files::place::{has_rights, is_proc};
use crate::files::resolve::Resolver;
use crate::support::errno;

/// The bits of a mode that are not the file's type.
const PERMISSIONS: u32 = 0o7777;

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
            _ if is_owner => Ok(()),
            _ => Err(errno(libc::EPERM)),
        }
    }

    /// As with most of what `chmod -R` and `chown -R` come to.
    fn changes_nothing(&self, file: &Pinned) -> bool {
        match self {
            Self::Mode(mode) => mode & PERMISSIONS == file.mode(),
            Self::Owner(_, group) => [u32::MAX, file.stat.stx_gid].contains(group),
            _ => false,
        }
    }

    fn op(&self, file: &Pinned) -> FileOp {
        match self {
            Self::Length(_) => FileOp::Write,
            Self::Mode(mode) if (mode & PERMISSIONS) ^ file.mode() == libc::S_IXUSR => {
                FileOp::ToggleExecute
            }
            _ => FileOp::SetAttributes,
        }
    }
}

pub fn alter(
    judge: &FileJudge<'_>,
    resolver: &Resolver<'_>,
    changes: &Changes,
    stand_ins: &StandIns,
    target: &Target,
    alteration: &Alteration,
) -> Result<(), Halt> {
    let mut change = changes.begin(judge)?;
    let mut real = None;
    if let Target::Open(descriptor) = target {
        let file = Pinned::of(judge.caller.call.descriptor(*descriptor)?)?;
        let flags = fs::fcntl_getfl(&file)?;
        if flags.contains(OFlags::PATH) {
            return fail(libc::EBADF);
        }
        // A staged file's times go with its content.
        if !matches!(alteration, Alteration::Times(_)) || !flags.intersects(OFlags::RWMODE) {
            real = stand_ins.real(&file)?;
        }
        // It was judged and saved when it was opened.
        if flags.intersects(OFlags::RWMODE)
            && file.kind() == FileType::RegularFile
            && real.is_none()
        {
            changes.log().wake_watcher();
            return Ok(alteration.apply(change.log.undo(), &file)?);
        }
    }

    let place = match real {
        Some(file) => Place::of_descriptor(resolver.view, file, None)?,
        None => resolver.find(target)?,
    };
    let file = place.file()?;
    let op = alteration.op(file);
    if op == FileOp::Write && file.kind() != FileType::RegularFile {
        return fail(if place.is_folder() {
            libc::EISDIR
        } else {
            libc::EINVAL
        });
    }
    if place.is_nameless() || is_own_pty(judge, &place)? {
        return Ok(alteration.apply(change.log.undo(), file)?);
    }
    let is_device = is_in_dev(&place.path);
    if is_proc(file) || (is_device && !matches!(alteration, Alteration::Times(_))) {
        return fail(libc::EPERM);
    }
    match unless_impossible(judge.may_change(&place, op), || {
        alteration.is_possible(file)
    }) {
        Err(Halt::Objects(_)) if alteration.changes_nothing(file) => return Ok(()),
        judged => judged?,
    }
    if let Alteration::Length(length) = alteration
        && let Some(masked) = Masked::at(judge, &place)
        && !matches!(masked.look(file)?.1, Shown::AsItIs)
        && *length > 0
    {
        masked.require_real("it may hold secrets, and what is left of them might not be masked")?;
    }
    match alteration {
        Alteration::Times(_) if is_device => {}
        Alteration::Times(_) => change.log.save_unless_cached(&place)?,
        Alteration::Length(_) => change.log.save(&place, Loss::Content)?,
        _ => change.log.save(&place, Loss::Attributes)?,
    }
    Ok(alteration.apply(change.log.undo(), file)?)
}
