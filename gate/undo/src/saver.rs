//! Writes a record. Whoever changes a path tells it first, and goes ahead only if that succeeds. A gate also tells it
//! afterwards, so that others' changes can be told from the run's.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use bstr::{BStr, BString};
use rustix::fs::{AtFlags, CWD, OFlags};
use warden_host::{Inode, Pinned, bytes_of};
use warden_policy::{git, paths};

use crate::copies::{Copies, is_in_memory};
use crate::doubt::Doubt;
use crate::folder::{self, SUMMARY};
use crate::header::Header;
use crate::log::{Line, Log};
use crate::record::Record;
use crate::stamp::{self, Aspect, Time};
use crate::state::{Bytes, State};
use crate::store::Store;
use crate::tree::Tree;
use crate::watch::{self, Backlog, Watch};

/// How many outdated lines the log may have while the run goes on, and at its end.
const OUTDATED_LINES: usize = 16_384;
const OUTDATED_LINES_AT_END: usize = 256;
/// About what a path's lines take.
const BYTES_PER_PATH: u64 = 256;

pub struct Saver {
    store: Store,
    record: Record,
    /// Opened at the first change, so that a run which makes none leaves nothing.
    log: Option<Log>,
    /// Each recorded file. A second name for one must get the state that the first had.
    files: HashMap<Inode, State>,
    folders: HashSet<Inode>,
    /// The files whose content is saved, or given up.
    kept: HashSet<Inode>,
    /// The deleted files that are their own saved content.
    linked: HashSet<Inode>,
    /// Of the saved content.
    size: u64,
    /// What the other records take, once that has mattered.
    others: Option<u64>,
    /// Absent for an undo.
    watch: Option<Watch>,
}

fn stored_size(file: &Pinned) -> u64 {
    folder::stored_size(file.stat.stx_size, file.stat.stx_blocks)
}

fn device(file: &Pinned) -> u64 {
    rustix::fs::makedev(file.stat.stx_dev_major, file.stat.stx_dev_minor)
}

fn is_writable(flags: OFlags) -> bool {
    [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::RWMODE))
}

impl Saver {
    /// Carries on with the record of this id, if there is one.
    pub fn new(store: Store, header: Header) -> Result<Self> {
        let folder = store.folder(&header.id);
        let earlier = store.record(&header.id)?;
        let is_resumed = earlier.is_some();
        let mut saver = Self {
            store,
            size: folder::size(&folder),
            record: earlier.unwrap_or_else(|| Record::new(header, folder)),
            log: None,
            files: HashMap::new(),
            folders: HashSet::new(),
            kept: HashSet::new(),
            linked: HashSet::new(),
            others: None,
            watch: None,
        };
        if is_resumed {
            saver.resume()?;
        }
        Ok(saver)
    }

    /// For a gate: minds what others do to the run's paths beneath `root`.
    pub fn watching(mut self, root: OwnedFd) -> io::Result<Self> {
        self.watch = Some(Watch::new(root, &mut self.record)?);
        self.tell_watch(|_| ());
        Ok(self)
    }

    fn resume(&mut self) -> io::Result<()> {
        self.log()?;
        let _ = fs::remove_file(self.record.folder.join(SUMMARY));
        self.kept.extend(&self.record.forgone);
        for state in self.record.before.values().flatten() {
            let inode = state.inode;
            if state.is_folder() {
                self.folders.insert(inode);
                continue;
            }
            self.files.insert(inode, state.clone());
            if let Some(saved) = Pinned::at(CWD, &bytes_of(self.record.content_file(inode)))? {
                self.kept.insert(inode);
                self.linked
                    .extend((saved.inode() == inode).then_some(inode));
            }
        }
        self.linked
            .clone()
            .into_iter()
            .try_for_each(|inode| self.detach(inode))
    }

    fn log(&mut self) -> io::Result<&mut Log> {
        let log = match self.log.take() {
            Some(log) => log,
            None => Log::open(&self.record.folder, &self.record.header)?,
        };
        Ok(self.log.insert(log))
    }

