//! Opening a file: the gate finds it, judges it, opens that very file, and hands the descriptor over.

use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{Access as Rights, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use warden_host::Pinned;
use warden_policy::content::Role;
use warden_policy::{Access, paths};
use warden_sys::procfs;
use warden_undo::Saver;

use super::calls::Open;
use super::content::content;
use super::judge::{Deed, has_rights, unless_impossible};
use super::passes::Objection;
use super::resolve::{HANDLE, Last, Place, is_proc};
use super::save::Loss;
use super::{Done, Halt, Job, fail};
use crate::lock;

/// The flags that say how a file is found, and have no part in opening it again by its handle.
pub const FINDING: OFlags = OFlags::NOFOLLOW.union(OFlags::CREATE).union(OFlags::EXCL);

/// The major number of `/dev/null`, `/dev/urandom` and their like, which never make an open wait.
const MEMORY_DEVICES: u32 = 1;

impl Open {
    pub(super) fn reads(&self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::WRONLY
    }

    pub(super) fn writes(&self) -> bool {
        self.flags.intersects(OFlags::RWMODE | OFlags::TRUNC)
    }

    fn is_exclusive(&self) -> bool {
        self.flags.contains(OFlags::CREATE | OFlags::EXCL)
    }

    /// Whether the kernel will ask the floor for the right to write, whatever the caller's memory holds by then.
    /// The floor gives that right only for a few devices, so "continue" can reach nothing else.
    fn needs_write_right(&self) -> bool {
        self.has_fixed_flags
            && [OFlags::WRONLY, OFlags::RDWR].contains(&(self.flags & OFlags::RWMODE))
    }

    pub(super) fn opens_only_folders(&self) -> bool {
        self.has_fixed_flags && self.flags.contains(OFlags::DIRECTORY)
    }

    /// Whether a descriptor with these flags already allows as much.
    fn is_within(&self, held: OFlags) -> bool {
        let mode = held & OFlags::RWMODE;
        !held.contains(OFlags::PATH)
            && (mode == OFlags::RDWR
                || (self.reads(), self.writes())
                    == (mode == OFlags::RDONLY, mode == OFlags::WRONLY))
    }
}

impl Job<'_> {
    /// The devices in the floor are the one thing that a run may write to by itself.
    fn is_floor_device(&self, path: &[u8]) -> bool {
        path.starts_with(b"/dev/")
            && lock(&self.files.readable).contains(bstr::BStr::new(path))
            && self.policy.is_granted(path, Access::Write)
            && !paths::is_within(path, b"/dev/shm")
    }

    fn locate(&self, open: &Open) -> io::Result<Place> {
        let Open {
            name,
            flags,
            resolve,
            ..
        } = open;
        let last = match () {
            _ if flags.contains(OFlags::CREATE) && name.path.ends_with(b"/") => Last::Entry,
            _ if flags.contains(OFlags::NOFOLLOW) || open.is_exclusive() => Last::Kept,
            _ => Last::Followed,
        };
        if resolve.is_empty() {
            return self.resolve(name, last);
        }
        let start = self.start(name.folder)?;
        let looking = if last == Last::Followed {
            HANDLE
        } else {
            HANDLE | OFlags::NOFOLLOW
        };
        match rustix::fs::openat2(
            &start,
            name.path.as_slice(),
            looking,
            Mode::empty(),
            *resolve,
        ) {
            Err(error) if error != Errno::NOENT => Err(error.into()),
            _ if resolve.contains(ResolveFlags::IN_ROOT) => {
                self.resolve_under(name, last, Some(start))
            }
            _ => self.resolve(name, last),
        }
    }

    fn open_in(&self, folder: &Pinned, name: &[u8], open: &Open) -> io::Result<OwnedFd> {
        let flags = open.flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY;
        Ok(self
            .masked(|| rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(open.mode)))??)
    }

    fn create(&self, saver: &mut Saver, place: &Place, open: &Open) -> Result<Done, Halt> {
        let (folder, name) = place.entry()?;
        let role = self
            .policy
            .role(&place.path)
            .and_then(|_| self.protection(&place.path)?.1);
        let removed = role
            .filter(|role| *role == Role::Shim)
            .and_then(|_| saver.first_content(&place.path));
        let is_staged = role.is_some_and(|role| match role {
            Role::Settings => true,
            Role::Pointer | Role::Harness => !self.policy.steers_own_repository(&place.path),
            Role::Shim => removed.is_some(),
        });
        if !is_staged {
            self.may_change_name(saver, place, Deed::Create)?;
        }
        self.save(saver, place, Loss::Name)?;
        let file = self.open_in(folder, name, open)?;
        saver.created(&place.path, &file, open.flags);
        self.own_shared_memory(place, &file)?;
        if !is_staged {
            return Ok(Done::Opened(file, open.flags));
        }
        let file = Pinned::of(file)?;
        // A shim is judged against what it held, and keeps that if it is refused.
        if let Some(removed) = removed {
            saver
                .open_to_write(&file, OFlags::WRONLY)?
                .write_all(&content(&removed)?)?;
        }
        Ok(Done::Opened(self.stage(&file, open.flags)?, open.flags))
    }

    /// `O_TMPFILE`: a file with no name, in this folder.
    fn create_unnamed(&self, place: &Place, open: &Open) -> Result<Done, Halt> {
        let (folder, inside) = (place.file()?, paths::attach(&place.path, b"*"));
        let objection = self
            .protection(&inside)
            .map(|(verdict, _)| Objection::new(&inside, Access::Write, false, verdict));
        let judged = objection.map_or(Ok(()), |objection| self.require(objection));
        unless_impossible(judged, || has_rights(folder, Rights::WRITE_OK))?;
        Ok(Done::Opened(self.open_in(folder, b".", open)?, open.flags))
    }

    /// Opens a file that was found and judged. A lease on it must not hold up the gate.
    fn reopen(&self, file: &Pinned, flags: OFlags) -> Result<Done, Halt> {
        match file.kind() {
            FileType::Fifo => return Ok(Done::Pending(file.again()?.into(), flags)),
            FileType::CharacterDevice if file.stat.stx_rdev_major == MEMORY_DEVICES => {}
            FileType::CharacterDevice | FileType::BlockDevice => self.slowly()?,
            _ => {}
        }
        self.reopen_at_once(file, flags)
    }

    fn reopen_at_once(&self, file: &Pinned, flags: OFlags) -> Result<Done, Halt> {
        let opened = match file.open(flags & !FINDING | OFlags::NONBLOCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Ok(Done::Pending(file.again()?.into(), flags));
            }
            opened => opened?,
        };
        rustix::fs::fcntl_setfl(&opened, flags)?;
        Ok(Done::Opened(opened.into(), flags))
    }

    fn open_to_change(&self, saver: &mut Saver, place: &Place, open: &Open) -> Result<Done, Halt> {
        let (file, truncates) = (place.file()?, open.flags.contains(OFlags::TRUNC));
        let is_regular = file.kind() == FileType::RegularFile;
        has_rights(file, Rights::WRITE_OK)?;
        let is_staged = match self
            .protection(&place.path)
            .and_then(|(_, role)| role)
            .filter(|_| is_regular)
        {
            Some(Role::Pointer | Role::Harness) => {
                truncates && !self.policy.steers_own_repository(&place.path)
            }
            Some(Role::Shim) => !open.reads(),
            Some(Role::Settings) | None => false,
        };
        if !is_staged {
            self.may_change(saver, place)?;
        }
        if open.reads() && !(is_regular && truncates) {
            self.may_read(place)?;
        }
        if is_regular || file.kind() == FileType::Fifo {
            self.save(saver, place, Loss::Content)?;
        }
        match is_staged {
            true => Ok(Done::Opened(self.stage(file, open.flags)?, open.flags)),
            false => self.reopen_to_write(saver, file, open.flags),
        }
    }

    /// Undo counts the run's writers of each file, to tell them from others.
    fn reopen_to_write(
        &self,
        saver: &mut Saver,
        file: &Pinned,
        flags: OFlags,
    ) -> Result<Done, Halt> {
        saver.before_write(file);
        self.files.rouse_watcher();
        let done = self.reopen(file, flags)?;
        if matches!(done, Done::Opened(..)) {
            saver.opened(file, flags);
        }
        Ok(done)
    }

    pub(super) fn open(&self, open: &Open) -> Result<Done, Halt> {
        let (flags, creates) = (open.flags, open.flags.contains(OFlags::CREATE));
        let changes = open.writes() || creates;
        if open.needs_write_right()
            && self.files.has_one_root()
            && self.is_floor_device(&open.name.path)
        {
            return Ok(Done::Continue);
        }
        if !changes && let Some(done) = self.read_directly(open)? {
            return Ok(done);
        }
        if creates && flags.contains(OFlags::DIRECTORY) {
            return fail(libc::EINVAL);
        }
        // The kernel finds this out before it creates or empties anything.
        if flags.intersects(OFlags::CREATE | OFlags::TRUNC)
            && procfs::is_out_of_descriptors(self.call.tid)
        {
            return fail(libc::EMFILE);
        }
        let mut saver = changes.then(|| self.begin_change()).transpose()?;
        let mut place = self.locate(open)?;
        if let Some(file) = &place.found
            && open.reads()
        {
            place
                .aliases
                .extend(self.secret_name_of(&place.path, file)?);
        }
        let file = match (&place.found, saver.as_deref_mut()) {
            _ if creates
                && !place.is_dots()
                && place.entry().is_ok_and(|(_, name)| name.ends_with(b"/")) =>
            {
                return fail(libc::EISDIR);
            }
            (None, Some(saver)) if creates => return self.create(saver, &place, open),
            _ => place.file()?,
        };
        match file.kind() {
            _ if open.is_exclusive() => return fail(libc::EEXIST),
            FileType::Directory if flags.contains(OFlags::TMPFILE) => {
                return self.create_unnamed(&place, open);
            }
            FileType::Directory if changes => return fail(libc::EISDIR),
            FileType::Directory => {}
            _ if flags.contains(OFlags::DIRECTORY) => return fail(libc::ENOTDIR),
            FileType::Symlink => return fail(libc::ELOOP),
            FileType::Socket => {
                return file
                    .open(flags & !FINDING)
                    .map_err(Into::into)
                    .and(fail(libc::ENXIO));
            }
            _ => {}
        }
        if place.is_nameless() || self.is_floor_device(&place.path) {
            if open.needs_write_right() {
                return Ok(Done::Continue);
            }
            // Unlike a FIFO, a pipe does not wait for its other end.
            return self
                .reopen_at_once(self.terminal_behind(file)?.as_ref().unwrap_or(file), flags);
        }
        if is_proc(file) {
            return self.open_in_proc(&place, open);
        }
        if !(place.held.is_some_and(|held| open.is_within(held)) || self.is_own_pty(&place)?) {
            self.may_use_shared_memory(&place, flags)?;
            match saver.as_deref_mut().filter(|_| open.writes()) {
                Some(saver) => return self.open_to_change(saver, &place, open),
                None => self.may_read(&place)?,
            }
            if file.kind() == FileType::Directory
                && !self.policy.is_granted(&place.path, Access::Read)
            {
                self.note_listing(&place.path);
            }
        }
        self.call.confirm()?;
        match saver.as_deref_mut() {
            Some(saver) if open.writes() => self.reopen_to_write(saver, file, flags),
            _ => self.reopen(file, flags),
        }
    }
}
