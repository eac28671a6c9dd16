//! Appends to the journal at once, and puts entries on disk in groups.
//!
//! A sync runs outside the writer's lock, so appends go on meanwhile. They wait only while the journal's files are
//! being rotated, repaired or set aside. So no caller may hold a lock that other runs need.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_journal::{Journal, Limits, PendingSync};
use warden_protocol::mask::mask_details;
use warden_protocol::phone::Presence;
use warden_protocol::{Event, Link, text};

use super::counters::{Counted, Counters};
use super::journald::Journald;
use super::names::Names;
use super::quota::Quota;
use crate::config::Settings;
use crate::util::{Lock, Notifier};

/// How long an entry other than an answer may wait for the disk.
const SYNC_DELAY: Duration = Duration::from_millis(250);
/// How long after a failed sync the next is tried.
const SYNC_RETRY: Duration = Duration::from_secs(1);
/// How many bytes of entries may wait in memory for a journal that cannot be written.
const MAX_BACKLOG: usize = 4 << 20;
const CANNOT_WRITE: &str = "the journal cannot be written";

/// What becomes of events that cannot be written now.
#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    Drop,
    KeepInBacklog,
}

struct Batch {
    events: Vec<Event>,
    size: usize,
}

struct Writer {
    journal: Journal,
    quota: Quota,
    journald: Option<Journald>,
    /// What happened while the journal could not be written, oldest first.
    backlog: VecDeque<Batch>,
    error: Option<String>,
}

/// The writer's state, for those who must not wait for the writer.
#[derive(Clone)]
pub struct Summary {
    pub entries: u64,
    pub last_hash: String,
    pub key: String,
    /// Why the last write failed.
    pub error: Option<String>,
    /// Whether entries would be lost if the daemon exited now.
    pub has_backlog: bool,
}

pub struct Recorder {
    pub path: PathBuf,
    /// Reports each background sync, and each start or end of a failure.
    pub changes: Notifier,
    pub counters: Lock<Counters>,
    names: Names,
    writer: Lock<Writer>,
    summary: Lock<Summary>,
    sync_due: Lock<Option<Instant>>,
}

impl Writer {
    fn write(&mut self, events: &[Event]) -> io::Result<()> {
        self.copy_to_journald();
        self.journal.append(events.to_vec())
    }

    fn copy_to_journald(&mut self) {
        for (link, event) in self.journal.take_written() {
            if let Some(journald) = &self.journald {
                journald.copy(link, event);
            }
        }
    }

    fn write_backlog(&mut self) -> io::Result<()> {
        while let Some(batch) = self.backlog.pop_front() {
            // An entry that is too long is dropped, or it would hold up all others for good.
            if let Err(error) = self.write(&batch.events)
                && error.kind() != io::ErrorKind::InvalidInput
            {
                self.backlog.push_front(batch);
                return Err(error);
            }
            self.error = None;
        }
        Ok(())
    }

    /// Returns whether there was room.
    fn add_to_backlog(&mut self, events: Vec<Event>) -> bool {
        let size = serde_json::to_vec(&events).map_or(MAX_BACKLOG, |bytes| bytes.len());
        let used: usize = self.backlog.iter().map(|batch| batch.size).sum();
        if used + size > MAX_BACKLOG {
            return false;
        }
        self.backlog.push_back(Batch { events, size });
        true
    }

    fn append(&mut self, events: Vec<Event>, on_failure: OnFailure) -> Result<()> {
        let (events, charge) = self.quota.admit(events, Instant::now())?;
        if events.is_empty() {
            return Ok(());
        }
        if let Err(error) = self.write_backlog().and_then(|()| self.write(&events)) {
            if on_failure == OnFailure::KeepInBacklog && self.add_to_backlog(events) {
                self.quota.apply(charge);
            }
            self.error = Some(error.to_string());
            return Err(error).context(CANNOT_WRITE);
        }
        self.quota.apply(charge);
        self.error = None;
        Ok(())
    }

    fn begin_sync(&mut self) -> Option<PendingSync> {
        if self.journal.is_synced() {
            return None;
        }
        Some(self.journal.begin_sync())
    }

    fn summary(&self) -> Summary {
        Summary {
            entries: self.journal.entries(),
            last_hash: self.journal.last_hash().into(),
            key: self.journal.public_key(),
            error: self.error.clone(),
            has_backlog: !self.backlog.is_empty(),
        }
    }
}

impl Recorder {
    pub fn open(path: &Path, settings: &Settings, journald: Option<Journald>) -> Result<Self> {
        let journal = Journal::open(path, Limits::for_total(settings.journal_size))
            .with_context(|| format!("cannot open the journal {}", text::path(path)))?;
        let writer = Writer {
            journal,
            quota: Quota::new(settings.limits.journal),
            journald,
            backlog: VecDeque::new(),
            error: None,
        };
        Ok(Self {
            path: path.into(),
            changes: Notifier::default(),
            counters: Lock::default(),
            names: Names::default(),
            summary: Lock::new(writer.summary()),
            writer: Lock::new(writer),
            sync_due: Lock::default(),
        })
    }

