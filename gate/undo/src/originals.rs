//! Writes one record: what each path was when it was first changed, and the content of its files.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use bstr::BStr;
use rustix::fs::{AtFlags, CWD};
use warden_host::{Inode, Pinned, bytes_of};

use crate::copies::is_in_memory;
use crate::doubt::Doubt;
use crate::folder;
use crate::log::{Line, Log};
use crate::record::Record;
use crate::state::{Bytes, State};

/// About what a path's lines take.
const BYTES_PER_PATH: u64 = 256;

pub(crate) struct Originals {
    pub record: Record,
    /// Opened at the first change, so that a run which makes none leaves nothing.
    pub log: Option<Log>,
    /// Each recorded file. A second name for one must get the state that the first had.
    files: HashMap<Inode, State>,
    folders: HashSet<Inode>,
    /// The files whose content is saved, or given up.
    kept: HashSet<Inode>,
    /// The deleted files that are their own saved content.
    linked: HashSet<Inode>,
    content_size: u64,
}

pub(crate) fn stored_size(file: &Pinned) -> u64 {
    folder::stored_size(file.stat.stx_size, file.stat.stx_blocks)
}

fn device(file: &Pinned) -> u64 {
    rustix::fs::makedev(file.stat.stx_dev_major, file.stat.stx_dev_minor)
}

impl Originals {
    pub fn new(record: Record) -> Self {
        Self {
            record,
            log: None,
            files: HashMap::new(),
            folders: HashSet::new(),
            kept: HashSet::new(),
            linked: HashSet::new(),
            content_size: 0,
        }
    }

    /// Carries on with a record that has been read from its folder.
    pub fn resume(record: Record) -> io::Result<Self> {
        let mut resumed = Self::new(record);
        resumed.log()?;
        resumed.kept.extend(&resumed.record.forgone);
        for state in resumed.record.before.values().flatten() {
            let inode = state.inode;
            if state.is_folder() {
                resumed.folders.insert(inode);
                continue;
            }
            resumed.files.insert(inode, state.clone());
            if let Some(saved) = Pinned::at(CWD, &bytes_of(resumed.record.content_file(inode)))?
                && resumed.kept.insert(inode)
            {
                resumed.content_size += stored_size(&saved);
                if saved.inode() == inode {
                    resumed.linked.insert(inode);
                }
            }
        }
        Ok(resumed)
    }

    pub fn log(&mut self) -> io::Result<&mut Log> {
        let log = match self.log.take() {
            Some(log) => log,
            None => Log::open(&self.record.folder, &self.record.header)?,
        };
        Ok(self.log.insert(log))
    }

    /// Writes a line, and has the record in memory follow it.
    pub fn add(&mut self, line: Line) -> io::Result<()> {
        let lines = [line];
        self.log()?.append(&lines)?;
        let [line] = lines;
        self.record.take_in(line);
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.content_size + BYTES_PER_PATH * self.record.before.len() as u64
    }

    /// Writes the log's progress anew if over half of it, and over `allowed` lines, are out of date.
    pub fn compact(&mut self, allowed: usize, other_lines: impl Iterator<Item = Line>) {
        let Some(log) = &mut self.log else { return };
        // A path needs two lines at most.
        if log.progress_lines() <= allowed + 4 * self.record.before.len() {
            return;
        }
        let new = self
            .record
            .before
            .iter()
            .filter(|(_, state)| state.is_none());
        let mut lines: Vec<_> = new
            .map(|(path, _)| Line::Before(Bytes(path.clone()), None))
            .collect();
        lines.extend(other_lines);
        // The longer log is as good.
        let _ = log.rewrite_progress(&lines);
    }

    pub fn has_noted(&self, path: &[u8]) -> bool {
        self.record.before.contains_key(BStr::new(path))
    }

    pub fn is_new(&self, path: &[u8]) -> bool {
        self.record
            .before
            .get(BStr::new(path))
            .is_some_and(Option::is_none)
    }

    /// Records what is at `path`, the first time.
    pub fn note(&mut self, path: &[u8], found: Option<&Pinned>) -> io::Result<()> {
        if self.has_noted(path) {
            return Ok(());
        }
        let state = match found {
            Some(file) => match self.files.get(&file.inode()) {
                Some(known) => Some(known.clone()),
                None => Some(State::of(file)?),
            },
            None => None,
        };
        self.set_first_state(path, state)
    }

