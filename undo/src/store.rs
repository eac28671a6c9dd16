//! All of a user's records, and their limits of size and age.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use jiff::Timestamp;

use crate::outcome::{SUMMARY, Summary};
use crate::record::{Header, LOG, Record};
use crate::tree::Tree;

/// What a file is counted as at the least.
pub(crate) const BLOCK: u64 = 4096;
/// Beside the store: the id of each record that was dropped, one to a line.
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

pub(crate) fn size(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len().max(BLOCK)).sum()
}

/// The log goes first, so that a record is never seen with only some of its files.
pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    let _ = fs::remove_file(folder.join(LOG));
    fs::remove_dir_all(folder)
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
            let ended =
                [ENDED, LOG].iter().find_map(|file| folder.join(file).metadata().ok()?.modified().ok())?;
            Some((ended.try_into().ok()?, Header::read(&folder).ok()?))
        };
        let mut headers: Vec<_> = self.folders().into_iter().filter_map(read).collect();
        headers.sort_by_key(|(ended, header)| (*ended, header.began));
        headers
    }

    fn drop_record(&self, folder: &Path) -> io::Result<()> {
        remove(folder)?;
        let id = folder.file_name().unwrap_or_default().as_encoded_bytes();
        // The room has been made, whether or not this can be noted.
        let list = File::options().append(true).create(true).open(self.0.with_file_name(DROPPED));
        let _ = list.and_then(|mut list| list.write_all(&[id, b"\n"].concat()));
        Ok(())
    }

    /// Whether this record was removed for its age, or to make room.
    pub fn has_dropped(&self, id: &str) -> bool {
        fs::read_to_string(self.0.with_file_name(DROPPED))
            .is_ok_and(|list| list.lines().any(|line| line == id))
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
        let Ok(log) = File::open(self.folder(id).join(LOG)) else { return Ok(Summary::default()) };
        log.lock_shared()?;
        match summary(&self.folder(id)) {
            Some(summary) => Ok(summary),
            None => self
                .record(id)?
                .map_or(Ok(Summary::default()), |record| Ok(record.seal(&mut Tree::new()?, true)?)),
        }
    }

    pub fn remove_older_than(&self, age: Duration) {
        let is_old = |(time, folder): &(SystemTime, PathBuf)| {
            time.elapsed().is_ok_and(|elapsed| elapsed > age) && !is_in_use(folder)
        };
        self.folders().into_iter().filter(is_old).for_each(|(_, folder)| _ = self.drop_record(&folder));
    }

    /// Removes the oldest records but `id`, until those left take at most `room`. Returns what they take.
    pub(crate) fn shrink(&self, id: &str, room: u64) -> u64 {
        let others =
            self.folders().into_iter().map(|(_, folder)| folder).filter(|folder| *folder != self.folder(id));
        let sized: Vec<_> = others
            .map(|folder| (summary(&folder).map_or_else(|| size(&folder), |summary| summary.bytes), folder))
            .collect();
        let mut total: u64 = sized.iter().map(|(size, _)| size).sum();
        for (size, folder) in sized {
            if total > room && !is_in_use(&folder) && self.drop_record(&folder).is_ok() {
                total -= size;
            }
        }
        total
    }
}
