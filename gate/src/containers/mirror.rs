//! A copy of a part of the workspace as the run may read it, for a container to mount read-only.
//!
//! Secrets have their placeholders in it, and what the run may not read is left out. Only the gate writes to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::BString;
use rustix::fs::{FileType, OFlags};
use warden_host::{Inode, Pinned, as_path, list};
use warden_policy::masking::MAX_MASKED;
use warden_policy::{Access, Policy, paths};

use crate::approvals::Approvals;
use crate::secrets::Shown;

const MAX_FILES: usize = 200_000;
const MAX_BYTES: u64 = 2 << 30;
const MAX_DEPTH: usize = 100;

/// Changes whenever a file does.
#[derive(PartialEq)]
struct Stamp(Inode, u64, i64, u32);

impl Stamp {
    fn of(file: &Pinned) -> Self {
        let stat = &file.stat;
        Self(
            file.inode(),
            stat.stx_size,
            stat.stx_ctime.tv_sec,
            stat.stx_ctime.tv_nsec,
        )
    }
}

pub struct Mirror {
    pub copy: PathBuf,
    /// With no link in it.
    origin: BString,
    /// The files and links that have been copied, by their places in the copy.
    copied: BTreeMap<PathBuf, Stamp>,
}

/// One pass over the origin.
struct Pass<'a> {
    approvals: &'a Approvals,
    policy: &'a Policy,
    earlier: BTreeMap<PathBuf, Stamp>,
    copied: BTreeMap<PathBuf, Stamp>,
    files: usize,
    bytes: u64,
}

fn remove(place: &Path) {
    let _ = fs::remove_file(place).or_else(|_| fs::remove_dir_all(place));
}

/// Leaves nothing at `place` but, at most, a file of this kind. So no link there is followed.
fn clear_unless(place: &Path, is_kind: fn(&fs::Metadata) -> bool) {
    if !fs::symlink_metadata(place).is_ok_and(|found| is_kind(&found)) {
        remove(place);
    }
}

impl Pass<'_> {
    fn is_too_large(&self) -> bool {
        self.files > MAX_FILES || self.bytes > MAX_BYTES
    }

    /// What the run reads there, if anything.
    fn content(&self, file: &Pinned, path: &[u8]) -> io::Result<Option<Box<dyn Read>>> {
        let secrets = self.approvals.secrets;
        // An isolated run's view has the placeholders already.
        if !self.policy.is_masked(path) || self.policy.context().is_isolated {
            if self.policy.is_masked(path)
                || self.policy.is_granted(path, Access::Read)
                    && secrets.uncommitted.path_in(file).is_none()
            {
                return Ok(Some(Box::new(
                    file.open(OFlags::RDONLY)?.take(file.stat.stx_size),
                )));
            }
            return Ok(None);
        }
        if file.stat.stx_size > MAX_MASKED as u64 {
            return Ok(None);
        }
        let mut real = Vec::new();
        file.open(OFlags::RDONLY)?
            .take(file.stat.stx_size)
            .read_to_end(&mut real)?;
        Ok(match secrets.show(self.policy, path, &real) {
            Shown::AsItIs => Some(Box::new(io::Cursor::new(real))),
            Shown::Masked(shown) => Some(Box::new(io::Cursor::new(shown))),
            Shown::Nothing => None,
        })
    }

    /// It is written in place, since a container's mount of one file holds on to that file.
    fn copy_file(&self, file: &Pinned, path: &[u8], place: &Path) -> io::Result<()> {
        let Some(mut content) = self.content(file, path)? else {
            remove(place);
            return Ok(());
        };
        clear_unless(place, fs::Metadata::is_file);
        let mut copy = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(place)?;
        io::copy(&mut content, &mut copy)?;
        copy.flush()?;
        let length = copy.stream_position()?;
        copy.set_len(length)?;
        copy.set_permissions(Permissions::from_mode(file.mode() & 0o777 | 0o600))
    }

    fn copy_folder(
        &mut self,
        folder: &Pinned,
        path: &[u8],
        place: &Path,
        depth: usize,
    ) -> io::Result<()> {
        clear_unless(place, fs::Metadata::is_dir);
        fs::create_dir_all(place)?;
        fs::set_permissions(place, Permissions::from_mode(folder.mode() & 0o777 | 0o700))?;
        let mut names = BTreeSet::new();
        if depth < MAX_DEPTH && self.policy.is_granted(path, Access::Read) {
            names.extend(list(folder)?.into_iter().map(|(name, ..)| name));
        }
        for entry in fs::read_dir(place)? {
            let entry = entry?;
            if !names.contains(entry.file_name().as_bytes()) {
                remove(&entry.path());
            }
        }
        for name in names {
            if let Some(found) = Pinned::at(folder, &name)? {
                self.copy(
                    &found,
                    &paths::attach(path, &name),
                    &place.join(OsStr::from_bytes(&name)),
                    depth + 1,
                )?;
            }
        }
        Ok(())
    }

    fn copy(&mut self, found: &Pinned, path: &[u8], place: &Path, depth: usize) -> io::Result<()> {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(found.stat.stx_size);
        let stamp = Stamp::of(found);
        let result = match found.kind() {
            _ if self.is_too_large() => return Ok(()),
            FileType::Directory => self.copy_folder(found, path, place, depth),
            _ if self.earlier.get(place) == Some(&stamp) => Ok(()),
            FileType::RegularFile => self.copy_file(found, path, place),
            FileType::Symlink => {
                remove(place);
                std::os::unix::fs::symlink(as_path(&found.target()?), place)
            }
            _ => Ok(()),
        };
        if !found.kind().is_dir() {
            self.copied.insert(place.into(), stamp);
        }
        match result {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound
                ) =>
            {
                Ok(())
            }
            result => result,
        }
    }
}

impl Mirror {
    pub fn new(copy: PathBuf, origin: BString) -> Self {
        Self {
            copy,
            origin,
            copied: BTreeMap::new(),
        }
    }

    /// Returns whether all of it fits within the limits.
    pub fn refresh(&mut self, approvals: &Approvals) -> io::Result<bool> {
        let (view, policy) = (approvals.view, approvals.rules.policy());
        // The engine would follow a link at the top. While the origin is gone, or is one, the copy stays as it was.
        let Some(top) = view
            .pin(&self.origin)
            .ok()
            .flatten()
            .filter(|top| top.kind().is_dir() || top.kind().is_file())
        else {
            return Ok(true);
        };
        if view.path_of(&top)? != self.origin {
            return Ok(true);
        }
        if top.kind().is_dir() {
            approvals.secrets.uncommitted.survey(&policy);
        }
        let earlier = std::mem::take(&mut self.copied);
        let mut pass = Pass {
            approvals,
            policy: &policy,
            earlier,
            copied: BTreeMap::new(),
            files: 0,
            bytes: 0,
        };
        pass.copy(&top, &self.origin, &self.copy, 0)?;
        let fits = !pass.is_too_large();
        self.copied = pass.copied;
        Ok(fits)
    }

    pub fn remove(self) {
        remove(&self.copy);
    }
}
