//! A path that has been resolved, with the file and the folder that it led to.

use std::io;

use bstr::{BString, ByteSlice};
use rustix::fs::{Access, OFlags, PROC_SUPER_MAGIC};
use warden_host::Pinned;
use warden_policy::paths;

use crate::files::view::View;
use crate::support::errno;

pub const MAX_NAME: usize = 255;
/// What the kernel appends to the path of a file that has lost its name.
pub const DELETED: &[u8] = b" (deleted)";

pub struct Place {
    /// Absolute, with no link in it. A pipe and its like have the kernel's word for them.
    pub path: BString,
    pub found: Option<Pinned>,
    /// The folder and the name in it, with any final slash. Absent if it was reached by a descriptor.
    pub entry: Option<(Pinned, Vec<u8>)>,
    /// The flags of that descriptor.
    pub held: Option<OFlags>,
    pub is_deleted: bool,
    /// The links that stood for it.
    pub aliases: Vec<BString>,
}

/// Fails unless the run's user has these rights to the file.
pub fn has_rights(file: &Pinned, rights: Access) -> io::Result<()> {
    Ok(rustix::fs::access(file.handle(), rights)?)
}

pub fn is_proc(file: &Pinned) -> bool {
    file.stat.stx_dev_major == 0
        && file.stat.stx_blocks == 0
        && rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == PROC_SUPER_MAGIC)
}

impl Place {
    /// The place of `name` in `holder`.
    pub fn named(path: BString, found: Option<Pinned>, holder: Pinned, name: Vec<u8>) -> Self {
        Self {
            path,
            found,
            entry: Some((holder, name)),
            held: None,
            is_deleted: false,
            aliases: Vec::new(),
        }
    }

    /// The place of a file that was reached by a descriptor, which has the flags `held` if it is the caller's.
    pub fn of_descriptor(view: &View, file: Pinned, held: Option<OFlags>) -> io::Result<Self> {
        let mut path = view.path_of(&file)?;
        // A file may really have such a name.
        let is_deleted = path.ends_with(DELETED)
            && !matches!(view.pin(&path), Ok(Some(found)) if found.inode() == file.inode());
        if is_deleted {
            let length = path.len() - DELETED.len();
            path.truncate(length);
        }
        Ok(Self {
            path,
            found: Some(file),
            entry: None,
            held,
            is_deleted,
            aliases: Vec::new(),
        })
    }

    pub fn name(&self) -> &[u8] {
        paths::name(&self.path)
    }

    pub fn is_folder(&self) -> bool {
        self.found.as_ref().is_some_and(|file| file.kind().is_dir())
    }

    pub fn is_in_deleted_folder(&self) -> bool {
        self.entry
            .as_ref()
            .is_some_and(|(folder, _)| folder.stat.stx_nlink == 0)
            && self.path.contains_str(DELETED)
    }

    pub fn file(&self) -> io::Result<&Pinned> {
        self.found.as_ref().ok_or_else(|| self.absence())
    }

    /// The kernel says so only after its other checks of an entry.
    pub fn is_too_long(&self) -> bool {
        self.found.is_none() && paths::name(&self.path).len() > MAX_NAME
    }

    pub fn absence(&self) -> io::Error {
        errno(if self.is_too_long() {
            libc::ENAMETOOLONG
        } else {
            libc::ENOENT
        })
    }

    pub fn entry(&self) -> io::Result<(&Pinned, &[u8])> {
        self.entry
            .as_ref()
            .map(|(folder, name)| (folder, name.as_slice()))
            .ok_or_else(|| errno(libc::ENOENT))
    }

    /// Whether it ends in `.` or `..`, or is the root, which no call makes, removes or renames.
    pub fn is_dots(&self) -> bool {
        self.entry
            .as_ref()
            .is_some_and(|(_, name)| matches!(paths::name(name), b"." | b".."))
    }

    /// Whether it is a pipe, a memory file or the like, which no rule is about.
    pub fn is_nameless(&self) -> bool {
        !self.path.starts_with(b"/") || (self.is_deleted && self.path.starts_with(b"/memfd:"))
    }
}
