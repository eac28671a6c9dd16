//! Tells whether anyone but the run has had a file open for writing.
//!
//! The gate opens each file that the run writes, so it knows how many open file descriptions the run has. inotify
//! reports the end of each description, whoever had it, once its last descriptor and mapping are gone. One report
//! too many is therefore someone else's. A lease shows those who have not closed the file yet.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use warden_host::{Inode, Pinned};
use warden_sys::lease;

use crate::doubt::Doubt;

/// So many folders stay watched though no file in them is open, since a new watch goes through a folder's entries.
const SPARE_FOLDERS: usize = 256;

type WatchId = i32;

struct Watched {
    inode: Inode,
    /// The run's descriptions whose end has not been reported.
    open: u32,
    folders: Vec<WatchId>,
}

#[derive(Default)]
pub(crate) struct Writers {
    /// Made at the first need, since a user may have only so many.
    inotify: Option<OwnedFd>,
    files: HashMap<WatchId, Watched>,
    by_inode: HashMap<Inode, WatchId>,
    folders: HashSet<WatchId>,
}

/// Whether any process has this file open or mapped for writing. It fails for another account's file.
pub(crate) fn has_writer(file: &Pinned) -> io::Result<bool> {
    match file.open(OFlags::RDONLY | OFlags::NONBLOCK) {
        // Someone holds a lease for writing.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        opened => lease::has_writer(opened?.as_fd()),
    }
}

impl Writers {
    fn inotify(&mut self) -> io::Result<&OwnedFd> {
        let inotify = match self.inotify.take() {
            Some(inotify) => inotify,
            None => inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
        };
        Ok(self.inotify.insert(inotify))
    }

    fn file(&mut self, inode: Inode) -> Option<&mut Watched> {
        self.files.get_mut(self.by_inode.get(&inode)?)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn is_watching(&self, inode: Inode) -> bool {
        self.by_inode.contains_key(&inode)
    }

    /// Whether it is watched, and the run has closed it.
    pub fn is_closed(&self, inode: Inode) -> bool {
        self.by_inode
            .get(&inode)
            .and_then(|id| self.files.get(id))
            .is_some_and(|file| file.open == 0)
    }

    pub fn all(&self) -> impl Iterator<Item = Inode> {
        self.by_inode.keys().copied()
    }

    pub fn open(&self) -> impl Iterator<Item = Inode> {
        self.files
            .values()
            .filter(|file| file.open > 0)
            .map(|file| file.inode)
    }

    pub fn closed(&self) -> impl Iterator<Item = Inode> {
        self.files
            .values()
            .filter(|file| file.open == 0)
            .map(|file| file.inode)
    }

    pub fn watch(&mut self, file: &Pinned) -> io::Result<()> {
        // It may have or get a name in a folder that is not watched. Some other report must then part those of two
        // closes: that of the new link, of the move or of the open.
        let mut events = WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        if file.stat.stx_nlink > 1 {
            events |= WatchFlags::OPEN;
        }
        let inotify = self.inotify()?;
        let id = file.with_rights(0o400, || {
            Ok(inotify::add_watch(inotify, file.handle(), events)?)
        })?;
        self.files.entry(id).or_insert(Watched {
            inode: file.inode(),
            open: 0,
            folders: Vec::new(),
        });
        self.by_inode.insert(file.inode(), id);
        Ok(())
    }

    /// inotify merges equal reports that follow each other. With the file's folder watched too, each close is
    /// reported twice, in turn, and none is merged.
    pub fn watch_folder_of(&mut self, inode: Inode, folder: &[u8]) {
        let Some(inotify) = &self.inotify else { return };
        let events = WatchFlags::CLOSE_WRITE | WatchFlags::ONLYDIR;
        let Ok(id) = inotify::add_watch(inotify, folder, events) else {
            return;
        };
        self.folders.insert(id);
        if let Some(file) = self.file(inode)
            && !file.folders.contains(&id)
        {
            file.folders.push(id);
        }
    }

    /// The run has got one more description of this file.
    pub fn count_open(&mut self, inode: Inode) {
        if let Some(file) = self.file(inode) {
            file.open = file.open.saturating_add(1);
        }
    }

    /// The file goes by another identity from now on.
    pub fn rename(&mut self, old: Inode, new: Inode) {
        let Some(id) = self.by_inode.remove(&old) else {
            return;
        };
        self.by_inode.insert(new, id);
        if let Some(file) = self.files.get_mut(&id) {
            file.inode = new;
        }
    }

    fn remove_watch(&self, id: WatchId) {
        if let Some(inotify) = &self.inotify {
            // The watch of a deleted file is gone already.
            let _ = inotify::remove_watch(inotify, id);
        }
    }

    pub fn forget(&mut self, inode: Inode) {
        if let Some(id) = self.by_inode.remove(&inode) {
            self.files.remove(&id);
            self.remove_watch(id);
        }
    }

    pub fn forget_spare_folders(&mut self) {
        if self.folders.len() <= SPARE_FOLDERS {
            return;
        }
        let needed: HashSet<_> = self
            .files
            .values()
            .flat_map(|file| &file.folders)
            .copied()
            .collect();
        for id in self.folders.difference(&needed) {
            self.remove_watch(*id);
        }
        self.folders = needed;
    }

    /// Reads the reports that have come, and returns the files that someone else may have written.
    pub fn read_reports(&mut self) -> Vec<(Inode, Doubt)> {
        let mut doubts = Vec::new();
        let Some(inotify) = &self.inotify else {
            return doubts;
        };
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut has_gap = false;
        loop {
            let report = match reader.next() {
                Ok(report) => report,
                Err(Errno::INTR) => continue,
                Err(error) => {
                    has_gap |= error != Errno::AGAIN;
                    break;
                }
            };
            has_gap |= report.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if report.events().contains(ReadFlags::CLOSE_WRITE)
                && let Some(file) = self.files.get_mut(&report.wd())
            {
                match file.open {
                    0 => doubts.push((file.inode, Doubt::OpenedByOthers)),
                    _ => file.open -= 1,
                }
            }
        }
        if has_gap {
            doubts.extend(self.all().map(|inode| (inode, Doubt::Unwatched)));
        }
        doubts
    }
}
