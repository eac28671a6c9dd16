//! Copies files into a record. A copy gets its name only once it is whole and on the disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use warden_host::{Inode, Pinned};

use crate::{content, state};

/// For more than so many, it is quicker to sync their whole file system once.
const SYNCED_SINGLY: usize = 16;

/// Copies that have yet to get their names. They are removed if this is dropped.
pub(crate) struct Copies {
    folder: PathBuf,
    inodes: Vec<Inode>,
    need_sync: bool,
}

/// Such a file would not outlast a power cut, so its copy need not.
pub(crate) fn is_in_memory(file: &Pinned) -> bool {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    file.stat.stx_dev_major == 0
        && rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == TMPFS_MAGIC)
}

impl Copies {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            inodes: Vec::new(),
            need_sync: false,
        }
    }

    fn draft(&self, number: usize) -> PathBuf {
        self.folder.join(format!("draft.{number}"))
    }

    /// Copies `file` as the first content of `inode`.
    pub fn add(&mut self, file: &Pinned, inode: Inode) -> io::Result<()> {
        let draft = File::create(self.draft(self.inodes.len()))?;
        self.inodes.push(inode);
        self.need_sync |= !is_in_memory(file);
        content::copy(&state::read(file)?, &draft)
    }

    fn sync_content(&self, folder: &File) -> io::Result<()> {
        if self.inodes.len() > SYNCED_SINGLY {
            return Ok(rustix::fs::syncfs(folder)?);
        }
        (0..self.inodes.len()).try_for_each(|number| File::open(self.draft(number))?.sync_data())
    }

    /// Returns the files that are saved by this.
    pub fn finish(mut self) -> io::Result<Vec<Inode>> {
        let folder = if self.need_sync {
            Some(File::open(&self.folder)?)
        } else {
            None
        };
        if let Some(folder) = &folder {
            self.sync_content(folder)?;
        }
        for (number, inode) in self.inodes.iter().enumerate() {
            fs::rename(self.draft(number), self.folder.join(inode.to_string()))?;
        }
        if let Some(folder) = &folder {
            folder.sync_all()?;
        }
        Ok(std::mem::take(&mut self.inodes))
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        for number in 0..self.inodes.len() {
            let _ = fs::remove_file(self.draft(number));
        }
    }
}
