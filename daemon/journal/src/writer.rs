//! Appends to a journal, recovers it after a crash, and keeps it within its size.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warden_protocol::phone::Presence;
use warden_protocol::{Details, Entry, Event, EventName, Link, Status, text};

use crate::atomic::replace;
use crate::chain::{Head, authenticate, extend, follow};
use crate::files::{Files, damaged_now};
use crate::health::{self, ChangeTime};
use crate::keys::{self, encode};
use crate::reader::{link_before, next_line};
use crate::signer::Signer;
use crate::sync::{PendingSync, SyncOrder, Synced};
use crate::{MAX_LINE, finding, search};

/// Into how many files a full journal is divided.
const FILES_WHEN_FULL: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size at which the current file is rotated.
    pub file: u64,
    /// The size above which the oldest files are removed.
    pub total: u64,
}

impl Limits {
    pub fn for_total(total: u64) -> Self {
        Self {
            file: total / FILES_WHEN_FULL,
            total,
        }
    }
}

/// The one writer of a journal. The caller keeps others out.
pub struct Journal {
    files: Files,
    signer: Signer,
    file: Arc<File>,
    length: u64,
    pruned: Link,
    last: Link,
    synced: Link,
    syncs: SyncOrder,
    /// What has been found wrong and recorded, until [`Self::take_findings`].
    findings: Vec<Event>,
    /// What has been written since the last append began, until [`Self::take_written`].
    written: Vec<(Link, Event)>,
    /// Whether there are signs of a change by someone else that only verifying would show.
    is_suspect: bool,
    /// The last such change that was noticed.
    noticed: Option<ChangeTime>,
    pub limits: Limits,
}

fn open_for_append(path: &Path) -> io::Result<Arc<File>> {
    File::options()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
        .map(Arc::new)
}

/// The entry whose line ends at `end`.
fn entry_before(file: &File, end: u64) -> Option<Entry> {
    let mut tail = vec![0; end.min(MAX_LINE) as usize];
    let start = end - tail.len() as u64;
    file.read_exact_at(&mut tail, start).ok()?;
    serde_json::from_slice(
        tail.strip_suffix(b"\n")?
            .rsplit(|&byte| byte == b'\n')
            .next()?,
    )
    .ok()
}

fn last_link(file: &File) -> Option<Link> {
    entry_before(file, file.metadata().ok()?.len()).map(|entry| Link {
        seq: entry.seq,
        hash: entry.hash,
    })
}

fn note(event: EventName, reason: String) -> Event {
    Event::now(
        event,
        Status::Ok,
        Details {
            reason: Some(reason),
            ..Details::default()
        },
    )
}

impl Journal {
    /// Opens or creates the journal whose current file is `path`. Reads only its end.
    pub fn open(path: &Path, limits: Limits) -> io::Result<Self> {
        Self::open_anchored(path, path, limits)
    }

    /// The same for one whose head and keys lie elsewhere, beside `anchor`.
    pub fn open_anchored(path: &Path, anchor: &Path, limits: Limits) -> io::Result<Self> {
        let files = Files {
            current: path.into(),
            anchor: anchor.into(),
        };
        files.make_folder()?;
        let noticed = health::changed_after_head(&files);
        let file = open_for_append(path)?;
        let length = file.metadata()?.len();
        let mut findings = Vec::new();
        let signer = Signer::open(&files, &mut findings)?;
        let mut journal = Self {
            files,
            signer,
            file,
            length,
            pruned: Link::default(),
            last: Link::default(),
            synced: Link::default(),
            syncs: SyncOrder::default(),
            findings: Vec::new(),
            written: Vec::new(),
            is_suspect: noticed.is_some() || !findings.is_empty(),
            noticed,
            limits,
        };
        findings.extend(journal.resume()?);
        let next = journal.last.seq + 1;
        if let Some(key_change) = journal.signer.take_over(&journal.files, next)? {
            findings.insert(0, key_change);
        }
        journal.record(findings)?;
        journal.sync()?;
        Ok(journal)
    }

