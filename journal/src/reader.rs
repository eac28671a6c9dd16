//! Reads a journal from end to end, verifying as it goes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use ed25519_dalek::VerifyingKey;
use warden_protocol::{Entry, EventName, Fault, Link, Verification, text};

use crate::MAX_LINE;
use crate::chain::{Head, authenticate, follow};
use crate::files::Files;
use crate::proofs::Proofs;

/// Reads the next line with its end, or as much of it as any entry could be long.
pub(crate) fn next_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(reader.take(MAX_LINE).read_until(b'\n', line)? > 0)
}

struct Walk {
    /// Absent when the key or the head is, and then nothing more can be proved.
    anchor: Option<(VerifyingKey, Head)>,
    link: Link,
    proofs: Proofs,
    report: Verification,
}

impl Walk {
    fn fault(&mut self, file: &Path, line: Option<u64>, problem: String) {
        let seq = line.map(|_| self.link.seq + 1);
        self.report.fault.get_or_insert(Fault { file: text::path(file), line, seq, problem });
    }

    fn check(&mut self, line: &[u8], entry: Option<&Entry>) -> Result<(), String> {
        let Some((key, head)) = self.anchor.as_ref().filter(|_| self.report.fault.is_none()) else {
            return Ok(());
        };
        let expected = self.link.seq + 1;
        if !line.ends_with(b"\n") && expected > head.last.seq && (line.len() as u64) < MAX_LINE {
            self.report.unsigned_bytes += line.len() as u64;
            return Ok(());
        }
        let entry =
            entry.ok_or_else(|| format!("entry {expected} was edited or cut: this line is not an entry"))?;
        authenticate(line, entry, key)?;
        let link = follow(&self.link, entry)?;
        if link.seq == head.last.seq && link != head.last {
            return Err(format!("entry {expected} is not the one that the head records"));
        }
        if entry.event.event == EventName::JournalDamaged {
            let found = entry.event.details.reason.as_deref().unwrap_or_default();
            return Err(format!("wardend found the journal damaged before entry {expected}: {found}"));
        }
        self.proofs.check(&entry.event).map_err(|problem| format!("entry {expected} {problem}"))?;
        self.link = link;
        self.report.unsigned_bytes += line.len() as u64;
        if entry.sig.is_some() {
            (self.report.entries, self.report.unsigned_bytes) = (expected - head.pruned.seq, 0);
        }
        Ok(())
    }

    /// Walks one file. Returns how many lines it has, unless `visit` ends the walk.
    fn file(&mut self, path: &Path, file: io::Result<File>, visit: &mut Visit<'_>) -> ControlFlow<(), u64> {
        let (mut line, mut number) = (Vec::new(), 0);
        let result = file.map(BufReader::new).and_then(|mut reader| {
            while next_line(&mut reader, &mut line)? {
                number += 1;
                let entry = serde_json::from_slice::<Entry>(&line).ok();
                if let Err(problem) = self.check(&line, entry.as_ref()) {
                    self.fault(path, Some(number), problem);
                }
                if entry.is_some_and(|entry| visit(entry).is_break()) {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(number))
        });
        result.unwrap_or_else(|error| {
            let state = if error.kind() == io::ErrorKind::NotFound { "is missing" } else { "cannot be read" };
            self.fault(path, None, format!("the journal file {state}: {error}"));
            ControlFlow::Continue(number)
        })
    }
}

type Visit<'a> = dyn FnMut(Entry) -> ControlFlow<()> + 'a;

/// Opens every file at once, so that a rotation meanwhile cannot hide one.
pub(crate) fn snapshot(files: &Files) -> (Anchor, Vec<Opened>) {
    loop {
        let rotated = files.rotated();
        let key =
            files.public_key().map_err(|error| (files.beside("pub"), format!("no public key: {error}")));
        let ends =
            key.and_then(|key| Ok((key, files.head(&key).map_err(|why| (files.beside("head"), why))?)));
        // A crash can leave a file that the head already counts as removed.
        let pruned = ends.as_ref().map_or(0, |(_, head)| head.pruned.seq);
        let kept = rotated.iter().filter(|(last, _)| *last > pruned).map(|(_, path)| path);
        let opened = kept.chain([&files.current]).map(|path| (path.clone(), File::open(path))).collect();
        if files.rotated() == rotated {
            return (ends, opened);
        }
    }
}

/// The key and the head, or the file that is at fault and why.
type Anchor = Result<(VerifyingKey, Head), (PathBuf, String)>;
type Opened = (PathBuf, io::Result<File>);

/// Verifies the journal at `path` against the head and public key that lie beside `anchor`.
///
/// `visit` sees every line that parses as an entry, oldest first, those after a fault too.
pub fn read(path: &Path, anchor: &Path, mut visit: impl FnMut(Entry) -> ControlFlow<()>) -> Verification {
    let (ends, opened) = snapshot(&Files { current: path.into(), anchor: anchor.into() });
    let mut walk = Walk {
        anchor: None,
        link: Link::default(),
        proofs: Proofs::default(),
        report: Verification::default(),
    };
    match ends {
        Ok((key, head)) => {
            walk.report.key = Some(hex::encode(key.as_bytes()));
            walk.link = head.pruned.clone();
            walk.anchor = Some((key, head));
        }
        Err(_) if !path.exists() => walk.fault(path, None, "the journal file is missing".into()),
        Err((file, problem)) => walk.fault(&file, None, problem),
    }
    let mut lines = 0;
    for (path, file) in opened {
        match walk.file(&path, file, &mut visit) {
            ControlFlow::Continue(count) => lines = count,
            ControlFlow::Break(()) => return walk.report,
        }
    }
    let (found, recorded) = (walk.link.seq, walk.anchor.as_ref().map_or(0, |(_, head)| head.last.seq));
    if found < recorded {
        let problem =
            format!("the tail was cut: it ends after entry {found}, but the head records entry {recorded}");
        walk.fault(path, Some(lines + 1), problem);
    }
    Verification { signers: walk.proofs.signers, ..walk.report }
}
