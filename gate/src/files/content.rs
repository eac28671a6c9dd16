//! Installs the files of git and of harnesses that are judged by their content.
//!
//! The run never holds a descriptor of the file that they will read: the gate writes that from its own copy.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FallocateFlags, FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use warden_host::Pinned;
use warden_policy::content::Role;
use warden_policy::{Access, Policy, Verdict, category, paths};
use warden_protocol::{Decision, Kind, Risk, text};
use warden_sys::{Pid, procfs};
use warden_undo::{Saver, Tree};

use super::judge::Deed;
use super::passes::Objection;
use super::resolve::Place;
use super::save::Loss;
use super::{Files, Halt, Job, fail};
use crate::approval::Attempt;
use crate::{Gate, lock};

const MAX_CONTENT: u64 = 4 << 20;
const MAX_STAGES: usize = 256;
const DRAFT: &str = ".warden-draft";

/// A memory file that a program writes in the place of one that is judged by content.
pub struct Stage {
    memory: Pinned,
    file: Pinned,
    writer: Pid,
}

fn content(file: &Pinned) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.open(OFlags::RDONLY | OFlags::NONBLOCK)?.take(MAX_CONTENT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_CONTENT { Err(crate::errno(libc::EFBIG)) } else { Ok(bytes) }
}

fn write_new(folder: &Pinned, name: &[u8], mode: u32, content: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(folder, name, flags, Mode::RUSR)?);
    file.write_all(content).and_then(|()| Ok(fs::fchmod(&file, Mode::from_raw_mode(mode))?))
}

fn replace(folder: &Pinned, name: &[u8], mode: u32, content: &[u8]) -> io::Result<()> {
    let _ = fs::unlinkat(folder, DRAFT, AtFlags::empty());
    let installed = write_new(folder, DRAFT.as_bytes(), mode, content)
        .and_then(|()| Ok(fs::renameat(folder, DRAFT, folder, name)?));
    installed.inspect_err(|_| _ = fs::unlinkat(folder, DRAFT, AtFlags::empty()))
}

impl Job<'_> {
    /// Whether git is reading a file that its index holds as it is, which gives nothing away.
    pub(super) fn is_git_rereading(&self, path: &[u8], file: &Pinned) -> bool {
        let way = self.policy.context().workspace.as_ref().and_then(|top| paths::relative(path, top));
        let is_git =
            || procfs::link(self.call.tid, "exe").is_ok_and(|program| paths::name(&program) == b"git");
        let Some(Ok(content)) = way.filter(|_| file.kind().is_file() && is_git()).map(|_| content(file))
        else {
            return false;
        };
        let blob = [format!("blob {}\0", content.len()).as_bytes(), &content].concat();
        let (object, mut is_staged) =
            (ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &blob), false);
        warden_undo::read_index(&self.index(), |entry, name| {
            is_staged |= Some(name) == way && entry[4..].starts_with(object.as_ref())
        });
        is_staged
    }

    /// Whether a config that a folder brings with it is harmless. If so, it is made the gate's own copy.
    pub(super) fn may_carry_settings(
        &self,
        saver: &mut Saver,
        tree: &mut Tree,
        old: &[u8],
        new: &[u8],
        file: &Pinned,
    ) -> Result<bool, Halt> {
        let is_settings =
            file.kind().is_file() && matches!(self.protection(new), Some((_, Some(Role::Settings))));
        let harmless = |content: &Vec<u8>| {
            self.policy.content_objection(new, Role::Settings, b"", content, &self.gate.machine).is_none()
        };
        let (Some(content), Some(holder)) = (
            is_settings.then(|| content(file).ok()).flatten().filter(harmless),
            tree.pin(&paths::join(old, b".."))?,
        ) else {
            return Ok(false);
        };
        if self.change_objection(saver, old, Deed::Remove).is_some() {
            return Ok(false);
        }
        self.save_file(saver, old, Some(&holder), Some(file), false, Loss::Content)?;
        Ok(replace(&holder, paths::name(old), file.mode(), &content).is_ok())
    }

    /// Serves the rename or the link by which such a file gets new content. It leaves the old name alone.
    pub(super) fn install(
        &self,
        saver: &mut Saver,
        from: &Place,
        to: &Place,
        verdict: Verdict,
        role: Role,
    ) -> Result<(), Halt> {
        let (holder, name) = to.entry()?;
        self.may_read(from)?;
        let (old, new) =
            (to.found.as_ref().and_then(|old| content(old).ok()).unwrap_or_default(), content(from.file()?)?);
        if let Some(reason) = self.policy.content_objection(&to.path, role, &old, &new, &self.gate.machine) {
            // A yes is to this content alone.
            let ground = hex::encode(Sha256::digest(&new));
            let verdict = Verdict {
                reason,
                risk: Risk::High,
                category: category::SETTING.into(),
                grant: None,
                ..verdict
            };
            self.require(Objection { ground, ..Objection::new(&to.path, Access::Write, false, verdict) })?;
        }
        self.displace(saver, to, || replace(holder, name, from.file()?.mode(), &new))
    }

    /// Gives a program that would write `file` in place a memory file instead, to be judged once it is closed.
    pub(super) fn stage(&self, file: &Pinned, flags: OFlags) -> Result<OwnedFd, Halt> {
        let mut stages = lock(&self.files.stages);
        if stages.len() >= MAX_STAGES {
            return fail(libc::ENFILE);
        }
        let memory = Pinned::of(fs::memfd_create("warden-stage", MemfdFlags::CLOEXEC)?)?;
        let theirs = memory.open(flags & (OFlags::RWMODE | OFlags::APPEND))?;
        // The lock lasts until its last copy is closed, which no trapped call would show.
        fs::flock(&theirs, FlockOperation::NonBlockingLockShared)?;
        stages.push(Stage { memory, file: file.again()?, writer: procfs::status(self.call.tid)?.process });
        Ok(theirs.into())
    }
}