    fn append(&mut self, line: Line) -> io::Result<()> {
        self.log()?.append(&[line])
    }

    fn tell_watch<T>(&mut self, tell: impl FnOnce(&mut Watch) -> T) -> Option<T> {
        let watch = self.watch.as_mut()?;
        let answer = tell(watch);
        let lines = watch.take_lines();
        if let Some(log) = &mut self.log
            && !lines.is_empty()
        {
            // Only a gate's successor would miss them.
            let _ = log.append(&lines);
        }
        Some(answer)
    }

    /// Writes the log's progress anew if over half of it, and over `allowed` lines, are out of date.
    fn compact(&mut self, allowed: usize) {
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
        lines.extend(self.watch.iter().flat_map(Watch::logged));
        // The longer log is as good.
        let _ = log.rewrite_progress(&lines);
    }

    pub fn has_noted(&self, path: &[u8]) -> bool {
        self.record.before.contains_key(BStr::new(path))
    }

    /// Whether nothing had this path when the run first came to it.
    pub fn is_new(&self, path: &[u8]) -> bool {
        self.record
            .before
            .get(BStr::new(path))
            .is_some_and(Option::is_none)
    }

    /// The content of what had this path when the run first came to it.
    pub fn first_content(&self, path: &[u8]) -> Option<Pinned> {
        let inode = self.record.before.get(BStr::new(path))?.as_ref()?.inode;
        if self.kept.contains(&inode) {
            return Pinned::at(CWD, &bytes_of(self.record.content_file(inode))).ok()?;
        }
        self.watch
            .as_ref()?
            .find(inode)
            .filter(|file| file.kind().is_file())
    }

    /// Records what is at `path`, the first time.
    pub fn note(&mut self, path: &[u8], found: Option<&Pinned>) -> io::Result<()> {
        if self.has_noted(path) {
            self.revisit(path, found);
            return Ok(());
        }
        let state = found
            .map(|file| {
                self.files
                    .get(&file.inode())
                    .cloned()
                    .map_or_else(|| State::of(file), Ok)
            })
            .transpose()?;
        self.append(Line::Before(Bytes(path.into()), state.clone()))?;
        match &state {
            Some(folder) if folder.is_folder() => _ = self.folders.insert(folder.inode),
            Some(file) => _ = self.files.insert(file.inode, file.clone()),
            None => {}
        }
        self.record.before.insert(path.into(), state);
        self.revisit(path, found);
        if found.is_some() && self.lies_beneath_a_file(path) {
            self.tell_watch(|watch| watch.doubt(path, Doubt::Edited));
        }
        Ok(())
    }

    /// The run is about to remove or overwrite `file`. If it made that, and someone else has edited it since, the file
    /// counts as theirs from now on, so that undo brings their version back.
    pub fn adopt_if_edited(&mut self, path: &[u8], file: &Pinned) -> io::Result<()> {
        let is_edited = self
            .watch
            .as_ref()
            .is_some_and(|watch| watch.is_edited(path));
        if !is_edited || !self.is_new(path) || !file.kind().is_file() {
            return Ok(());
        }
        // These go back only together with the files around them.
        if git::git_folder(path).is_some() || self.record.is_database_part(path) {
            return Ok(());
        }
        let state = State::of(file)?;
        let name = || Bytes(path.into());
        self.log()?.append(&[
            Line::Before(name(), Some(state.clone())),
            Line::Adopted(name()),
        ])?;
        self.files.insert(state.inode, state.clone());
        self.record.before.insert(path.into(), Some(state));
        self.tell_watch(|watch| watch.clear_doubt(path, file.inode()));
        Ok(())
    }

    /// What the run finds in a folder that it has put in a file's place was put there by someone else.
    fn lies_beneath_a_file(&self, path: &[u8]) -> bool {
        let mut above = paths::ancestors(path)
            .skip(1)
            .map_while(|place| self.record.before.get(BStr::new(place)));
        above.any(|state| state.as_ref().is_some_and(|state| !state.is_folder()))
    }