    /// Finds where the chain goes on. Returns the event to record if all was not in order.
    fn resume(&mut self) -> io::Result<Option<Event>> {
        let head = match self.files.head(&self.signer.public) {
            Ok(head) => head,
            Err(problem) => {
                let paths = self.files.entry_files();
                let first = paths.iter().find_map(|path| search::first(path));
                self.pruned = first.as_ref().map(link_before).unwrap_or_default();
                let last = paths
                    .iter()
                    .rev()
                    .find_map(|path| last_link(&File::open(path).ok()?));
                self.last = last.unwrap_or_default();
                self.files.keep_aside("head")?;
                return self.damaged(problem).map(Some);
            }
        };
        // So that an intact journal opens on a full disk, with nothing written.
        self.pruned = head.pruned;
        self.synced = head.last.clone();
        self.last = head.last;
        let rotated = self.files.rotated_name(self.last.seq).exists();
        let mut valid_length = if rotated { 0 } else { head.length };
        if valid_length > 0
            && entry_before(&self.file, valid_length)
                .is_none_or(|entry| entry.hash != self.last.hash)
        {
            let change = match self.length {
                0 => "removed or emptied",
                length if length < valid_length => "cut short or edited",
                _ => "edited",
            };
            let file = text::path(&self.files.current);
            let seq = self.last.seq;
            let problem =
                format!("{file} was {change}: entry {seq} is not where the head records it");
            return self.damaged(problem).map(Some);
        }

        // What was written after the last sync counts up to its last good signature.
        let mut reader = BufReader::new(self.file.try_clone()?);
        reader.seek(SeekFrom::Start(valid_length))?;
        let mut line = Vec::new();
        let mut link = self.last.clone();
        let mut offset = valid_length;
        while next_line(&mut reader, &mut line)? {
            let Ok(entry) = serde_json::from_slice::<Entry>(&line) else {
                break;
            };
            let key = self.signer.public.of_entry(entry.seq);
            let Ok(next) = authenticate(&line, &entry, key).and_then(|()| follow(&link, &entry))
            else {
                break;
            };
            link = next;
            offset += line.len() as u64;
            if entry.sig.is_some() {
                self.last = link.clone();
                valid_length = offset;
            }
        }
        if valid_length == self.length {
            return Ok(None);
        }
        let mut torn = Vec::new();
        reader.seek(SeekFrom::Start(valid_length))?;
        reader.read_to_end(&mut torn)?;
        let kept = self.files.beside(&format!("torn-{}", self.last.seq));
        replace(&kept, &torn)?;
        self.file.set_len(valid_length)?;
        self.length = valid_length;
        let reason = format!(
            "a torn write of {} bytes was moved to {}",
            torn.len(),
            text::path(kept)
        );
        Ok(Some(note(EventName::JournalRecovered, reason)))
    }

    /// Leaves the evidence as it is, and gets ready to go on after it.
    fn damaged(&mut self, problem: String) -> io::Result<Event> {
        let mut end = [b'\n'];
        if self.length > 0
            && self.file.read_exact_at(&mut end, self.length - 1).is_ok()
            && end != [b'\n']
        {
            self.file.write_all(b"\n")?;
            self.length += 1;
        }
        Ok(finding(EventName::JournalDamaged, problem))
    }

    fn record(&mut self, findings: Vec<Event>) -> io::Result<()> {
        self.findings.extend(
            findings
                .iter()
                .filter(|event| event.status == Status::Failed)
                .cloned(),
        );
        self.write(findings)
    }

    /// Notices what others have done to the files of entries. Entries written to a deleted one would be lost.
    fn watch_entries(&mut self) -> io::Result<()> {
        let found = fs::metadata(&self.files.current)
            .ok()
            .map(|file| (file.ino(), file.len()));
        if found != Some((self.file.metadata()?.ino(), self.length)) {
            self.files.make_folder()?;
            self.file = open_for_append(&self.files.current)?;
            self.length = self.file.metadata()?.len();
            let change = if found.is_none() {
                "removed"
            } else {
                "changed"
            };
            let file = text::path(&self.files.current);
            let finding =
                self.damaged(format!("{file} was {change} after entry {}", self.last.seq))?;
            return self.record(vec![finding]);
        }
        // Once this writer has added to the files, their times say nothing of others.
        if self.is_synced()
            && let Some(time) = health::changed_after_head(&self.files)
        {
            self.is_suspect |= self.noticed.replace(time) != Some(time);
        }
        Ok(())
    }