    pub fn set_first_state(&mut self, path: &[u8], state: Option<State>) -> io::Result<()> {
        self.add(Line::Before(Bytes(path.into()), state.clone()))?;
        match state {
            Some(folder) if folder.is_folder() => _ = self.folders.insert(folder.inode),
            Some(file) => _ = self.files.insert(file.inode, file),
            None => {}
        }
        Ok(())
    }

    pub fn note_unsaved(&mut self, path: &[u8]) {
        if !self.record.unsaved.contains(BStr::new(path)) {
            // The disk may be full, which is why it is not saved.
            let _ = self.add(Line::Unsaved(Bytes(path.into())));
        }
    }

    /// For an interval: someone else has just been found to have changed `path`.
    pub fn suspect(&mut self, path: &[u8], doubt: Doubt) {
        let (known, line): (_, fn(Bytes, Doubt) -> Line) = if self.has_noted(path) {
            (&mut self.record.doubts, Line::Doubted)
        } else {
            (&mut self.record.earlier_doubts, Line::DoubtedEarlier)
        };
        if known.insert(path.into(), doubt).is_none() {
            let _ = self.add(line(Bytes(path.into()), doubt));
        }
    }

    /// The saved content of this file, once it has been saved.
    pub fn saved(&self, inode: Inode) -> Option<Pinned> {
        Pinned::at(CWD, &bytes_of(self.record.content_file(inode))).ok()?
    }

    pub fn is_kept(&self, inode: Inode) -> bool {
        self.kept.contains(&inode)
    }

    /// Whether this deleted file has become its own saved content.
    pub fn holds(&self, inode: Inode) -> bool {
        self.linked.contains(&inode)
    }

    pub fn held(&self) -> impl Iterator<Item = Inode> {
        self.linked.iter().copied()
    }

    /// Whether this file was noted, and has no copy. A deleted one that the record links to has none.
    pub fn owes(&self, file: &Pinned) -> bool {
        let inode = file.inode();
        file.kind().is_file()
            && self.files.contains_key(&inode)
            && (!self.is_kept(inode) || self.holds(inode))
    }

    /// How much room a copy of this file has yet to take.
    pub fn room_needed(&self, file: &Pinned) -> u64 {
        if self.owes(file) && !self.holds(file.inode()) {
            stored_size(file)
        } else {
            0
        }
    }

    /// Gives up on a file's content, which is about to change.
    pub fn forgo(&mut self, inode: Inode) {
        if self.is_kept(inode) && !self.holds(inode) {
            return;
        }
        if self.linked.remove(&inode) {
            let _ = fs::remove_file(self.record.content_file(inode));
        }
        self.kept.insert(inode);
        self.record.forgone.insert(inode);
        // The disk may be full, which is why it is given up.
        let _ = self.add(Line::Forgone(inode));
    }

    /// Whether a change to this file could lose something that the record is to give back.
    fn is_at_stake(&self, file: &Pinned) -> bool {
        let inode = file.inode();
        (self.files.contains_key(&inode) || self.folders.contains(&inode)) && !is_in_memory(file)
    }

    pub fn commit_waits(&self, file: &Pinned) -> bool {
        self.log
            .as_ref()
            .is_some_and(|log| log.commit_waits(device(file)))
            && self.is_at_stake(file)
    }

    pub fn commit(&mut self, file: &Pinned) -> io::Result<()> {
        if self.is_at_stake(file) {
            self.log()?.commit(device(file))?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.log.as_mut().map_or(Ok(()), Log::sync)
    }

    /// Makes a file its own saved content. Returns whether that was possible.
    pub fn link(&mut self, file: &Pinned) -> bool {
        let inode = file.inode();
        let saved = self.record.content_file(inode);
        if rustix::fs::linkat(CWD, file.handle(), CWD, saved, AtFlags::SYMLINK_FOLLOW).is_err() {
            return false;
        }
        self.content_size += stored_size(file);
        self.kept.insert(inode);
        self.linked.insert(inode);
        true
    }

    /// Takes back such a link.
    pub fn unlink(&mut self, inode: Inode) -> io::Result<()> {
        if !self.holds(inode) {
            return Ok(());
        }
        let saved = self.record.content_file(inode);
        let linked = fs::metadata(&saved)?;
        fs::remove_file(saved)?;
        self.content_size = self
            .content_size
            .saturating_sub(folder::stored_size(linked.len(), linked.blocks()));
        self.linked.remove(&inode);
        self.kept.remove(&inode);
        Ok(())
    }

    /// A copy of this file has been put in the record's folder, and takes `room` more.
    pub fn note_copy(&mut self, inode: Inode, room: u64) {
        self.kept.insert(inode);
        self.linked.remove(&inode);
        self.content_size += room;
    }
}
