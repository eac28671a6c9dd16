//! Reads a journal from end to end, verifying as it goes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use warden_protocol::{EarlierKey, Entry, EventName, Fault, Link, Verification, text};

use crate::MAX_LINE;
use crate::chain::{Head, authenticate, follow};
use crate::files::Files;
use crate::keys::{PublicKeys, Stored, encode};
use crate::proofs::Proofs;

/// Reads the next line with its end, or as much of it as any entry could be long.
pub(crate) fn next_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(reader.take(MAX_LINE).read_until(b'\n', line)? > 0)
}

#[derive(Default)]
struct Walk {
    /// The file of the public keys.
    keys_file: PathBuf,
    /// Absent when their file is, or once the chain is broken: nothing more can be proved then.
    keys: Option<PublicKeys>,
    /// Without it the entries still verify, though a cut at either end does not show.
    head: Option<Head>,
    /// The last entry so far. Absent before the first, if there is no head to say where the journal starts.
    link: Option<Link>,
    /// The entries since the last signature.
    unsigned_entries: u64,
    proofs: Proofs,
    report: Verification,
}

impl Walk {
    fn last_seq(&self) -> u64 {
        self.link.as_ref().map_or(0, |link| link.seq)
    }

    fn fault(&mut self, file: &Path, line: Option<u64>, problem: String) {
        let seq = line.map(|_| self.last_seq() + 1);
        self.report.fault.get_or_insert(Fault {
            file: text::path(file),
            line,
            seq,
            problem,
        });
    }

    fn check(&mut self, line: &[u8], entry: Option<&Entry>) -> Result<(), String> {
        let Some(keys) = &self.keys else {
            return Ok(());
        };
        let link = self
            .link
            .get_or_insert_with(|| entry.map(link_before).unwrap_or_default());
        let expected = link.seq + 1;
        let recorded = self.head.as_ref().map(|head| &head.last);
        let is_unsynced = recorded.is_none_or(|last| expected > last.seq);
        if !line.ends_with(b"\n") && is_unsynced && (line.len() as u64) < MAX_LINE {
            self.report.unsigned_bytes += line.len() as u64;
            return Ok(());
        }
        let entry = entry.ok_or_else(|| {
            format!("entry {expected} was edited or cut: this line is not an entry")
        })?;
        let key = keys.of_entry(entry.seq);
        authenticate(line, entry, key)?;
        let next = follow(link, entry)?;
        if recorded.is_some_and(|last| next.seq == last.seq && next != *last) {
            return Err(format!(
                "entry {expected} is not the one that the head records"
            ));
        }
        // Otherwise a later key could vouch for entries in the name of an earlier one.
        if entry.sig.is_none() && keys.of_entry(expected + 1) != key {
            return Err(format!(
                "entry {expected} is the last under its key, which has not signed it"
            ));
        }
        if entry.event.event == EventName::JournalDamaged {
            let found = entry.event.details.reason.as_deref().unwrap_or_default();
            return Err(format!(
                "wardend found the journal damaged before entry {expected}: {found}"
            ));
        }
        self.proofs
            .check(&entry.event)
            .map_err(|problem| format!("entry {expected} {problem}"))?;
        *link = next;
        self.unsigned_entries += 1;
        self.report.unsigned_bytes += line.len() as u64;
        if entry.sig.is_some() {
            self.report.entries += std::mem::take(&mut self.unsigned_entries);
            self.report.unsigned_bytes = 0;
        }
        Ok(())
    }

    /// The key may have been rotated since the walk began.
    fn follow_rotation(&mut self) {
        if let (Some(known), Ok(Stored::Found(now))) =
            (&self.keys, PublicKeys::read(&self.keys_file))
            && now.first() == known.first()
            && now.successors.starts_with(&known.successors)
        {
            self.keys = Some(now);
        }
    }

    fn report_keys(&mut self, keys: &PublicKeys, head: &Head) {
        self.report.pruned = head.pruned.seq;
        self.report.key = Some(encode(keys.of_entry(head.last.seq)));
        for successor in &keys.successors {
            let last_entry = successor.first_entry.saturating_sub(1);
            if (head.pruned.seq..head.last.seq).contains(&last_entry) {
                self.report.earlier_keys.push(EarlierKey {
                    key: encode(keys.of_entry(last_entry)),
                    last_entry,
                });
            }
        }
    }