    /// Starts the thread that syncs whatever has been appended.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let recorder = Arc::clone(self);
        std::thread::Builder::new().spawn(move || {
            loop {
                let due = *recorder.sync_due.wait_until(Option::is_some);
                if let Some(due) = due {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                }
                *recorder.sync_due.lock() = None;
                // A failure shows in the summary, and schedules the next try.
                let _ = recorder.sync();
                recorder.changes.notify();
            }
        })?;
        Ok(())
    }

    fn schedule_sync(&self, delay: Duration) {
        if self.sync_due.lock().is_none() {
            self.sync_due
                .update(|due| *due = Some(Instant::now() + delay));
        }
    }

    /// Every change to the writer goes through here, which keeps the summary true.
    fn with_writer<T>(&self, change: impl FnOnce(&mut Writer) -> T) -> T {
        let mut writer = self.writer.lock();
        let result = change(&mut writer);
        writer.copy_to_journald();
        let now = writer.summary();
        let mut summary = self.summary.lock();
        let is_news = summary.error != now.error || summary.has_backlog != now.has_backlog;
        *summary = now;
        if is_news {
            self.changes.notify();
        }
        result
    }

    fn append(&self, mut events: Vec<Event>, on_failure: OnFailure) -> Result<()> {
        for event in &mut events {
            event.user = event.uid.map(|uid| self.names.of(uid));
            // A device signs a card's text, which is masked already and must stay as it was signed.
            if event.details.proof.is_none() {
                mask_details(&mut event.details);
            }
        }
        let counted: Vec<_> = events.iter().filter_map(Counted::of).collect();
        let result = self.with_writer(|writer| writer.append(events, on_failure));
        if result.is_ok() || on_failure == OnFailure::KeepInBacklog {
            self.counters.lock().add(counted);
        }
        self.schedule_sync(SYNC_DELAY);
        result
    }

    /// Journals the events of one user. They reach the disk within a moment.
    pub fn record(&self, events: Vec<Event>) -> Result<()> {
        self.append(events, OnFailure::Drop)
    }

    /// Journals what has happened whether or not it can be recorded. On a full disk it is written once there is room.
    pub fn record_or_queue(&self, events: Vec<Event>) {
        let _ = self.append(events, OnFailure::KeepInBacklog);
    }

    /// Returns once all that was recorded before the call is on disk.
    pub fn sync(&self) -> Result<()> {
        let backlog_written = self.with_writer(Writer::write_backlog);
        let synced = self.sync_appended();
        let Err(error) = backlog_written.and(synced) else {
            return Ok(());
        };
        self.with_writer(|writer| writer.error = Some(error.to_string()));
        self.schedule_sync(SYNC_RETRY);
        Err(error).context(CANNOT_WRITE)
    }

    fn sync_appended(&self) -> io::Result<()> {
        let Some(pending) = self.with_writer(Writer::begin_sync) else {
            return Ok(());
        };
        let synced = pending.run()?;
        self.with_writer(|writer| writer.journal.finish_sync(synced));
        Ok(())
    }

    /// Syncs, and lets no thread begin another write, so that the process can exit without tearing one.
    pub fn close(&self) -> Result<()> {
        let mut writer = std::mem::ManuallyDrop::new(self.writer.lock());
        let backlog_written = writer.write_backlog();
        let synced = writer.journal.sync();
        backlog_written.and(synced).context(CANNOT_WRITE)
    }

    /// Looks at the journal's files, and gives the entries for all that has been found wrong since the last call.
    pub fn inspect(&self) -> Vec<Event> {
        let findings = self.with_writer(|writer| {
            if let Err(error) = writer.journal.inspect() {
                writer.error = Some(error.to_string());
            }
            writer.journal.take_findings()
        });
        if !findings.is_empty() {
            self.schedule_sync(Duration::ZERO);
        }
        findings
    }

    /// Whether there have been signs, since the last call, that someone else has changed the journal.
    pub fn take_suspicion(&self) -> bool {
        self.with_writer(|writer| writer.journal.take_suspicion())
    }

    pub fn set_aside(&self) -> Result<PathBuf> {
        self.with_writer(|writer| writer.journal.set_aside())
            .context("the journal cannot be set aside")
    }

    /// Gives the new public key.
    pub fn rotate_key(&self, by: &str) -> Result<String> {
        let rotate = |writer: &mut Writer| {
            writer
                .journal
                .rotate_key(by)
                .map(|()| writer.journal.public_key())
        };
        self.with_writer(rotate)
            .context("the journal's key cannot be rotated")
    }

    pub fn set_limits(&self, settings: &Settings) {
        self.with_writer(|writer| {
            writer.journal.limits = Limits::for_total(settings.journal_size);
            writer.quota.share = settings.limits.journal;
        });
    }

    pub fn summary(&self) -> Summary {
        self.summary.lock().clone()
    }

    pub fn first_key(&self) -> String {
        self.writer.lock().journal.first_key()
    }

    pub fn is_quota_spent(&self, uid: u32) -> bool {
        self.writer.lock().quota.is_spent(uid, Instant::now())
    }

    /// The last entry on disk, and whether an earlier one is still there.
    pub fn attest(&self, earlier: Option<&Link>) -> (Link, Option<Presence>) {
        let journal = &self.writer.lock().journal;
        let presence = earlier.map(|link| journal.presence(link));
        (journal.synced().clone(), presence)
    }
}