    /// Says that the run is about to change `path` again.
    pub fn revisit(&mut self, path: &[u8], found: Option<&Pinned>) {
        if self.has_noted(path) {
            self.tell_watch(|watch| watch.check(path, found));
        }
    }

    pub fn note_unsaved(&mut self, path: &[u8]) {
        if !self.record.unsaved.contains(BStr::new(path))
            && self.append(Line::Unsaved(Bytes(path.into()))).is_ok()
        {
            self.record.unsaved.insert(path.into());
        }
    }

    /// An undo is about to give the file at `path` the present time in place of `first`.
    pub(crate) fn note_retimed(&mut self, path: &[u8], first: Time) -> io::Result<()> {
        self.append(Line::Retimed(Bytes(path.into()), first))?;
        self.record.retimed.insert(path.into(), first);
        Ok(())
    }

    /// Whether this file was noted, and has no copy. A deleted one that the record links to has none.
    pub fn owes(&self, file: &Pinned) -> bool {
        let inode = file.inode();
        file.kind().is_file()
            && self.files.contains_key(&inode)
            && (!self.kept.contains(&inode) || self.linked.contains(&inode))
    }

    /// Gives up on a file's content, which is about to change.
    pub fn forgo(&mut self, file: &Pinned) {
        let inode = file.inode();
        if self.kept.contains(&inode) && !self.linked.contains(&inode) {
            return;
        }
        if self.linked.remove(&inode) {
            let _ = fs::remove_file(self.record.content_file(inode));
        }
        self.kept.insert(inode);
        self.record.forgone.insert(inode);
        // The disk may be full, which is why it is given up.
        let _ = self.append(Line::Forgone(inode));
    }

    /// Makes room for `more` bytes within `limit`, at the cost of other records.
    fn reserve(&mut self, more: u64, limit: u64) -> io::Result<()> {
        let full = || {
            io::Error::other(format!(
                "the undo store would pass its limit of {limit} bytes ([undo] max_size)"
            ))
        };
        let own = self.size + BYTES_PER_PATH * self.record.before.len() as u64;
        let room = limit
            .checked_sub(own.saturating_add(more))
            .ok_or_else(full)?;
        let others = self
            .others
            .filter(|others| *others <= room)
            .unwrap_or_else(|| self.store.shrink(&self.record.header.id, room));
        if *self.others.insert(others) > room {
            Err(full())
        } else {
            Ok(())
        }
    }

    /// How much room a copy of this file has yet to take.
    fn room_needed(&self, file: &Pinned) -> u64 {
        if self.owes(file) && !self.linked.contains(&file.inode()) {
            stored_size(file)
        } else {
            0
        }
    }

    /// Whether a change to this file could lose something that was there before the run.
    fn is_at_stake(&self, file: &Pinned) -> bool {
        let inode = file.inode();
        (self.files.contains_key(&inode) || self.folders.contains(&inode)) && !is_in_memory(file)
    }

    /// Whether `commit` would wait for the disk.
    pub fn commit_waits(&self, file: &Pinned) -> bool {
        self.log
            .as_ref()
            .is_some_and(|log| log.commit_waits(device(file)))
            && self.is_at_stake(file)
    }

    /// Makes sure that a power cut cannot keep a change to `file`, and lose what has been noted.
    pub fn commit(&mut self, file: &Pinned) -> io::Result<()> {
        if self.is_at_stake(file) {
            self.log()?.commit(device(file))
        } else {
            Ok(())
        }
    }