    /// Walks one file. Returns how many lines it has, unless `visit` ends the walk.
    fn file(
        &mut self,
        path: &Path,
        file: io::Result<File>,
        visit: &mut Visit<'_>,
    ) -> ControlFlow<(), u64> {
        let mut line = Vec::new();
        let mut number = 0;
        let result = file.map(BufReader::new).and_then(|mut reader| {
            while next_line(&mut reader, &mut line)? {
                number += 1;
                let entry = serde_json::from_slice::<Entry>(&line).ok();
                if entry
                    .as_ref()
                    .is_some_and(|entry| entry.event.event == EventName::JournalKeyRotated)
                {
                    self.follow_rotation();
                }
                if let Err(problem) = self.check(&line, entry.as_ref()) {
                    self.fault(path, Some(number), problem);
                    self.keys = None;
                }
                if entry.is_some_and(|entry| visit(entry).is_break()) {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(number))
        });
        result.unwrap_or_else(|error| {
            let state = if error.kind() == io::ErrorKind::NotFound {
                "is missing"
            } else {
                "cannot be read"
            };
            self.fault(path, None, format!("the journal file {state}: {error}"));
            self.keys = None;
            ControlFlow::Continue(number)
        })
    }
}

/// The place in the chain that an entry claims to follow.
pub(crate) fn link_before(entry: &Entry) -> Link {
    // So that counting on from it cannot overflow.
    Link {
        seq: entry.seq.clamp(1, u64::MAX / 2) - 1,
        hash: entry.prev.clone(),
    }
}

type Visit<'a> = dyn FnMut(Entry) -> ControlFlow<()> + 'a;

/// Opens every file at once, so that a rotation meanwhile cannot hide one.
pub(crate) fn snapshot(files: &Files) -> (Anchor, Vec<Opened>) {
    loop {
        let rotated = files.rotated();
        let anchor = Anchor::read(files);
        // A crash can leave a file that the head already counts as removed.
        let pruned = match &anchor {
            Anchor::Whole(_, head) => head.pruned.seq,
            _ => 0,
        };
        let kept = rotated
            .iter()
            .filter(|(last, _)| *last > pruned)
            .map(|(_, path)| path);
        let opened = kept
            .chain([&files.current])
            .map(|path| (path.clone(), File::open(path)))
            .collect();
        if files.rotated() == rotated {
            return (anchor, opened);
        }
    }
}

/// What the entries are verified against, or why some of it is lacking.
pub(crate) enum Anchor {
    Whole(PublicKeys, Head),
    NoHead(PublicKeys, String),
    NoKeys(String),
}

impl Anchor {
    fn read(files: &Files) -> Self {
        match PublicKeys::read(&files.beside("pub")) {
            Ok(Stored::Found(keys)) => match files.head(&keys) {
                Ok(head) => Self::Whole(keys, head),
                Err(problem) => Self::NoHead(keys, problem),
            },
            Ok(stored) => Self::NoKeys(format!("no public key: its file was {}", stored.change())),
            Err(error) => Self::NoKeys(format!("no public key: {error}")),
        }
    }
}

type Opened = (PathBuf, io::Result<File>);

/// Verifies the journal at `path` against the head and public key that lie beside `anchor`.
///
/// `visit` sees every line that parses as an entry, oldest first, those after a fault too.
pub fn read(
    path: &Path,
    anchor: &Path,
    mut visit: impl FnMut(Entry) -> ControlFlow<()>,
) -> Verification {
    let files = Files {
        current: path.into(),
        anchor: anchor.into(),
    };
    let (anchor, opened) = snapshot(&files);
    let mut walk = Walk {
        keys_file: files.beside("pub"),
        ..Walk::default()
    };
    match anchor {
        Anchor::Whole(keys, head) => {
            walk.report_keys(&keys, &head);
            walk.link = Some(head.pruned.clone());
            walk.keys = Some(keys);
            walk.head = Some(head);
        }
        _ if !path.exists() => walk.fault(path, None, "the journal file is missing".into()),
        Anchor::NoHead(keys, problem) => {
            walk.fault(&files.beside("head"), None, problem);
            walk.keys = Some(keys);
        }
        Anchor::NoKeys(problem) => walk.fault(&files.beside("pub"), None, problem),
    }
    let mut lines = 0;
    for (path, file) in opened {
        match walk.file(&path, file, &mut visit) {
            ControlFlow::Continue(count) => lines = count,
            ControlFlow::Break(()) => return walk.report,
        }
    }
    let found = walk.last_seq();
    let recorded = walk.head.as_ref().map_or(0, |head| head.last.seq);
    if found < recorded {
        let problem = format!(
            "the tail was cut: it ends after entry {found}, but the head records entry {recorded}"
        );
        walk.fault(path, Some(lines + 1), problem);
    }
    Verification {
        signers: walk.proofs.signers,
        ..walk.report
    }
}
