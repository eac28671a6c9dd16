//! The files as they were when the run began, as far as the run's own changes go.

use bstr::BString;
use rustix::fs::{AtFlags, StatxFlags};
use warden_host::{Pinned, list};
use warden_policy::Policy;
use warden_undo::Saver;

use crate::files::broker::whole_file::read_up_to;
use crate::files::view::View;

/// All that a decision about saving looks at.
pub struct Start<'a> {
    pub view: &'a View,
    pub policy: &'a Policy,
    pub saver: &'a Saver,
    /// What the launcher has made for the run's temporary files.
    pub own_folders: &'a [BString],
    /// By the clock that stamps files.
    pub time: (i64, u32),
}

impl Start<'_> {
    pub fn exists_now(&self, path: &[u8]) -> bool {
        rustix::fs::statat(
            &self.view.root,
            [b".", path].concat(),
            AtFlags::SYMLINK_NOFOLLOW,
        )
        .is_ok()
    }

    pub fn file_now(&self, path: &[u8]) -> Option<Pinned> {
        self.view.pin(path).ok()?
    }

    pub fn names_now(&self, folder: &[u8]) -> Option<Vec<BString>> {
        Some(
            list(self.file_now(folder)?)
                .ok()?
                .into_iter()
                .map(|(name, ..)| name)
                .collect(),
        )
    }

    /// Whether the run has changed something that it found at `path`.
    pub fn has_recorded(&self, path: &[u8]) -> bool {
        self.saver.has_noted(path) && !self.saver.is_new(path)
    }

    pub fn had(&self, path: &[u8]) -> bool {
        if self.saver.has_noted(path) {
            !self.saver.is_new(path)
        } else {
            self.exists_now(path)
        }
    }

    /// As `had`, and false in doubt. What the run has made where nothing is recorded shows only by its change time.
    pub fn surely_had(&self, path: &[u8]) -> bool {
        if self.saver.has_noted(path) {
            return !self.saver.is_new(path);
        }
        self.file_now(path).is_some_and(|file| {
            (file.stat.stx_ctime.tv_sec, file.stat.stx_ctime.tv_nsec) <= self.time
        })
    }

    /// Up to `limit` bytes of the file that was at `path`.
    pub fn content(&self, path: &[u8], limit: u64) -> Option<Vec<u8>> {
        if self.saver.is_new(path) {
            return None;
        }
        read_up_to(
            &self
                .saver
                .first_content(path)
                .or_else(|| self.file_now(path))?,
            limit,
        )
        .ok()
    }

    /// Whether a file is older than the run, where the file system keeps birth times.
    pub fn is_older(&self, file: &Pinned) -> Option<bool> {
        let birth = file.stat.stx_btime;
        let is_known = StatxFlags::from_bits_retain(file.stat.stx_mask).contains(StatxFlags::BTIME);
        is_known.then_some((birth.tv_sec, birth.tv_nsec) <= self.time)
    }

    /// Whether a file is older than the run or, failing a birth time, has not been written since.
    pub fn seems_older(&self, file: &Pinned) -> bool {
        let written = file.stat.stx_mtime;
        self.is_older(file)
            .unwrap_or((written.tv_sec, written.tv_nsec) <= self.time)
    }
}
