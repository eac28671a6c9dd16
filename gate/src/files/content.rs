//! Installs the files of git and of harnesses that are judged by their content.
//!
//! The run never holds a descriptor of the file that they will read: the gate writes that from its own copy.

use std::fs::File;
use std::io::{self, Read, Write};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use sha2::{Digest, Sha256};
use warden_host::{AddedRemotes, Pinned, as_path};
use warden_policy::content::Role;
use warden_policy::{Access, Policy, Verdict, category, paths, pointers};
use warden_protocol::Risk;
use warden_undo::{Saver, Tree};

use super::judge::{Deed, protection};
use super::passes::Objection;
use super::resolve::Place;
use super::save::Loss;
use super::{Halt, Job};
use crate::Gate;

const MAX_CONTENT: u64 = 4 << 20;
const DRAFT: &str = ".warden-draft";

pub fn content(file: &Pinned) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.open(OFlags::RDONLY | OFlags::NONBLOCK)?
        .take(MAX_CONTENT + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_CONTENT {
        Err(crate::errno(libc::EFBIG))
    } else {
        Ok(bytes)
    }
}

pub fn write_new(folder: &Pinned, name: &[u8], mode: u32, content: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(folder, name, flags, Mode::RUSR)?);
    file.write_all(content)
        .and_then(|()| Ok(fs::fchmod(&file, Mode::from_raw_mode(mode))?))
}

pub fn replace(folder: &Pinned, name: &[u8], mode: u32, content: &[u8]) -> io::Result<()> {
    let _ = fs::unlinkat(folder, DRAFT, AtFlags::empty());
    let installed = write_new(folder, DRAFT.as_bytes(), mode, content)
        .and_then(|()| Ok(fs::renameat(folder, DRAFT, folder, name)?));
    installed.inspect_err(|_| _ = fs::unlinkat(folder, DRAFT, AtFlags::empty()))
}

/// Notes the remotes that `new` adds to git's settings, so that no later run takes them for the owner's.
fn note_remotes(gate: &Gate, path: &[u8], old: &[u8], new: &[u8]) -> io::Result<()> {
    let remotes = AddedRemotes::new(as_path(&gate.setup.state));
    remotes.note_change(&gate.setup.context, path, old, new)
}

/// Why `new` may not replace `old` at `path`. A yes is to this content alone.
pub fn objection(
    gate: &Gate,
    policy: &Policy,
    path: &[u8],
    role: Role,
    old: &[u8],
    new: &[u8],
) -> Option<Objection> {
    let noted = if role == Role::Settings {
        note_remotes(gate, path, old, new)
    } else {
        Ok(())
    };
    let reason = policy
        .content_objection(path, role, old, new, &gate.machine)
        .or_else(|| {
            Some(format!(
                "it adds a remote, which later runs would take for the owner's: {}",
                noted.err()?
            ))
        })?;
    let (ruled, _) = protection(policy, path)?;
    let verdict = Verdict {
        reason,
        risk: Risk::High,
        category: category::SETTING.into(),
        grant: None,
        ..ruled
    };
    Some(Objection {
        ground: hex::encode(Sha256::digest(new)),
        ..Objection::new(path, Access::Write, false, verdict)
    })
}

impl Job<'_> {
    /// Why the folder `moved` may not take along the `.git` at `path`: it would lead git elsewhere.
    pub(super) fn misdirection(
        &self,
        tree: &mut Tree,
        path: &[u8],
        moved: &[u8],
    ) -> Option<Objection> {
        let (verdict, _) = self.protection(path)?;
        let file = tree.pin(path).ok()?.filter(|file| file.kind().is_file())?;
        let reason = "a `.git` file in it would lead git to other settings and hooks".into();
        pointers::is_misled_by_move(path, &content(&file).ok()?, moved)
            .then(|| Objection::new(moved, Access::Write, true, Verdict { reason, ..verdict }))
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
        let is_settings = file.kind().is_file()
            && matches!(self.protection(new), Some((_, Some(Role::Settings))));
        let harmless = |content: &Vec<u8>| {
            self.policy
                .content_objection(new, Role::Settings, b"", content, &self.gate.machine)
                .is_none()
                && note_remotes(self.gate, new, b"", content).is_ok()
        };
        let (Some(content), Some(holder)) = (
            is_settings
                .then(|| content(file).ok())
                .flatten()
                .filter(harmless),
            tree.pin(&paths::join(old, b".."))?,
        ) else {
            return Ok(false);
        };
        if self.change_objection(saver, old, Deed::Remove).is_some() {
            return Ok(false);
        }
        self.save_file(saver, old, Some(&holder), Some(file), false, Loss::Content)?;
        if replace(&holder, paths::name(old), file.mode(), &content).is_err() {
            return Ok(false);
        }
        saver.made(old, &holder, paths::name(old));
        Ok(true)
    }

    /// Serves the rename or the link by which such a file gets new content. It leaves the old name alone.
    pub(super) fn install(
        &self,
        saver: &mut Saver,
        from: &Place,
        to: &Place,
        role: Role,
    ) -> Result<(), Halt> {
        let (holder, name) = to.entry()?;
        self.may_read(from)?;
        let (old, new) = (
            to.found
                .as_ref()
                .and_then(|old| content(old).ok())
                .unwrap_or_default(),
            content(from.file()?)?,
        );
        let objection = objection(self.gate, &self.policy, &to.path, role, &old, &new);
        objection.map_or(Ok(()), |objection| self.require(objection))?;
        self.displace(saver, to, || {
            replace(holder, name, from.file()?.mode(), &new)
        })?;
        saver.made(&to.path, holder, name);
        Ok(())
    }
}
