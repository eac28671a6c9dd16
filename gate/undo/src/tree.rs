//! Reaches recorded paths. It follows no link, since a run may have put one where a folder was.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::Errno;
use warden_host::{Pinned, list};

pub struct Tree {
    root: Rc<Pinned>,
    /// Paths come in order, so the next is often in the same folder.
    last: Option<(BString, Option<Rc<Pinned>>)>,
    /// The folders that were opened to their owner, each with the mode that it gets back.
    unlocked: Vec<(Rc<Pinned>, u32)>,
}

pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rfind_byte(b'/')
        .map_or((b"", path), |at| (&path[..at], &path[at + 1..]))
}

impl Tree {
    pub fn new() -> io::Result<Self> {
        Self::under(rustix::fs::open(
            "/",
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    pub fn under(root: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            root: Pinned::of(root)?.into(),
            last: None,
            unlocked: Vec::new(),
        })
    }

    /// Where that fails, the call that needed it says so.
    fn unlock(&mut self, folder: &Rc<Pinned>, needed: Access) {
        if rustix::fs::access(folder.handle(), needed).is_err()
            && folder.set_mode(folder.mode() | 0o700).is_ok()
        {
            self.unlocked.push((Rc::clone(folder), folder.mode()));
        }
    }

    fn find(&mut self, path: &[u8]) -> io::Result<Option<Rc<Pinned>>> {
        let (flags, way) = (
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            [b".", path, b"/."].concat(),
        );
        match rustix::fs::openat2(
            self.root.as_fd(),
            way,
            flags,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        ) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            Err(Errno::ACCESS | Errno::NAMETOOLONG) => {}
            folder => return Ok(Some(Pinned::of(folder?)?.into())),
        }
        let mut folder = Rc::clone(&self.root);
        for name in path.split_str("/").skip(1) {
            let Some(next) =
                Pinned::at(&*folder, name)?.filter(|next| next.kind() == FileType::Directory)
            else {
                return Ok(None);
            };
            folder = next.into();
            if folder.mode() & 0o100 == 0 {
                self.unlock(&folder, Access::EXEC_OK);
            }
        }
        Ok(Some(folder))
    }

    fn folder(&mut self, path: &[u8]) -> io::Result<Option<Rc<Pinned>>> {
        if self.last.as_ref().is_none_or(|(last, _)| last != path) {
            self.last = Some((path.into(), self.find(path)?));
        }
        Ok(self.last.as_ref().and_then(|(_, folder)| folder.clone()))
    }

    /// A folder that is unlocked for now is shown with its own mode.
    pub fn pin(&mut self, path: &[u8]) -> io::Result<Option<Pinned>> {
        let (folder, name) = split(path);
        let Some(folder) = self.folder(folder)? else {
            return Ok(None);
        };
        let Some(mut found) = Pinned::at(&*folder, name)? else {
            return Ok(None);
        };
        if let Some((locked, _)) = self
            .unlocked
            .iter()
            .find(|(locked, _)| locked.inode() == found.inode())
        {
            found.stat.stx_mode = locked.stat.stx_mode;
        }
        Ok(Some(found))
    }

    /// Every path beneath `folder`, relative to it and with its leading slash, and its inode's number. Parents come first.
    pub fn beneath(&mut self, folder: &[u8]) -> io::Result<Vec<(BString, u64)>> {
        let (mut found, mut pending) = (Vec::new(), vec![BString::default()]);
        while let Some(way) = pending.pop() {
            let Some(inner) = self
                .pin(&[folder, &way].concat())?
                .filter(|inner| inner.kind() == FileType::Directory)
            else {
                continue;
            };
            for (name, number, kind) in inner.with_rights(0o500, || list(&inner))? {
                let way = BString::from([&way, &b"/"[..], &name].concat());
                pending.extend(
                    matches!(kind, FileType::Directory | FileType::Unknown).then(|| way.clone()),
                );
                found.push((way, number));
            }
        }
        Ok(found)
    }

    /// The names in a folder, each with its status. There are none if it is gone, or is another user's and closed.
    pub fn entries(&mut self, path: &[u8]) -> io::Result<Vec<(BString, Statx)>> {
        let Some(folder) = self.folder(path)? else {
            return Ok(Vec::new());
        };
        let names = match folder.with_rights(0o500, || list(&*folder)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Vec::new(),
            names => names?,
        };
        let with_status = |(name, ..): (BString, u64, FileType)| {
            let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
            let status =
                rustix::fs::statx(&*folder, name.as_slice(), flags, StatxFlags::BASIC_STATS);
            Some((name, status.ok()?))
        };
        Ok(names.into_iter().filter_map(with_status).collect())
    }

    /// As `holder`, and quicker for many new files in one folder. No folder may have been made or removed since the last call.
    pub fn holder_of_new(&mut self, path: &[u8]) -> io::Result<Rc<Pinned>> {
        match &self.last {
            Some((last, Some(folder)))
                if last == split(path).0 && folder.mode() & 0o300 == 0o300 =>
            {
                Ok(Rc::clone(folder))
            }
            _ => self.holder(path),
        }
    }

    /// The folder that holds `path`, ready to be changed.
    pub fn holder(&mut self, path: &[u8]) -> io::Result<Rc<Pinned>> {
        self.last = None;
        let folder = self
            .folder(split(path).0)?
            .ok_or_else(|| io::Error::other("its folder is gone"))?;
        self.unlock(&folder, Access::WRITE_OK);
        Ok(folder)
    }

    /// Gives each folder its mode back.
    pub fn lock(&mut self) {
        self.last = None;
        self.unlocked
            .drain(..)
            .rev()
            .for_each(|(folder, mode)| _ = folder.set_mode(mode));
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.lock();
    }
}
