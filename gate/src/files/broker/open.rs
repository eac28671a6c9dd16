//! Opening a file: the gate finds it, judges it, opens that very file, and hands the descriptor over.

use super::masks::{self, Masked};
use super::stages::Purpose;
use super::whole_file::content;
use crate::secrets::Shown;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{Access as Rights, FileType, Mode, OFlags};
use warden_host::Pinned;
use warden_policy::operations::{FileObjection, FileOp, Rewrite};
use warden_policy::{Access, paths};
use warden_sys::descriptors;

use super::cards;
use super::cards::Cards;
use super::changes::{Change, Changes};
use super::hard_links::LinkedSecrets;
use super::judge::FileJudge;
use super::log::Loss;
use super::read::DirectReads;
use super::stages::Stages;
use super::{proc, special};
use crate::files::calls::{FINDING, Open};
use crate::files::outcome::{Done, Halt, fail, unless_impossible};
use crate::files::place::{Place, has_rights, is_proc};
use crate::files::resolve::Resolver;

/// The major number of `/dev/null`, `/dev/urandom` and their like, which never make an open wait.
const MEMORY_DEVICES: u32 = 1;

fn reopen_at_once(file: &Pinned, flags: OFlags) -> Result<Done, Halt> {
    let opened = match file.open(flags & !FINDING | OFlags::NONBLOCK) {
        // Someone holds a lease.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Ok(Done::Pending(file.again()?.into(), flags));
        }
        opened => opened?,
    };
    rustix::fs::fcntl_setfl(&opened, flags)?;
    Ok(Done::Opened(opened.into(), flags))
}

/// Fails as the kernel does for a file that cannot be opened with these flags.
fn check_kind(file: &Pinned, open: &Open) -> Result<(), Halt> {
    match file.kind() {
        _ if open.is_exclusive() => fail(libc::EEXIST),
        FileType::Directory if open.changes() && !open.flags.contains(OFlags::TMPFILE) => {
            fail(libc::EISDIR)
        }
        FileType::Directory => Ok(()),
        _ if open.flags.contains(OFlags::DIRECTORY) => fail(libc::ENOTDIR),
        FileType::Symlink => fail(libc::ELOOP),
        FileType::Socket => {
            file.open(open.flags & !FINDING)?;
            fail(libc::ENXIO)
        }
        _ => Ok(()),
    }
}

pub struct Opener<'a> {
    pub judge: &'a FileJudge<'a>,
    pub resolver: &'a Resolver<'a>,
    pub changes: &'a Changes,
    pub stages: &'a Stages,
    pub cards: &'a Cards,
    pub direct_reads: &'a DirectReads,
    pub linked_secrets: &'a LinkedSecrets,
}

