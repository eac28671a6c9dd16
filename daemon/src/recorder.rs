//! The daemon's journal: appended to at once, and put on disk in groups.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_journal::{Journal, Limits};
use warden_protocol::mask::mask_details;
use warden_protocol::phone::Presence;
use warden_protocol::{Event, Link, text};

use crate::journald::Journald;
use crate::quota::Quota;
use crate::rules::Rules;

/// How long an entry other than an answer may wait for the disk.
const GROUP: Duration = Duration::from_millis(250);
/// How many bytes of entries may wait in memory for a journal that cannot be written.
const MAX_OWED: usize = 4 << 20;

struct Inner {
    journal: Journal,
    /// When what has been appended is to be synced.
    due: Option<Instant>,
    error: Option<String>,
    quota: Quota,
    journald: Option<Journald>,
    /// What happened while the journal could not be written, oldest first, each batch with its size.
    owed: VecDeque<(Vec<Event>, usize)>,
}

pub struct Recorder {
    pub path: PathBuf,
    inner: Mutex<Inner>,
}

pub struct Standing {
    pub entries: u64,
    pub last_hash: String,
    pub key: String,
    /// Why the last write failed.
    pub error: Option<String>,
}

impl Inner {
    fn write(&mut self, events: Vec<Event>) -> io::Result<()> {
        let copies = self
            .journald
            .as_ref()
            .map(|journald| (journald, events.clone()));
        self.journal.append(events)?;
        if let Some((journald, events)) = copies {
            events.into_iter().for_each(|event| journald.copy(event));
        }
        Ok(())
    }

    fn write_owed(&mut self) -> io::Result<()> {
        while let Some((events, _)) = self.owed.front() {
            match self.write(events.clone()) {
                // An entry that is too long would hold up all others for good.
                Err(error) if error.kind() != io::ErrorKind::InvalidInput => return Err(error),
                _ => (_, self.error) = (self.owed.pop_front(), None),
            }
        }
        Ok(())
    }

    fn owe(&mut self, events: Vec<Event>) -> bool {
        let size = serde_json::to_vec(&events).map_or(MAX_OWED, |bytes| bytes.len());
        let has_room = self.owed.iter().map(|(_, size)| size).sum::<usize>() + size <= MAX_OWED;
        self.owed.extend(has_room.then_some((events, size)));
        has_room
    }

    fn sync(&mut self) -> io::Result<()> {
        self.write_owed().and(self.journal.sync())
    }

    fn note(&mut self, result: io::Result<()>) -> Result<()> {
        self.error = result.as_ref().err().map(ToString::to_string);
        result.context("the journal cannot be written")
    }
}

impl Recorder {
    pub fn open(path: &Path, rules: &Rules, journald: Option<Journald>) -> Result<Self> {
        let journal = Journal::open(path, Limits::for_total(rules.journal_size));
        let journal =
            journal.with_context(|| format!("cannot open the journal {}", text::path(path)))?;
        let (due, error, quota, owed) = Default::default();
        let inner = Mutex::new(Inner {
            journal,
            due,
            error,
            quota,
            journald,
            owed,
        });
        let recorder = Self {
            path: path.into(),
            inner,
        };
        recorder.set_limits(rules);
        Ok(recorder)
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the events of one user. With `may_wait`, those that cannot be written now are kept until they can.
    pub fn append(&self, mut events: Vec<Event>, may_wait: bool) -> Result<()> {
        // A device signs a card's text, which is masked already and must stay as it was signed.
        for event in events
            .iter_mut()
            .filter(|event| event.details.proof.is_none())
        {
            mask_details(&mut event.details);
        }
        let mut inner = self.lock();
        let (events, bill) = inner.quota.price(events, Instant::now())?;
        if events.is_empty() {
            return Ok(());
        }
        inner.due.get_or_insert(Instant::now() + GROUP);
        let spare = may_wait.then(|| events.clone());
        let result = inner.write_owed().and_then(|()| inner.write(events));
        if result.is_ok() || spare.is_some_and(|events| inner.owe(events)) {
            inner.quota.charge(bill);
        }
        inner.note(result)
    }

    /// Whether entries would be lost if the daemon exited now.
    pub fn owes(&self) -> bool {
        !self.lock().owed.is_empty()
    }

    pub fn sync(&self) -> Result<()> {
        let mut inner = self.lock();
        let result = inner.sync();
        inner.due = result.is_err().then(|| Instant::now() + 4 * GROUP);
        if result.is_ok() {
            Ok(())
        } else {
            inner.note(result)
        }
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
        inner.sync().context("the journal cannot be written")
    }

    /// Looks at the journal's files, and gives the entries for all that has been found wrong since the last call.
    pub fn inspect(&self) -> Vec<Event> {
        let mut inner = self.lock();
        if let Err(error) = inner.journal.inspect() {
            inner.error = Some(error.to_string());
        }
        let findings = inner.journal.take_findings();
        if !findings.is_empty() {
            inner.due.get_or_insert(Instant::now());
        }
        if let Some(journald) = &inner.journald {
            findings
                .iter()
                .for_each(|event| journald.copy(event.clone()));
        }
        findings
    }

    pub fn take_suspicion(&self) -> bool {
        self.lock().journal.take_suspicion()
    }

    pub fn first_key(&self) -> String {
        self.lock().journal.first_key()
    }

    pub fn set_aside(&self) -> Result<PathBuf> {
        self.lock()
            .journal
            .set_aside()
            .context("the journal cannot be set aside")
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
        (
            journal.synced().clone(),
            earlier.map(|link| journal.presence(link)),
        )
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
