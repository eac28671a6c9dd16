//! Installs git's settings and pointers, which are judged by their content.
//!
//! The run never holds a descriptor of the file that git will read: the gate writes that from its own copy.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FlockOperation, MemfdFlags, Mode, OFlags};
use sha2::{Digest, Sha256};
use warden_host::Pinned;
use warden_policy::git::Role;
use warden_policy::{Access, Policy, Verdict, category, paths};
use warden_protocol::{Decision, Kind, Risk, text};
use warden_sys::{Pid, procfs};
use warden_undo::Saver;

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

impl Job<'_> {
    /// Serves the rename by which git replaces such a file.
    pub(super) fn install(
        &self,
        saver: &mut Saver,
        from: &Place,
        to: &Place,
        verdict: Verdict,
        role: Role,
    ) -> Result<(), Halt> {
        let ((source, old_name), (holder, name)) = (from.entry()?, to.entry()?);
        self.may_change_name(saver, from, Deed::Remove)?;
        self.may_read(from)?;
        let (old, new) =
            (to.found.as_ref().and_then(|old| content(old).ok()).unwrap_or_default(), content(from.file()?)?);
        if let Some(reason) = self.policy.content_objection(&to.path, role, &old, &new, &self.gate.machine) {
            // A yes is to this content alone.
            let ground = hex::encode(Sha256::digest(&new));
            let verdict = Verdict {
                reason,
                risk: Risk::High,
                category: category::GIT_SETTING.into(),
                grant: None,
                ..verdict
            };
            self.require(Objection { ground, ..Objection::new(&to.path, Access::Write, false, verdict) })?;
        }
        self.save_file(saver, &from.path, Some(source), from.found.as_ref(), false, Loss::Content)?;
        self.displace(saver, to, || {
            let _ = fs::unlinkat(holder, DRAFT, AtFlags::empty());
            let installed = write_new(holder, DRAFT.as_bytes(), from.file()?.mode(), &new)
                .and_then(|()| Ok(fs::renameat(holder, DRAFT, holder, name)?));
            installed.inspect_err(|_| _ = fs::unlinkat(holder, DRAFT, AtFlags::empty()))
        })?;
        Ok(fs::unlinkat(source, old_name, AtFlags::empty())?)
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
    /// The program has gone on, so content that would ask is put beside the file, from where a rename asks.
    fn settle(&self, gate: &Gate, files: &Files, policy: &Policy, saver: &mut Saver) -> io::Result<()> {
        let (place, new) = (files.place_of(self.file.again()?, None)?, content(&self.memory)?);
        let role = Role::of(&place.path, policy.context())
            .filter(|_| !place.is_deleted)
            .ok_or(io::ErrorKind::NotFound)?;
        let Some(reason) = policy.content_objection(&place.path, role, b"", &new, &gate.machine) else {
            return self
                .file
                .with_rights(0o200, || self.file.open(OFlags::WRONLY | OFlags::TRUNC))?
                .write_all(&new);
        };
        let (aside, shown) = ([place.path.as_slice(), b".refused"].concat(), text::visible(&place.path));
        let verdict = Verdict {
            rule: "builtin/git.toml".into(),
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
        let (mut saver, policy) = (lock(&self.saver), gate.policy());
        let is_closed =
            |stage: &mut Stage| fs::flock(&stage.memory, FlockOperation::NonBlockingLockExclusive).is_ok();
        let closed: Vec<_> = lock(&self.stages).extract_if(.., is_closed).collect();
        closed.iter().for_each(|stage| _ = stage.settle(gate, self, &policy, &mut saver));
    }
}