impl Opener<'_> {
    fn is_floor_device(&self, path: &[u8]) -> bool {
        self.judge.floor.has_device(path, self.judge.policy)
    }

    fn open_in(&self, folder: &Pinned, name: &[u8], open: &Open) -> io::Result<OwnedFd> {
        let flags = open.flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY;
        let mode = Mode::from_raw_mode(open.mode);
        Ok(self
            .judge
            .caller
            .with_umask(|| rustix::fs::openat(folder, name, flags, mode))??)
    }

    fn create(&self, change: &mut Change<'_>, place: &Place, open: &Open) -> Result<Done, Halt> {
        let judge = self.judge;
        let (folder, name) = place.entry()?;
        let removed = judge.history.removed_hook(&place.path);
        let rewrite = Rewrite::Create {
            replaces_removed: removed.is_some(),
        };
        let is_judged = judge
            .policy
            .is_judged_on_close(&judge.caller, &place.path, rewrite);
        if !is_judged {
            match judge.may_change_name(place, FileOp::Create) {
                Err(Halt::Objects(objection)) if open.makes_temporary_file() => {
                    return Err(Halt::Objects(
                        cards::about_temporary_file(judge, *objection).into(),
                    ));
                }
                other => other?,
            };
        }
        let masked = Masked::at(judge, place)
            .filter(|_| open.writes() && self.is_worth_staging(&place.path));
        if let Some(masked) = &masked {
            judge.caller.need_to_wait()?;
            judge
                .approvals
                .secrets
                .survey_around(judge.policy, &masked.path);
        }
        change.log.save(place, Loss::Name)?;
        let file = self.open_in(folder, name, open)?;
        change.log.undo().created(&place.path, &file, open.flags);
        change.named(place);
        judge.shared_memory.note_made(place, &file)?;
        if !is_judged && masked.is_none() {
            return Ok(Done::Opened(file, open.flags));
        }
        let file = Pinned::of(file)?;
        // A hook is judged against what it held, and keeps that if it is refused.
        if let Some(content) = &removed {
            change
                .log
                .undo()
                .open_to_write(&file, OFlags::WRONLY)?
                .write_all(content)?;
        }
        let purpose = Purpose {
            is_judged,
            is_masked: masked.is_some(),
        };
        let start = removed
            .filter(|_| !open.flags.contains(OFlags::TRUNC))
            .unwrap_or_default();
        self.stages
            .stage(judge.caller.call, &file, open.flags, &start, purpose)
    }

    /// A test's fixture in a scratch folder is read back as it is, unless it takes a real file's place.
    fn is_worth_staging(&self, path: &[u8]) -> bool {
        let secrets = self.judge.approvals.secrets;
        !self.judge.policy.is_scratch(path)
            || (!secrets.is_empty() && secrets.with_vault(|vault| vault.knows(path)))
    }

    /// What a masked file holds for one who is about to write it, or `None` if they get the real file.
    fn masked_start(
        masked: &Masked<'_>,
        file: &Pinned,
        open: &Open,
    ) -> Result<Option<Vec<u8>>, Halt> {
        let is_blind = open.flags.contains(OFlags::APPEND) && !open.reads();
        Ok(match masked.look(file)? {
            _ if open.flags.contains(OFlags::TRUNC) => Some(Vec::new()),
            (content, Shown::AsItIs) | (_, Shown::Masked(content)) => Some(content),
            (_, Shown::Nothing) if is_blind => None,
            (_, Shown::Nothing) => masked.view(file)?,
        })
    }

    /// `O_TMPFILE`: a file with no name, in this folder.
    fn create_unnamed(&self, place: &Place, open: &Open) -> Result<Done, Halt> {
        let folder = place.file()?;
        let inside = paths::attach(&place.path, b"*");
        let protection = self.judge.policy.protection(&inside);
        let objection = protection
            .map(|protection| FileObjection::new(&inside, FileOp::Create, protection.verdict));
        unless_impossible(self.judge.require(objection), || {
            has_rights(folder, Rights::WRITE_OK)
        })?;
        Ok(Done::Opened(self.open_in(folder, b".", open)?, open.flags))
    }

    /// Opens a file that was found and judged. Nothing that can wait may hold up the gate.
    fn reopen(&self, file: &Pinned, flags: OFlags) -> Result<Done, Halt> {
        match file.kind() {
            FileType::Fifo => return Ok(Done::Pending(file.again()?.into(), flags)),
            FileType::CharacterDevice if file.stat.stx_rdev_major == MEMORY_DEVICES => {}
            FileType::CharacterDevice | FileType::BlockDevice => {
                self.judge.caller.need_to_wait()?
            }
            _ => {}
        }
        reopen_at_once(file, flags)
    }

    /// Undo counts the run's writers of each file, to tell them from others.
    fn reopen_to_write(
        &self,
        change: &mut Change<'_>,
        file: &Pinned,
        flags: OFlags,
    ) -> Result<Done, Halt> {
        change.log.undo().before_write(file);
        self.changes.log().wake_watcher();
        let done = self.reopen(file, flags)?;
        if matches!(done, Done::Opened(..)) {
            change.log.undo().opened(file, flags);
        }
        Ok(done)
    }

    /// Whether the caller needs no leave: it holds the file with as many rights, or the file is one of the run's ptys.
    fn is_callers_own(&self, place: &Place, open: &Open) -> Result<bool, Halt> {
        Ok(place.held.is_some_and(|held| open.is_within(held))
            || special::is_own_pty(self.judge, place)?)
    }

    fn open_to_write(
        &self,
        change: &mut Change<'_>,
        place: &Place,
        open: &Open,
    ) -> Result<Done, Halt> {
        let judge = self.judge;
        let file = place.file()?;
        if self.is_callers_own(place, open)? {
            judge.caller.call.confirm()?;
            return self.reopen_to_write(change, file, open.flags);
        }
        judge.shared_memory.check(judge.policy, place, open.flags)?;
        has_rights(file, Rights::WRITE_OK)?;
        let is_regular = file.kind() == FileType::RegularFile;
        let truncates = open.flags.contains(OFlags::TRUNC);
        let rewrite = Rewrite::Open {
            truncates,
            reads: open.reads(),
        };
        let is_judged = is_regular
            && judge
                .policy
                .is_judged_on_close(&judge.caller, &place.path, rewrite);
        if !is_judged {
            judge.may_change(place, FileOp::Write)?;
        }
        let mut start = None;
        if let Some(masked) = Masked::at(judge, place) {
            start = Self::masked_start(&masked, file, open)?;
        } else if open.reads()
            && !(is_regular && truncates)
            && masks::substitute(judge, place)?.is_some()
        {
            return fail(libc::EACCES);
        }
        if is_regular || file.kind() == FileType::Fifo {
            let loss = if truncates {
                Loss::Truncation
            } else {
                Loss::Content
            };
            change.log.save(place, loss)?;
        }
        if is_judged || start.is_some() {
            let purpose = Purpose {
                is_judged,
                is_masked: start.is_some(),
            };
            let start = match start {
                None if !truncates => content(file)?,
                start => start.unwrap_or_default(),
            };
            return self
                .stages
                .stage(judge.caller.call, file, open.flags, &start, purpose);
        }
        self.reopen_to_write(change, file, open.flags)
    }

    fn open_to_read(&self, place: &Place, open: &Open) -> Result<Done, Halt> {
        let judge = self.judge;
        if !self.is_callers_own(place, open)? {
            judge.shared_memory.check(judge.policy, place, open.flags)?;
            if let Some(content) = masks::substitute(judge, place)? {
                return masks::copy_of(place.file()?, &content, open.flags);
            }
            if place.is_folder() && !judge.policy.is_granted(&place.path, Access::Read) {
                self.cards.note_listing(judge, &place.path);
            }
        }
        judge.caller.call.confirm()?;
        self.reopen(place.file()?, open.flags)
    }

    /// `change` is present if the open could change anything.
    fn open_found(
        &self,
        change: Option<&mut Change<'_>>,
        place: &Place,
        open: &Open,
    ) -> Result<Done, Halt> {
        let file = place.file()?;
        check_kind(file, open)?;
        if open.flags.contains(OFlags::TMPFILE) {
            return self.create_unnamed(place, open);
        }
        if place.is_nameless() || self.is_floor_device(&place.path) {
            if open.needs_write_right() {
                return Ok(Done::Continue);
            }
            let terminal = special::terminal_behind(self.judge, file)?;
            // Unlike a FIFO, a pipe does not wait for its other end.
            return reopen_at_once(terminal.as_ref().unwrap_or(file), open.flags);
        }
        if is_proc(file) {
            return proc::open(self.judge, place, open);
        }
        match change {
            Some(change) if open.writes() => self.open_to_write(change, place, open),
            _ => self.open_to_read(place, open),
        }
    }

    pub fn open(&self, open: &Open) -> Result<Done, Halt> {
        let judge = self.judge;
        let creates = open.flags.contains(OFlags::CREATE);
        if open.needs_write_right()
            && self.resolver.view.has_one_root()
            && self.is_floor_device(&open.name.path)
        {
            return Ok(Done::Continue);
        }
        if !open.changes()
            && let Some(done) =
                self.direct_reads
                    .open(judge, self.resolver, self.linked_secrets, open)?
        {
            return Ok(done);
        }
        if creates && open.flags.contains(OFlags::DIRECTORY) {
            return fail(libc::EINVAL);
        }
        // The kernel finds this out before it creates or empties anything.
        if open.flags.intersects(OFlags::CREATE | OFlags::TRUNC)
            && descriptors::is_out_of_descriptors(judge.caller.call.tid)
        {
            return fail(libc::EMFILE);
        }

        let mut change = if open.changes() {
            Some(self.changes.begin(judge)?)
        } else {
            None
        };
        let mut place = self.resolver.locate(open)?;
        if let Some(file) = &place.found {
            place
                .aliases
                .extend(self.linked_secrets.other_name(judge, &place.path, file)?);
        }
        if creates && !place.is_dots() && place.entry().is_ok_and(|(_, name)| name.ends_with(b"/"))
        {
            return fail(libc::EISDIR);
        }
        // Nothing there is saved, and its card must not hold up other changes.
        if place.found.as_ref().is_some_and(is_proc) {
            change = None;
        }
        match &mut change {
            Some(change) if creates && place.found.is_none() => self.create(change, &place, open),
            change => self.open_found(change.as_mut(), &place, open),
        }
    }
}
