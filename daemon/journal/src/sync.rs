//! Puts entries on disk and moves the head to them, while the writer goes on appending.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use warden_protocol::Link;

use crate::chain::Head;
use crate::files::Files;

/// Numbers the syncs of one journal, so that a slow one cannot move the head back.
#[derive(Default)]
pub(crate) struct SyncOrder {
    last_begun: u64,
    /// Locked for the length of each sync.
    last_done: Arc<Mutex<u64>>,
}

impl SyncOrder {
    pub fn begin(&mut self, files: Files, entries: Arc<File>, head: Head) -> PendingSync {
        self.last_begun += 1;
        PendingSync {
            number: self.last_begun,
            last_done: Arc::clone(&self.last_done),
            files,
            entries,
            head,
        }
    }
}

/// A sync that needs nothing more of the [`crate::Journal`] that began it.
#[must_use]
pub struct PendingSync {
    number: u64,
    last_done: Arc<Mutex<u64>>,
    files: Files,
    entries: Arc<File>,
    head: Head,
}

/// Proof that the entries up to this one are on disk.
pub struct Synced(pub(crate) Link);

impl PendingSync {
    /// Waits for the disk. There is nothing left to do if a later sync has got there first.
    pub fn run(self) -> io::Result<Synced> {
        let mut last_done = self
            .last_done
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if *last_done < self.number {
            self.entries.sync_data()?;
            self.files.write_head(&self.head)?;
            *last_done = self.number;
        }
        Ok(Synced(self.head.last))
    }
}
