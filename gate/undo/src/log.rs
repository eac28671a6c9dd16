//! The lines of a record, and how they come to outlast a power cut.
//!
//! Syncing a file for each change would be slow. So before a change that could lose something, the lines that are not
//! on disk yet are also stored as the target of a symbolic link. That is metadata, which a journalling file system
//! commits in order: if the change survives, so does the link. Now and then the logs are synced and those links go.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warden_host::{Inode, as_path};

use crate::doubt::Doubt;
use crate::folder::LOG;
use crate::header::Header;
use crate::stamp::{Stamp, Time};
use crate::state::{Bytes, State};

/// The lines that later ones outdate. It is written anew when most of it is out of date.
const PROGRESS: &str = "progress.jsonl";
const PROGRESS_DRAFT: &str = "progress.draft";
/// The links are named so, with a number.
const PENDING: &str = "pending.";
const MAX_PENDING: usize = 1024;
/// XFS allows no longer target.
const MAX_TARGET: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    /// What a path was, or `None` if nothing had it.
    Before(Bytes, Option<State>),
    /// A path that the run made and has removed again.
    Forgotten(Bytes),
    /// A place that was changed without being saved.
    Unsaved(Bytes),
    /// A file whose content was changed without being saved.
    Forgone(Inode),
    /// A path that someone else changed after the run had, and before the run ended.
    Edited(Bytes),
    /// One that someone else may have changed.
    Doubted(Bytes, Doubt),
    /// In an interval: one that someone else changed before the run came to it there.
    DoubtedEarlier(Bytes, Doubt),
    /// In an interval: a path in doubt, and the one that it was renamed to.
    Carried(Bytes, Bytes),
    /// A path that the run made and someone else edited. Their version is now its first state, and it is in no doubt.
    Adopted(Bytes),
    /// A file that an undo put back with a new time, and the time that it had.
    Retimed(Bytes, Time),
    /// What the run has left at a path.
    Left(Bytes, Option<Stamp>),
    /// A path that the run is changing again.
    Changing(Bytes),
}

impl Line {
    fn is_progress(&self) -> bool {
        matches!(
            self,
            Self::Before(_, None) | Self::Forgotten(_) | Self::Left(..) | Self::Changing(_)
        )
    }

    /// A power cut can leave zeros after the last line that was synced, so each must have its end.
    fn write_to(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        serde_json::to_writer(&mut *bytes, self)?;
        bytes.push(b'\n');
        Ok(())
    }
}

/// A line is written before what it describes is done, so a torn one can be skipped.
pub(crate) fn lines<T: DeserializeOwned>(file: &Path) -> io::Result<Vec<T>> {
    let lines = BufReader::new(File::open(file)?).split(b'\n');
    lines
        .filter_map(|line| {
            line.map(|line| serde_json::from_slice(&line).ok())
                .transpose()
        })
        .collect()
}

fn pending_links(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut links = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().as_bytes().starts_with(PENDING.as_bytes()) {
            links.push(entry.path());
        }
    }
    Ok(links)
}

fn pending_lines(links: &[PathBuf]) -> Vec<Line> {
    let mut found = Vec::new();
    // A link that has gone meanwhile is in the logs.
    for target in links.iter().filter_map(|link| fs::read_link(link).ok()) {
        let lines = target.as_os_str().as_bytes().split_str("\n");
        found.extend(lines.filter_map(|line| serde_json::from_slice(line).ok()));
    }
    found
}

/// Every line of the record in `folder`. Some may come twice.
pub(crate) fn read(folder: &Path) -> io::Result<Vec<Line>> {
    let mut found = pending_lines(&pending_links(folder)?);
    found.extend(lines(&folder.join(LOG))?);
    match lines(&folder.join(PROGRESS)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        progress => found.extend(progress?),
    }
    Ok(found)
}

pub(crate) fn last_entry(folder: &Path) -> Time {
    let files = [LOG, PROGRESS]
        .into_iter()
        .filter_map(|name| fs::metadata(folder.join(name)).ok());
    files
        .map(|file| (file.mtime(), file.mtime_nsec() as u32))
        .max()
        .unwrap_or_default()
}

fn open_to_append(file: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(file)
}

pub(crate) struct Log {
    folder: PathBuf,
    /// Locked for as long as this lives.
    main: File,
    progress: File,
    progress_lines: usize,
    /// Whether either log may end in a part of a line.
    may_be_torn: bool,
    device: u64,
    /// The first states that a power cut could still lose. Of too many for a link, no more are collected.
    exposed: Vec<u8>,
    pending: usize,
    /// Until then not even the header is on disk.
    has_synced: bool,
    has_unsynced_names: bool,
}