    /// Looks at all of the journal's files without reading the entries. Records what is wrong, and writes again
    /// the keys and the head if they have been lost.
    pub fn inspect(&mut self) -> io::Result<()> {
        self.watch_entries()?;
        let mut findings = Vec::new();
        let restored = self.signer.restore(&self.files, &mut findings);
        if restored.is_ok()
            && let Err(problem) = self.files.head(&self.signer.public)
        {
            self.files.keep_aside("head")?;
            findings.push(finding(
                EventName::JournalRepaired,
                format!("{problem}; wardend has written it again"),
            ));
        }
        self.is_suspect |= health::has_gap(&self.files, self.pruned.seq, self.last.seq);
        if !findings.is_empty() {
            self.record(findings)?;
            self.sync()?;
        }
        restored
    }

    /// The entries that record what was found wrong since the last call.
    pub fn take_findings(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.findings)
    }

    /// Each event with its place in the chain.
    pub fn take_written(&mut self) -> Vec<(Link, Event)> {
        std::mem::take(&mut self.written)
    }

    /// Has a new key sign from here on, and destroys the old one. Each of the two signs an entry that names the other.
    pub fn rotate_key(&mut self, by: &str) -> io::Result<()> {
        self.inspect()?;
        let key = keys::generate()?;
        let (old, new) = (self.public_key(), encode(&key.verifying_key()));
        let event = |reason| {
            let mut event = note(EventName::JournalKeyRotated, reason);
            event.details.by = Some(by.into());
            vec![event]
        };
        self.write(event(format!("the key {old} hands over to {new}")))?;
        self.sync()?;
        self.signer
            .replace_key(&self.files, key, self.last.seq + 1)?;
        self.write(event(format!("the key {new} takes over from {old}")))?;
        self.sync()
    }

    /// Whether the journal should be verified, for what has been noticed since the last call.
    pub fn take_suspicion(&mut self) -> bool {
        std::mem::take(&mut self.is_suspect)
    }

    /// Moves all entries into a new folder, with what verifies them, and gives that folder.
    /// The chain goes on from its last entry, as after pruning.
    pub fn set_aside(&mut self) -> io::Result<PathBuf> {
        self.inspect()?;
        self.sync()?;
        let folder = self.files.folder().join(damaged_now());
        fs::create_dir(&folder)?;
        let kept = |path: &Path| folder.join(path.file_name().unwrap_or_default());
        for path in ["pub", "head"].map(|extension| self.files.beside(extension)) {
            replace(&kept(&path), &fs::read(&path)?)?;
        }
        for path in self.files.entry_files() {
            fs::rename(&path, kept(&path))?;
        }
        File::open(&folder)?.sync_all()?;
        self.file = open_for_append(&self.files.current)?;
        self.length = 0;
        self.pruned = self.last.clone();
        self.write_head()?;
        let reason = format!(
            "entries up to {} were moved to {}",
            self.last.seq,
            text::path(&folder)
        );
        self.write(vec![note(EventName::JournalSetAside, reason)])?;
        self.sync()?;
        self.files.sync_folder()?;
        Ok(folder)
    }

    /// Writes and signs `events`, all or none. They survive a crash of the machine only after `sync`.
    pub fn append(&mut self, events: Vec<Event>) -> io::Result<()> {
        self.written.clear();
        self.watch_entries()?;
        if self.length >= self.limits.file {
            self.rotate()?;
        }
        self.write(events)
    }

    fn write(&mut self, events: Vec<Event>) -> io::Result<()> {
        let count = events.len();
        let mut bytes = Vec::new();
        let mut written = Vec::new();
        let mut link = self.last.clone();
        for (index, event) in events.into_iter().enumerate() {
            // The signature on the last entry covers the others through the chain.
            let key = (index + 1 == count).then_some(&self.signer.key);
            let (mut line, next) = extend(&link, event.clone(), key)?;
            if line.len() as u64 >= MAX_LINE {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "an entry is too long for the journal",
                ));
            }
            bytes.append(&mut line);
            written.push((next.clone(), event));
            link = next;
        }
        if let Err(error) = self.file.write_all(&bytes) {
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.last = link;
        self.length += bytes.len() as u64;
        self.written.append(&mut written);
        Ok(())
    }

    /// Puts everything appended on disk, and then moves the head to it.
    pub fn sync(&mut self) -> io::Result<()> {
        if self.is_synced() {
            return Ok(());
        }
        self.write_head()
    }

    /// The first half of [`Self::sync`], for a caller who will not keep the journal locked while the disk works.
    pub fn begin_sync(&mut self) -> PendingSync {
        let head = Head::new(
            self.pruned.clone(),
            self.last.clone(),
            self.length,
            self.signer.key_for(self.last.seq),
        );
        self.syncs
            .begin(self.files.clone(), Arc::clone(&self.file), head)
    }

    pub fn finish_sync(&mut self, Synced(last): Synced) {
        if last.seq > self.synced.seq {
            self.synced = last;
        }
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.last
    }

    /// The last entry that would survive a crash of the machine.
    pub fn synced(&self) -> &Link {
        &self.synced
    }

    /// Whether the files, as they are now, hold that very entry.
    pub fn presence(&self, link: &Link) -> Presence {
        let is_it = |(line, entry): (Vec<u8>, Entry)| {
            entry.hash == link.hash
                && authenticate(&line, &entry, self.signer.public.of_entry(entry.seq)).is_ok()
        };
        if *link == self.pruned || link.seq < self.pruned.seq {
            Presence::Pruned
        } else if search::find(&self.files, link.seq).is_some_and(is_it) {
            Presence::Kept
        } else {
            Presence::Lost
        }
    }

    /// The number of the last entry.
    pub fn entries(&self) -> u64 {
        self.last.seq
    }

    /// The hash of the last entry.
    pub fn last_hash(&self) -> &str {
        &self.last.hash
    }

    pub fn public_key(&self) -> String {
        encode(&self.signer.key.verifying_key())
    }

    /// The key that it began with, by which it is told from any other journal.
    pub fn first_key(&self) -> String {
        encode(self.signer.public.first())
    }

    fn write_head(&mut self) -> io::Result<()> {
        let synced = self.begin_sync().run()?;
        self.finish_sync(synced);
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.sync()?;
        let fresh = self.files.beside("next");
        let file = open_for_append(&fresh)?;
        fs::rename(&self.files.current, self.files.rotated_name(self.last.seq))?;
        fs::rename(fresh, &self.files.current)?;
        self.file = file;
        self.length = 0;
        self.write_head()?;
        self.files.sync_folder()?;
        self.prune()
    }

    /// Removes the oldest files until a full current file fits within the limit.
    fn prune(&mut self) -> io::Result<()> {
        let rotated = self.files.rotated();
        let size = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
        let mut total = self.limits.file + rotated.iter().map(|(_, path)| size(path)).sum::<u64>();
        let before = self.pruned.seq;
        for (_, path) in &rotated {
            if total <= self.limits.total {
                break;
            }
            total = total.saturating_sub(size(path));
            if let Some(link) =
                last_link(&File::open(path)?).filter(|link| link.seq > self.pruned.seq)
            {
                self.pruned = link;
                self.write_head()?;
            }
            fs::remove_file(path)?;
        }
        if self.pruned.seq == before {
            return Ok(());
        }
        let reason = format!(
            "the size limit removed entries {} to {}",
            before + 1,
            self.pruned.seq
        );
        self.write(vec![note(EventName::JournalPruned, reason)])
    }
}
