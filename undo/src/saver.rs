//! Writes a record. Whoever changes a path tells it first, and goes ahead only if that succeeds.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};

use anyhow::Result;
use bstr::{BStr, BString};
use rustix::fs::{AtFlags, CWD};
use warden_host::{Inode, Pinned, bytes_of};

use crate::outcome::SUMMARY;
use crate::record::{Header, LOG, Line, Record};
use crate::state::{self, Bytes, State};
use crate::store::{self, BLOCK, Store};
use crate::tree::Tree;
use crate::watch::Watch;

pub struct Saver {
    store: Store,
    record: Record,
    /// Opened at the first change, so that a run which makes none leaves nothing.
    log: Option<File>,
    /// Each recorded file. A second name for one must get the state that the first had.
    files: HashMap<Inode, State>,
    /// Those whose content is saved.
    kept: HashSet<Inode>,
    /// Those that were saved by moving them, so that they must never change again.
    moved: HashSet<Inode>,
    size: u64,
    /// What the other records take, once that has mattered.
    others: Option<u64>,
    pub watch: Watch,
}

impl Saver {
    /// Carries on with the record of this id, if there is one.
    pub fn new(store: Store, header: Header) -> Result<Self> {
        let (folder, earlier) = (store.folder(&header.id), store.record(&header.id)?);
        let (is_resumed, size) = (earlier.is_some(), store::size(&folder));
        let (unsaved, edited, before, files, kept, moved, watch) = Default::default();
        let record = earlier.unwrap_or(Record { header, unsaved, edited, folder, before });
        let mut saver = Self { store, record, log: None, files, kept, moved, size, others: None, watch };
        if is_resumed {
            saver.resume()?;
        }
        Ok(saver)
    }

    fn resume(&mut self) -> io::Result<()> {
        self.log()?;
        let _ = fs::remove_file(self.record.folder.join(SUMMARY));
        for state in self.record.before.values().flatten().filter(|state| !state.is_folder()) {
            let inode = state.inode;
            self.files.insert(inode, state.clone());
            if let Some(saved) = Pinned::at(CWD, &bytes_of(self.record.content_file(inode)))? {
                self.kept.insert(inode);
                self.moved.extend((saved.inode() == inode).then_some(inode));
            }
        }
        self.moved.clone().into_iter().try_for_each(|inode| self.detach(inode))
    }