    /// Puts all that has been noted on the disk.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        self.log.as_mut().map_or(Ok(()), Log::sync)
    }

    /// Saves a file that is about to lose its only name, with no copy. Returns whether that was possible.
    pub fn keep_by_linking(&mut self, file: &Pinned, limit: u64) -> io::Result<bool> {
        if file.stat.stx_nlink != 1 {
            return Ok(false);
        }
        let inode = file.inode();
        self.reserve(stored_size(file), limit)?;
        let saved = self.record.content_file(inode);
        if rustix::fs::linkat(CWD, file.handle(), CWD, saved, AtFlags::SYMLINK_FOLLOW).is_err() {
            return Ok(false);
        }
        self.size += stored_size(file);
        self.kept.insert(inode);
        self.linked.insert(inode);
        Ok(true)
    }

    /// The copy is on the disk when this returns.
    pub fn keep_by_copying(&mut self, file: &Pinned, limit: u64) -> io::Result<()> {
        let room = self.room_needed(file);
        self.reserve(room, limit)?;
        self.copy(file, file.inode())?;
        self.size += room;
        Ok(())
    }

    /// The same for the files at these paths that need it: for all of them, or for none.
    pub fn keep_all_by_copying(
        &mut self,
        paths: &[BString],
        tree: &mut Tree,
        limit: u64,
    ) -> io::Result<()> {
        let mut room = 0;
        for path in paths {
            room += tree.pin(path)?.map_or(0, |file| self.room_needed(&file));
        }
        self.reserve(room, limit)?;
        let mut copies = Copies::new(&self.record.folder);
        let mut copied = HashSet::new();
        for path in paths {
            if let Some(file) = tree.pin(path)?
                && self.owes(&file)
                && copied.insert(file.inode())
            {
                copies.add(&file, file.inode())?;
            }
        }
        self.finish_copies(copies)?;
        self.size += room;
        Ok(())
    }

    fn copy(&mut self, file: &Pinned, inode: Inode) -> io::Result<()> {
        let mut copies = Copies::new(&self.record.folder);
        copies.add(file, inode)?;
        self.finish_copies(copies)
    }

    fn finish_copies(&mut self, copies: Copies) -> io::Result<()> {
        for inode in copies.finish()? {
            self.kept.insert(inode);
            self.linked.remove(&inode);
        }
        Ok(())
    }

    /// Whether this deleted file has become its own saved content.
    pub fn holds(&self, file: &Pinned) -> bool {
        self.linked.contains(&file.inode())
    }

    /// Takes back the link to a file whose removal did not happen after all.
    pub fn detach(&mut self, inode: Inode) -> io::Result<()> {
        if !self.linked.contains(&inode) {
            return Ok(());
        }
        let saved = self.record.content_file(inode);
        let linked = fs::metadata(&saved)?;
        if linked.nlink() > 1 {
            fs::remove_file(saved)?;
            self.size = self
                .size
                .saturating_sub(folder::stored_size(linked.len(), linked.blocks()));
            self.linked.remove(&inode);
            self.kept.remove(&inode);
        }
        Ok(())
    }

    /// The file as it is by now, if it is one that matters.
    fn look_again(&self, file: &Pinned) -> Option<Pinned> {
        let is_watched = self
            .watch
            .as_ref()
            .is_some_and(|watch| watch.knows(file.inode()));
        if is_watched || self.owes(file) {
            stamp::current(file).ok()
        } else {
            None
        }
    }

    /// The gate is about to open `file` to write or to empty it.
    pub fn before_write(&mut self, file: &Pinned) {
        self.tell_watch(|watch| watch.before_write(file));
    }

    /// It has done so, with these flags.
    pub fn opened(&mut self, file: &Pinned, flags: OFlags) {
        if let Some(now) = self.look_again(file) {
            self.tell_watch(|watch| watch.opened(file, &now, is_writable(flags)));
        }
    }

    /// Opens a file for the gate itself to write.
    pub fn open_to_write(&mut self, file: &Pinned, flags: OFlags) -> io::Result<File> {
        self.before_write(file);
        let opened = file.open(flags)?;
        self.opened(file, flags);
        Ok(opened)
    }

    /// The gate has made a file at `path` by opening it with these flags.
    pub fn created(&mut self, path: &[u8], opened: impl AsFd, flags: OFlags) {
        self.tell_watch(|watch| watch.created(path, opened, is_writable(flags)));
    }

    /// The gate has made `name` in `folder`, or has given that name to a file of its own making.
    pub fn made(&mut self, path: &[u8], folder: &Pinned, name: &[u8]) {
        if self.has_noted(path)
            && let Ok(Some(file)) = Pinned::at(folder, name)
        {
            self.tell_watch(|watch| watch.placed(path, &file));
        }
    }

    /// The gate has changed, or has tried to change, one aspect of `file`.
    pub fn changed(&mut self, file: &Pinned, aspect: Aspect) {
        let Some(now) = self.look_again(file) else {
            return;
        };
        self.tell_watch(|watch| watch.update(file, &now, aspect));
        // overlayfs has copied it to its upper layer, where it would not be known again at its first write.
        if now.inode() != file.inode() && self.owes(file) && self.copy(&now, file.inode()).is_err()
        {
            self.forgo(file);
        }
    }

    /// The gate has given `file` the further name `path`.
    pub fn linked(&mut self, path: &[u8], file: &Pinned) {
        self.changed(file, Aspect::Names);
        if self.has_noted(path)
            && let Ok(now) = stamp::current(file)
        {
            self.tell_watch(|watch| watch.placed(path, &now));
        }
    }

    /// The gate has removed the name `path` from `file`.
    pub fn removed(&mut self, path: &[u8], file: &Pinned) {
        if !self.is_new(path) {
            self.tell_watch(|watch| watch.check_for_writer(file));
        }
        self.tell_watch(|watch| watch.removed(path));
        if file.stat.stx_nlink > 1 && !file.kind().is_dir() {
            self.changed(file, Aspect::Names);
        }
        self.forget_if_new(path);
    }

    /// The gate has renamed `file` from one path to another, which `replaced` had.
    pub fn renamed(&mut self, from: &[u8], to: &[u8], file: &Pinned, replaced: Option<&Pinned>) {
        if let Some(replaced) = replaced {
            self.tell_watch(|watch| watch.check_for_writer(replaced));
        }
        self.tell_watch(|watch| watch.renamed(from, to, false));
        self.changed(file, Aspect::Names);
        for path in watch::within(&self.record.before, from) {
            self.forget_if_new(&path);
        }
    }

    /// The gate has exchanged the files at two paths.
    pub fn exchanged(&mut self, paths: [&[u8]; 2], files: [&Pinned; 2]) {
        self.tell_watch(|watch| watch.renamed(paths[0], paths[1], true));
        for file in files {
            self.changed(file, Aspect::Names);
        }
    }

    /// A path that the run has made and removed needs no undoing, and a run can have any number of those.
    fn forget_if_new(&mut self, path: &[u8]) {
        let is_doubted = self
            .watch
            .as_ref()
            .is_some_and(|watch| watch.is_doubted(path));
        if !self.is_new(path)
            || is_doubted
            || self.append(Line::Forgotten(Bytes(path.into()))).is_err()
        {
            return;
        }
        self.record.before.remove(BStr::new(path));
        self.tell_watch(|watch| watch.forget(path));
        self.compact(OUTDATED_LINES);
    }

    /// Looks at up to `most` files that the run has closed. It must not come in the middle of a change.
    pub fn round(&mut self, most: usize) -> Backlog {
        let backlog = self.tell_watch(|watch| watch.round(most));
        self.compact(OUTDATED_LINES);
        backlog.unwrap_or(Backlog::None)
    }

    /// Notes what the run has left, and lets go of the record.
    pub fn seal(&mut self, tree: &mut Tree) -> io::Result<()> {
        self.tell_watch(|watch| watch.finish(tree));
        self.compact(OUTDATED_LINES_AT_END);
        if let Some(watch) = self.watch.take() {
            watch.hand_over(&mut self.record);
        }
        let Some(mut log) = self.log.take() else {
            return Ok(());
        };
        let outcomes = self.record.scan(tree, None)?;
        if outcomes.iter().any(|outcome| !outcome.is_passing()) {
            log.sync()?;
        }
        self.record.complete(&outcomes).map(drop)
    }
}
