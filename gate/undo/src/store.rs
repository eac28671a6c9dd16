//! All of a user's records, and their limits of size and age.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bstr::BString;
use jiff::Timestamp;

use crate::dropped::{Cause, DropList, Dropped};
use crate::eviction::{self, Stored};
use crate::folder::{LOG, SUMMARY, remove, size};
use crate::header::Header;
use crate::outcome::Summary;
use crate::record::Record;
use crate::tree::Tree;

/// Beside the store: the records that were dropped.
const DROPPED: &str = "undo-dropped";
const ENDED: &str = "ended";

#[derive(Clone)]
pub struct Store(PathBuf);

fn is_in_use(folder: &Path) -> bool {
    File::open(folder.join(LOG)).is_ok_and(|log| log.try_lock_shared().is_err())
}

fn summary(folder: &Path) -> Option<Summary> {
    serde_json::from_slice(&fs::read(folder.join(SUMMARY)).ok()?).ok()
}

fn workspace(folder: &Path) -> Option<BString> {
    Header::read(folder).ok()?.workspace().cloned()
}

impl Store {
    /// `state` is the user's state folder, which no run can reach.
    pub fn new(state: &Path) -> Self {
        Self(state.join("undo"))
    }

    pub(crate) fn folder(&self, id: &str) -> PathBuf {
        self.0.join(id)
    }

    /// Each record's folder with the time of its last entry, oldest first.
    fn folders(&self) -> Vec<(SystemTime, PathBuf)> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut found: Vec<_> = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        found.sort();
        found
    }

    /// Notes that a run's command has ended, though what it started may go on.
    pub fn note_end(&self, id: &str) {
        // A run that has changed nothing has no folder.
        let _ = File::create(self.folder(id).join(ENDED));
    }

    /// Each with the time at which its command ended, or else of its last entry, in that order.
    pub fn headers(&self) -> Vec<(Timestamp, Header)> {
        let read = |(_, folder): (SystemTime, PathBuf)| {
            let ended = [ENDED, LOG]
                .iter()
                .find_map(|file| folder.join(file).metadata().ok()?.modified().ok())?;
            Some((ended.try_into().ok()?, Header::read(&folder).ok()?))
        };
        let mut headers: Vec<_> = self.folders().into_iter().filter_map(read).collect();
        headers.sort_by_key(|(ended, header)| (*ended, header.began));
        headers
    }

    /// `by` is the run that has it dropped.
    fn drop_record(&self, folder: &Path, cause: Cause, by: &str) -> io::Result<()> {
        let id = folder.file_name().unwrap_or_default().to_string_lossy();
        let dropped = Dropped::new(&id, workspace(folder), cause, by);
        // Noted first, so that no record is ever gone unexplained. A full disk has room for the note only afterwards.
        let noted = self.drop_list().add(&dropped);
        remove(folder)?;
        if noted.is_err() {
            let _ = self.drop_list().add(&dropped);
        }
        Ok(())
    }

    /// The records that were removed for their age, or to make room.
    pub fn drop_list(&self) -> DropList {
        DropList::new(self.0.with_file_name(DROPPED))
    }

    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        // A full disk can leave a log with no header, and then nothing was changed under it.
        let is_begun = fs::metadata(self.folder(id).join(LOG)).is_ok_and(|log| log.len() > 0);
        is_begun.then(|| Record::read(self.folder(id))).transpose()
    }

    /// Whether a gate or an undo is still writing it.
    pub fn is_in_use(&self, id: &str) -> bool {
        is_in_use(&self.folder(id))
    }

    pub fn is_sealed(&self, id: &str) -> bool {
        self.folder(id).join(SUMMARY).exists()
    }

    /// What a run that has ended changed. This waits for its gate to note that, and stands in for a dead one.
    pub fn conclude(&self, id: &str) -> Result<Summary> {
        let Ok(log) = File::open(self.folder(id).join(LOG)) else {
            return Ok(Summary::default());
        };
        log.lock_shared()?;
        match summary(&self.folder(id)) {
            Some(summary) => Ok(summary),
            None => self.record(id)?.map_or(Ok(Summary::default()), |record| {
                Ok(record.seal_late(&mut Tree::new()?)?)
            }),
        }
    }

    /// `id` is the run that does so. Its own record stays.
    pub fn remove_older_than(&self, id: &str, age: Duration) {
        for (time, folder) in self.folders() {
            let is_old = time.elapsed().is_ok_and(|elapsed| elapsed > age);
            if is_old && folder != self.folder(id) && !is_in_use(&folder) {
                let _ = self.drop_record(&folder, Cause::Age, id);
            }
        }
    }

    /// Removes other records than `id`, until those left take at most `room`. Returns what they take.
    pub(crate) fn shrink(&self, id: &str, room: u64) -> u64 {
        let own = self.folder(id);
        let mut folders: Vec<_> = self
            .folders()
            .into_iter()
            .map(|(_, folder)| folder)
            .collect();
        folders.retain(|folder| *folder != own);
        let stored_size =
            |folder: &Path| summary(folder).map_or_else(|| size(folder), |summary| summary.bytes);
        let sizes: Vec<u64> = folders.iter().map(|folder| stored_size(folder)).collect();
        let mut total: u64 = sizes.iter().sum();
        if total <= room {
            return total;
        }

        let mut records = Vec::new();
        for (folder, size) in folders.iter().zip(&sizes) {
            records.push(Stored {
                workspace: workspace(folder),
                size: *size,
                is_in_use: is_in_use(folder),
            });
        }
        records.push(Stored {
            workspace: workspace(&own),
            size: size(&own),
            is_in_use: true,
        });
        for number in eviction::choose(&records, total - room) {
            let folder = &folders[number];
            // Another run may have dropped it meanwhile.
            if !folder.exists() || self.drop_record(folder, Cause::Size, id).is_ok() {
                total -= sizes[number];
            }
        }
        total
    }
}
