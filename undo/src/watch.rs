//! Tells the edits that others make while a run goes on from the run's own.
//!
//! No trapped call shows a write or a close. So a path is looked at once the run has let go of it, and
//! whatever differs at the run's next change to it, or at the run's end, is someone else's doing.

use std::collections::{BTreeMap, HashSet};
use std::io;

use bstr::{BStr, BString};
use rustix::fs::FileType;
use warden_host::{Inode, Pinned};

use crate::{git, outcome, state};

/// What was at a path when the run had finished with it.
struct Look {
    stamp: Option<Stamp>,
    /// Of git's index, which any `git status` writes anew.
    staged: Option<String>,
}

/// A file's inode, size, mode and time.
type Stamp = (Inode, u64, u32, i64, u32);

fn stamp(file: &Pinned) -> Stamp {
    let stat = &file.stat;
    (file.inode(), stat.stx_size, file.mode(), stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec)
}

fn staged(path: &[u8], found: Option<&Pinned>) -> Option<String> {
    let index = found.filter(|file| git::is_index(path) && file.kind().is_file())?;
    outcome::digest(path, state::read(index).ok()?).ok()
}

impl Look {
    /// There is none of what the run can change without naming this path: a folder, a FIFO, a file with other names.
    fn at(path: &[u8], found: Option<&Pinned>) -> Option<Self> {
        let is_single = |file: &Pinned| {
            matches!(file.kind(), FileType::RegularFile | FileType::Symlink) && file.stat.stx_nlink == 1
        };
        found.is_none_or(is_single).then(|| Self { stamp: found.map(stamp), staged: staged(path, found) })
    }

    fn fits(&self, path: &[u8], found: Option<&Pinned>) -> bool {
        self.stamp == found.map(stamp) || (self.staged.is_some() && self.staged == staged(path, found))
    }
}

#[derive(Default)]
pub struct Watch {
    /// The paths that the run has come to since they were last looked at.
    fresh: HashSet<BString>,
    left: BTreeMap<BString, Look>,
}

impl Watch {
    /// The run is about to change `path`. Returns whether someone else has since the run last did.
    pub(crate) fn touch(&mut self, path: &[u8], found: Option<&Pinned>) -> bool {
        let left = self.left.remove(BStr::new(path));
        if found.is_some_and(|file| file.kind() == FileType::Directory) || git::is_object(path) {
            return false;
        }
        self.fresh.insert(path.into());
        left.is_some_and(|left| !left.fits(path, found))
    }

    /// Looks at up to `most` fresh paths. One for which `finished` would block stays fresh.
    /// Returns how many it is done with, and how many are left.
    pub fn settle(
        &mut self,
        most: usize,
        finished: impl Fn(&[u8]) -> io::Result<Option<Pinned>>,
    ) -> (usize, usize) {
        let before = self.fresh.len();
        for path in Vec::from_iter(self.fresh.extract_if(|_| true).take(most)) {
            match finished(&path) {
                Ok(found) => self.left.extend(Look::at(&path, found.as_ref()).map(|look| (path, look))),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => _ = self.fresh.insert(path),
                Err(_) => {}
            }
        }
        (before - self.fresh.len(), self.fresh.len())
    }

    /// The paths that are no longer as the run left them.
    pub(crate) fn edited(&self, mut pin: impl FnMut(&[u8]) -> io::Result<Option<Pinned>>) -> Vec<BString> {
        let differs =
            |(path, left): &(&BString, &Look)| pin(path).is_ok_and(|now| !left.fits(path, now.as_ref()));
        self.left.iter().filter(differs).map(|(path, _)| path.clone()).collect()
    }
}