impl Log {
    pub fn open(folder: &Path, header: &Header) -> io::Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let mut main = open_to_append(&folder.join(LOG))?;
        main.lock()?;
        let is_resumed = Header::read(folder).is_ok();
        if !is_resumed {
            main.set_len(0)?;
            main.write_all(&[serde_json::to_vec(header)?.as_slice(), b"\n"].concat())?;
        }
        let mut log = Self {
            folder: folder.into(),
            device: main.metadata()?.dev(),
            main,
            progress: open_to_append(&folder.join(PROGRESS))?,
            progress_lines: 0,
            may_be_torn: is_resumed,
            exposed: Vec::new(),
            pending: 0,
            has_synced: false,
            has_unsynced_names: true,
        };
        log.absorb_earlier_links()?;
        Ok(log)
    }

    /// After a power cut, an earlier writer's links may hold lines that the logs have lost.
    fn absorb_earlier_links(&mut self) -> io::Result<()> {
        let links = pending_links(&self.folder)?;
        if links.is_empty() {
            return Ok(());
        }
        self.append(&pending_lines(&links))?;
        self.sync()?;
        links.iter().try_for_each(fs::remove_file)
    }

    pub fn append(&mut self, lines: &[Line]) -> io::Result<()> {
        let mut main = if self.may_be_torn {
            vec![b'\n']
        } else {
            Vec::new()
        };
        let mut progress = main.clone();
        for line in lines {
            let bytes = if line.is_progress() {
                &mut progress
            } else {
                &mut main
            };
            let start = bytes.len();
            line.write_to(bytes)?;
            if matches!(line, Line::Before(..)) && self.exposed.len() <= MAX_TARGET {
                self.exposed.extend(&bytes[start..]);
            }
            self.progress_lines += usize::from(line.is_progress());
        }
        let written = self
            .main
            .write_all(&main)
            .and_then(|()| self.progress.write_all(&progress));
        self.may_be_torn = written.is_err();
        written
    }

    /// Shows that its writer is still at work, though it has no line to add.
    pub fn touch(&self) {
        let _ = self.progress.set_modified(std::time::SystemTime::now());
    }

    pub fn progress_lines(&self) -> usize {
        self.progress_lines
    }

    /// Replaces all the lines of progress with these.
    pub fn rewrite_progress(&mut self, lines: &[Line]) -> io::Result<()> {
        let mut bytes = Vec::new();
        lines
            .iter()
            .try_for_each(|line| line.write_to(&mut bytes))?;
        let path = self.folder.join(PROGRESS_DRAFT);
        let mut draft = open_to_append(&path)?;
        draft.set_len(0)?;
        draft.write_all(&bytes)?;
        draft.sync_data()?;
        fs::rename(path, self.folder.join(PROGRESS))?;
        self.progress = draft;
        self.progress_lines = lines.len();
        self.has_unsynced_names = true;
        Ok(())
    }

    fn fits_in_link(&self) -> bool {
        self.has_synced && self.exposed.len() <= MAX_TARGET && self.pending < MAX_PENDING
    }

    /// Whether `commit` would wait for the disk.
    pub fn commit_waits(&self, device: u64) -> bool {
        let has_lines = !self.exposed.is_empty();
        (has_lines && !self.fits_in_link())
            || (device != self.device && (has_lines || self.has_unsynced_names))
    }

    /// Makes sure that no later change to the file system on `device` outlasts the first states that are noted.
    pub fn commit(&mut self, device: u64) -> io::Result<()> {
        if !self.exposed.is_empty() {
            let link = self.folder.join(format!("{PENDING}{}", self.pending));
            if !self.fits_in_link()
                || std::os::unix::fs::symlink(as_path(&self.exposed), link).is_err()
            {
                return self.sync();
            }
            self.exposed.clear();
            self.pending += 1;
            self.has_unsynced_names = true;
        }
        // Two file systems keep no order between them.
        if device != self.device && self.has_unsynced_names {
            self.sync_names()?;
        }
        Ok(())
    }

    fn sync_names(&mut self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()?;
        self.has_unsynced_names = false;
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.main.sync_data()?;
        self.progress.sync_data()?;
        self.sync_names()?;
        if !self.has_synced {
            File::open(self.folder.join(".."))?.sync_all()?;
            self.has_synced = true;
        }
        self.exposed.clear();
        while let Some(last) = self.pending.checked_sub(1) {
            fs::remove_file(self.folder.join(format!("{PENDING}{last}")))?;
            self.pending = last;
        }
        Ok(())
    }
}