impl Stage {
    /// A full disk leaves the old content whole.
    fn write_out(&self, content: &[u8]) -> io::Result<()> {
        let (mut file, length) =
            (self.file.with_rights(0o200, || self.file.open(OFlags::WRONLY))?, content.len() as u64);
        match fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, length) {
            Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
            _ => file.write_all(content).and_then(|()| file.set_len(length)),
        }
    }

    /// The program took its writing for done, so it has to be told.
    fn report(&self, gate: &Gate, path: &[u8], error: &io::Error) {
        let (subject, reason) =
            (format!("changing {}", text::visible(path)), format!("it could not be written: {error}"));
        let verdict =
            Verdict { rule: "built in".into(), ..Verdict::new(Decision::Deny, Kind::File, subject, reason) };
        gate.refuse(&Attempt::by(self.writer, verdict.clone()), &verdict, "Write it again.".into(), None);
    }

    /// The program has gone on, so content that would ask is put beside the file, from where a rename asks.
    fn settle(&self, gate: &Gate, files: &Files, policy: &Policy, saver: &mut Saver) -> io::Result<()> {
        let place = files.place_of(self.file.again()?, None)?;
        let role = policy.role(&place.path).filter(|_| !place.is_deleted).ok_or(io::ErrorKind::NotFound)?;
        let report = |error: &io::Error| self.report(gate, &place.path, error);
        let new = content(&self.memory).inspect_err(report)?;
        let Some(reason) = policy.content_objection(
            &place.path,
            role,
            &content(&self.file).unwrap_or_default(),
            &new,
            &gate.machine,
        ) else {
            return self.write_out(&new).inspect_err(report);
        };
        let (aside, shown) = ([place.path.as_slice(), b".refused"].concat(), text::visible(&place.path));
        let verdict = Verdict {
            rule: policy.file(&place.path, Access::Write).rule,
            ..Verdict::new(Decision::Deny, Kind::File, format!("changing {shown}"), reason)
        };
        let remedy = format!("Its content is in {shown}.refused; renaming that into place asks the owner.");
        gate.refuse(&Attempt::by(self.writer, verdict.clone()), &verdict, remedy, None);
        let mut tree = files.tree()?;
        saver.note(&aside, tree.pin(&aside)?.as_ref())?;
        write_new(
            &tree.pin(&paths::join(&aside, b".."))?.ok_or(io::ErrorKind::NotFound)?,
            paths::name(&aside),
            0o600,
            &new,
        )
    }
}

impl Files {
    /// Installs the staged files that have been closed. It comes before each call, so that the next one finds them.
    pub(crate) fn settle_stages(&self, gate: &Gate) {
        if lock(&self.stages).is_empty() {
            return;
        }
        // A change that is under way must not hold up other calls. The next change comes here again.
        let (Ok(mut saver), policy) = (self.saver.try_lock(), gate.policy()) else { return };
        let is_closed =
            |stage: &mut Stage| fs::flock(&stage.memory, FlockOperation::NonBlockingLockExclusive).is_ok();
        let closed: Vec<_> = lock(&self.stages).extract_if(.., is_closed).collect();
        closed.iter().for_each(|stage| _ = stage.settle(gate, self, &policy, &mut saver));
    }
}