    fn log(&mut self) -> io::Result<&File> {
        if self.log.is_none() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.record.folder)?;
            let mut log = File::options().append(true).create(true).open(self.record.folder.join(LOG))?;
            log.lock()?;
            if Header::read(&self.record.folder).is_err() {
                log.set_len(0)?;
                log.write_all(&serde_json::to_vec(&self.record.header)?)?;
            }
            self.log = Some(log);
        }
        self.log.as_ref().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn append(&mut self, line: &Line) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(b'\n');
        serde_json::to_writer(&mut bytes, line)?;
        self.size += bytes.len() as u64;
        self.log()?.write_all(&bytes)
    }

    pub fn has_noted(&self, path: &[u8]) -> bool {
        self.record.before.contains_key(BStr::new(path))
    }

    /// Whether nothing had this path when the run first came to it.
    pub fn is_new(&self, path: &[u8]) -> bool {
        self.record.before.get(BStr::new(path)).is_some_and(Option::is_none)
    }

    /// The saved content of what had this path when the run first came to it.
    pub fn first_content(&self, path: &[u8]) -> Option<Pinned> {
        let state = self.record.before.get(BStr::new(path))?.as_ref()?;
        Pinned::at(CWD, &bytes_of(self.record.content_file(state.inode))).ok()?
    }

    /// Records what is at `path`, the first time.
    pub fn note(&mut self, path: &[u8], found: Option<&Pinned>) -> io::Result<()> {
        self.revisit(path, found);
        if self.has_noted(path) {
            return Ok(());
        }
        let state = found
            .map(|file| self.files.get(&file.inode()).cloned().map_or_else(|| State::of(file), Ok))
            .transpose()?;
        self.append(&Line::Before(Bytes(path.into()), state.clone()))?;
        if let Some(state) = state.as_ref().filter(|state| !state.is_folder()) {
            self.files.insert(state.inode, state.clone());
        }
        self.record.before.insert(path.into(), state);
        Ok(())
    }

    /// Says that the run is about to change `path`, perhaps again.
    pub fn revisit(&mut self, path: &[u8], found: Option<&Pinned>) {
        if self.watch.touch(path, found) {
            self.note_edited(path.into());
        }
    }

    /// A file that someone else has edited takes that with it to a new name.
    pub fn note_move(&mut self, from: &[u8], to: &[u8]) {
        if self.record.edited.contains(BStr::new(from)) {
            self.note_edited(to.into());
        }
    }

    fn note_edited(&mut self, path: BString) {
        if self.record.edited.insert(path.clone()) {
            let _ = self.append(&Line::Edited(Bytes(path)));
        }
    }

    pub fn note_unsaved(&mut self, path: &[u8]) {
        if !self.record.unsaved.contains(BStr::new(path))
            && self.append(&Line::Unsaved(Bytes(path.into()))).is_ok()
        {
            self.record.unsaved.insert(path.into());
        }
    }

    /// Whether this file was noted, and its content has yet to be saved.
    pub fn owes(&self, file: &Pinned) -> bool {
        file.kind().is_file() && self.files.contains_key(&file.inode()) && !self.kept.contains(&file.inode())
    }

    /// Whether this deleted file has become its own saved content.
    pub fn holds(&self, file: &Pinned) -> bool {
        self.moved.contains(&file.inode())
    }

    /// Gives up on a file's content, which is about to change.
    pub fn forgo(&mut self, file: &Pinned) {
        self.kept.insert(file.inode());
    }

    /// Makes room for `more` bytes within `limit`, at the cost of the oldest records.
    fn reserve(&mut self, more: u64, limit: u64) -> io::Result<()> {
        let full = || {
            io::Error::other(format!(
                "the undo store would pass its limit of {limit} bytes ([undo] max_size)"
            ))
        };
        let room = limit.checked_sub(self.size.saturating_add(more)).ok_or_else(full)?;
        let others = self
            .others
            .filter(|others| *others <= room)
            .unwrap_or_else(|| self.store.shrink(&self.record.header.id, room));
        if *self.others.insert(others) > room { Err(full()) } else { Ok(()) }
    }

    /// Where the file system can, the copy is a reflink.
    fn copy(&self, file: &Pinned, inode: Inode) -> io::Result<()> {
        let draft = self.record.folder.join("draft");
        let copied = io::copy(&mut state::read(file)?, &mut File::create(&draft)?);
        copied
            .and_then(|_| fs::rename(&draft, self.record.content_file(inode)))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    /// Saves a file that is about to lose its only name, with no copy. Returns whether that was possible.
    pub fn keep_by_moving(&mut self, file: &Pinned, limit: u64) -> io::Result<bool> {
        let (inode, size) = (file.inode(), file.stat.stx_size.max(BLOCK));
        self.reserve(size, limit)?;
        let link = || {
            rustix::fs::linkat(
                CWD,
                file.handle(),
                CWD,
                self.record.content_file(inode),
                AtFlags::SYMLINK_FOLLOW,
            )
        };
        let is_moved = file.stat.stx_nlink == 1 && link().is_ok();
        if is_moved {
            self.size += size;
            self.kept.insert(inode);
            self.moved.insert(inode);
        }
        Ok(is_moved)
    }

    pub fn keep_by_copying(&mut self, file: &Pinned, limit: u64) -> io::Result<()> {
        let size = file.stat.stx_size.max(BLOCK);
        self.reserve(size, limit)?;
        self.copy(file, file.inode())?;
        self.size += size;
        self.kept.insert(file.inode());
        Ok(())
    }

    /// Takes back the move of a file whose removal did not happen after all.
    pub fn detach(&mut self, inode: Inode) -> io::Result<()> {
        let saved = self.record.content_file(inode);
        if self.moved.contains(&inode)
            && let Some(linked) = Some(fs::metadata(&saved)?).filter(|saved| saved.nlink() > 1)
        {
            fs::remove_file(saved)?;
            self.size = self.size.saturating_sub(linked.len().max(BLOCK));
            self.moved.remove(&inode);
            self.kept.remove(&inode);
        }
        Ok(())
    }

    /// Notes what the run has left, and lets go of the record.
    pub fn seal(&mut self, tree: &mut Tree) -> io::Result<()> {
        self.watch.edited(|path| tree.pin(path)).into_iter().for_each(|path| self.note_edited(path));
        self.log.take().map_or(Ok(()), |_lock| self.record.seal(tree, false).map(drop))
    }
}
