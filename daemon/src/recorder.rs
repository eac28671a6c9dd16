//! The daemon's journal: appended to at once, and put on disk in groups.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_journal::{Journal, Limits};
use warden_protocol::phone::Presence;
use warden_protocol::{Event, Link, text};

use crate::journald::Journald;
use crate::quota::Quota;
use crate::rules::Rules;

/// How long an entry other than an answer may wait for the disk.
const GROUP: Duration = Duration::from_millis(250);

struct Inner {
    journal: Journal,
    /// When what has been appended is to be synced.
    due: Option<Instant>,
    error: Option<String>,
    quota: Quota,
}

pub struct Recorder {
    pub path: PathBuf,
    inner: Mutex<Inner>,
    journald: Option<Journald>,
}

pub struct Standing {
    pub entries: u64,
    pub last_hash: String,
    pub key: String,
    /// Why the last write failed.
    pub error: Option<String>,
}

impl Inner {
    fn note(&mut self, result: std::io::Result<()>) -> Result<()> {
        self.error = result.as_ref().err().map(ToString::to_string);
        result.context("the journal cannot be written")
    }
}

impl Recorder {
    pub fn open(path: &Path, rules: &Rules, journald: Option<Journald>) -> Result<Self> {
        let journal = Journal::open(path, Limits::for_total(rules.journal_size));
        let journal = journal.with_context(|| format!("cannot open the journal {}", text::path(path)))?;
        let inner = Mutex::new(Inner { journal, due: None, error: None, quota: Quota::default() });
        let recorder = Self { path: path.into(), inner, journald };
        recorder.set_limits(rules);
        Ok(recorder)
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the events of one user.
    pub fn append(&self, events: Vec<Event>) -> Result<()> {
        let mut inner = self.lock();
        let events = inner.quota.charge(events, Instant::now())?;
        if events.is_empty() {
            return Ok(());
        }
        inner.due.get_or_insert(Instant::now() + GROUP);
        let copies = self.journald.as_ref().map(|journald| (journald, events.clone()));
        let result = inner.journal.append(events);
        if let Some((journald, events)) = copies.filter(|_| result.is_ok()) {
            events.into_iter().for_each(|event| journald.copy(event));
        }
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

    /// Syncs, and lets no thread begin another write, so that the process can exit without tearing one.
    pub fn close(&self) -> Result<()> {
        let mut inner = std::mem::ManuallyDrop::new(self.lock());
        inner.journal.sync().context("the journal cannot be written")
    }

    pub fn set_limits(&self, rules: &Rules) {
        let mut inner = self.lock();
        (inner.journal.limits, inner.quota.share) =
            (Limits::for_total(rules.journal_size), rules.limits.journal);
    }

    pub fn is_share_spent(&self, uid: u32) -> bool {
        self.lock().quota.is_spent(uid, Instant::now())
    }

    /// The last entry on disk, and whether an earlier one is still there.
    pub fn attest(&self, earlier: Option<&Link>) -> (Link, Option<Presence>) {
        let journal = &self.lock().journal;
        (journal.synced().clone(), earlier.map(|link| journal.presence(link)))
    }

    pub fn standing(&self) -> Standing {
        let Inner { journal, error, .. } = &*self.lock();
        Standing {
            entries: journal.entries(),
            last_hash: journal.last_hash().into(),
            key: journal.public_key(),
            error: error.clone(),
        }
    }
}
