//! The daemon's journal: appended to at once, and put on disk in groups.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_journal::{Journal, Limits};
use warden_protocol::{Event, text};

/// How long an entry other than an answer may wait for the disk.
const GROUP: Duration = Duration::from_millis(250);

struct Inner {
    journal: Journal,
    /// When what has been appended is to be synced.
    due: Option<Instant>,
    error: Option<String>,
}

pub struct Recorder {
    pub path: PathBuf,
    inner: Mutex<Inner>,
}

impl Inner {
    fn note(&mut self, result: std::io::Result<()>) -> Result<()> {
        self.error = result.as_ref().err().map(ToString::to_string);
        result.context("the journal cannot be written")
    }
}

impl Recorder {
    pub fn open(path: &Path, size: u64) -> Result<Self> {
        let journal = Journal::open(path, Limits::for_total(size));
        let journal = journal.with_context(|| format!("cannot open the journal {}", text::path(path)))?;
        Ok(Self { path: path.into(), inner: Mutex::new(Inner { journal, due: None, error: None }) })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn append(&self, events: Vec<Event>) -> Result<()> {
        let mut inner = self.lock();
        inner.due.get_or_insert(Instant::now() + GROUP);
        let result = inner.journal.append(events);
        inner.note(result)
    }

    pub fn sync(&self) -> Result<()> {
        let mut inner = self.lock();
        let result = inner.journal.sync();
        inner.due = result.is_err().then(|| Instant::now() + 4 * GROUP);
        if result.is_ok() { Ok(()) } else { inner.note(result) }
    }

    /// Syncs if that is due. Returns when it next will be.
    pub fn tick(&self) -> Option<Instant> {
        if self.lock().due? <= Instant::now() {
            let _ = self.sync();
        }
        self.lock().due
    }

    pub fn set_size(&self, size: u64) {
        self.lock().journal.limits = Limits::for_total(size);
    }

    /// Where it is, the number of its last entry, and why the last write failed.
    pub fn status(&self) -> (String, u64, Option<String>) {
        let inner = self.lock();
        (text::path(&self.path), inner.journal.entries(), inner.error.clone())
    }
}
