//! Copies files into a record. A copy gets its name only once it is whole and on the disk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use warden_host::Pinned;

use crate::{content, state};

/// For more than so many, it is quicker to sync their whole file system once.
const SYNCED_SINGLY: usize = 16;

/// Copies that have yet to get their names. They are removed if this is dropped.
pub(crate) struct Copies {
    folder: PathBuf,
    /// For each, the names that it is to get.
    targets: Vec<Vec<PathBuf>>,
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
            targets: Vec::new(),
            need_sync: false,
        }
    }

    fn draft(&self, number: usize) -> PathBuf {
        self.folder.join(format!("draft.{number}"))
    }

    /// Makes one copy of `file` for all of `targets`.
    pub fn add(&mut self, file: &Pinned, targets: Vec<PathBuf>) -> io::Result<()> {
        let path = self.draft(self.targets.len());
        // One that a killed writer has left may have a name in a record already.
        let _ = fs::remove_file(&path);
        let draft = File::create(path)?;
        self.targets.push(targets);
        self.need_sync |= !is_in_memory(file);
        content::copy(&state::read(file)?, &draft)
    }

    fn sync_content(&self, folder: &File) -> io::Result<()> {
        if self.targets.len() > SYNCED_SINGLY {
            return Ok(rustix::fs::syncfs(folder)?);
        }
        (0..self.targets.len()).try_for_each(|number| File::open(self.draft(number))?.sync_data())
    }

    pub fn finish(self) -> io::Result<()> {
        if self.need_sync {
            self.sync_content(&File::open(&self.folder)?)?;
        }
        let spare = self.draft(self.targets.len());
        let mut folders = BTreeSet::new();
        for (number, targets) in self.targets.iter().enumerate() {
            let Some((last, others)) = targets.split_last() else {
                continue;
            };
            for target in others {
                let _ = fs::remove_file(&spare);
                if fs::hard_link(self.draft(number), &spare).is_err() {
                    fs::copy(self.draft(number), &spare)?;
                }
                fs::rename(&spare, target)?;
            }
            fs::rename(self.draft(number), last)?;
            folders.extend(targets.iter().filter_map(|target| target.parent()));
        }
        if self.need_sync {
            for folder in folders {
                File::open(folder)?.sync_all()?;
            }
        }
        Ok(())
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        for number in 0..self.targets.len() {
            let _ = fs::remove_file(self.draft(number));
        }
    }
}
