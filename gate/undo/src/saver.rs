//! Writes a run's record. Whoever changes a path tells it first, and goes ahead only if that succeeds. A gate also tells
//! it afterwards, so that others' changes can be told from the run's.
//!
//! Once the run has a checkpoint, each change goes into two records: that of the whole run, and that of the interval since
//! the newest checkpoint.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use bstr::{BStr, BString};
use rustix::fs::OFlags;
use warden_host::{Inode, Pinned};
use warden_policy::{git, paths};

use crate::copies::Copies;
use crate::doubt::Doubt;
use crate::folder::SUMMARY;
use crate::header::Header;
use crate::intervals::Intervals;
use crate::log::Line;
use crate::open_databases::OpenDatabases;
use crate::originals::Originals;
use crate::record::Record;
use crate::stamp::{self, Aspect, Time};
use crate::state::{Bytes, State};
use crate::store::Store;
use crate::tree::Tree;
use crate::watch::{self, Backlog, Suspicion, Watch};

/// How many outdated lines the log may have while the run goes on, and at its end.
const OUTDATED_LINES: usize = 16_384;
const OUTDATED_LINES_AT_END: usize = 256;

pub struct Saver {
    store: Store,
    pub(crate) whole: Originals,
    pub(crate) intervals: Intervals,
    pub(crate) databases: OpenDatabases,
    /// What the store's other records take, once that has mattered.
    others: Option<u64>,
    /// Absent for an undo.
    watch: Option<Watch>,
}

fn is_writable(flags: OFlags) -> bool {
    [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::RWMODE))
}

impl Saver {
    /// Carries on with the record of this id, if there is one.
    pub fn new(store: Store, header: Header) -> Result<Self> {
        let folder = store.folder(&header.id);
        let (whole, intervals) = match store.record(&header.id)? {
            Some(earlier) => (Originals::resume(earlier)?, Intervals::resume(&folder)?),
            None => (
                Originals::new(Record::new(header, folder.clone())),
                Intervals::new(&folder),
            ),
        };
        let _ = fs::remove_file(folder.join(SUMMARY));
        let mut saver = Self {
            store,
            whole,
            intervals,
            databases: OpenDatabases::default(),
            others: None,
            watch: None,
        };
        saver.detach_undeleted()?;
        Ok(saver)
    }

    /// For a gate: minds what others do to the run's paths beneath `root`.
    pub fn watching(mut self, root: OwnedFd) -> io::Result<Self> {
        self.whole.record.root = Some(root.try_clone()?);
        self.watch = Some(Watch::new(root, &mut self.whole.record)?);
        self.tell_watch(|_| ());
        Ok(self)
    }

    /// The records that changes go into.
    fn records(&self) -> impl Iterator<Item = &Originals> {
        [&self.whole].into_iter().chain(&self.intervals.current)
    }

    fn records_mut(&mut self) -> impl Iterator<Item = &mut Originals> {
        [&mut self.whole]
            .into_iter()
            .chain(&mut self.intervals.current)
    }

    /// A writer that was killed may have linked a file whose removal then did not happen.
    fn detach_undeleted(&mut self) -> io::Result<()> {
        let linked: HashSet<Inode> = self.records().flat_map(Originals::held).collect();
        for inode in linked {
            let holders = self.records().filter(|record| record.holds(inode));
            let Some(file) = holders.filter_map(|record| record.saved(inode)).next() else {
                continue;
            };
            let in_whole = u32::from(self.whole.holds(inode));
            if file.stat.stx_nlink > in_whole
                && file.stat.stx_nlink > in_whole + self.intervals.links_to(inode)
            {
                self.detach(inode)?;
            }
        }
        Ok(())
    }

    pub(crate) fn tell_watch<T>(&mut self, tell: impl FnOnce(&mut Watch) -> T) -> Option<T> {
        let watch = self.watch.as_mut()?;
        let answer = tell(watch);
        let lines = watch.take_lines();
        if let Some(log) = &mut self.whole.log
            && !lines.is_empty()
        {
            // Only a gate's successor would miss them.
            let _ = log.append(&lines);
        }
        for suspicion in watch.take_suspicions() {
            match (suspicion, &mut self.intervals.current) {
                (Suspicion::Found(path, doubt), Some(interval)) => interval.suspect(&path, doubt),
                (Suspicion::Carried(from, to), Some(interval)) => {
                    _ = interval.add(Line::Carried(Bytes(from), Bytes(to)))
                }
                (_, None) => {}
            }
        }
        Some(answer)
    }

    fn compact(&mut self, allowed: usize) {
        self.whole
            .compact(allowed, self.watch.iter().flat_map(Watch::logged));
        if let Some(interval) = &mut self.intervals.current {
            interval.compact(allowed, std::iter::empty());
        }
    }

    pub fn has_noted(&self, path: &[u8]) -> bool {
        self.whole.has_noted(path)
    }

    /// The same since the newest checkpoint, so that a further change needs no note.
    pub fn has_noted_lately(&self, path: &[u8]) -> bool {
        self.records().all(|record| record.has_noted(path))
    }

    /// Whether nothing had this path when the run first came to it.
    pub fn is_new(&self, path: &[u8]) -> bool {
        self.whole.is_new(path)
    }

    /// The paths that the run has changed.
    pub fn paths(&self) -> impl Iterator<Item = &BString> {
        self.whole.record.before.keys()
    }

    /// Whether someone else may have changed a path that the run has changed too. `found` is what it has now.
    pub fn is_edited_by_others(&mut self, path: &[u8], found: Option<&Pinned>) -> bool {
        self.revisit(path, found);
        self.watch
            .as_ref()
            .is_some_and(|watch| watch.is_edited(path))
    }

    /// The content of what had this path when the run first came to it.
    pub fn first_content(&self, path: &[u8]) -> Option<Pinned> {
        let inode = self
            .whole
            .record
            .before
            .get(BStr::new(path))?
            .as_ref()?
            .inode;
        if self.whole.is_kept(inode) {
            return self.whole.saved(inode);
        }
        self.watch
            .as_ref()?
            .find(inode)
            .filter(|file| file.kind().is_file())
    }

    /// Records what is at `path`, the first time in the run and the first time after each checkpoint.
    pub fn note(&mut self, path: &[u8], found: Option<&Pinned>) -> io::Result<()> {
        let is_first = !self.has_noted(path);
        self.whole.note(path, found)?;
        // Before the interval has it: an edit that shows now is part of the state that the interval keeps.
        self.revisit(path, found);
        if let Some(interval) = &mut self.intervals.current {
            interval.note(path, found)?;
        }
        if is_first && found.is_some() && self.lies_beneath_a_file(path) {
            self.tell_watch(|watch| watch.doubt(path, Doubt::Edited));
        }
        Ok(())
    }

    /// `file` is about to change, perhaps under a name that is not saved. The interval must have those that are.
    pub fn note_known_names(&mut self, file: &Pinned) -> io::Result<()> {
        let (Some(interval), Some(watch)) = (&mut self.intervals.current, &self.watch) else {
            return Ok(());
        };
        for name in watch.names_of(file.inode()) {
            interval.note(&name, Some(file))?;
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
        if git::git_folder(path).is_some() || self.whole.record.is_database_part(path) {
            return Ok(());
        }
        self.whole.set_first_state(path, Some(State::of(file)?))?;
        self.whole.add(Line::Adopted(Bytes(path.into())))?;
        self.tell_watch(|watch| watch.clear_doubt(path, file.inode()));
        Ok(())
    }

    /// What the run finds in a folder that it has put in a file's place was put there by someone else.
    fn lies_beneath_a_file(&self, path: &[u8]) -> bool {
        let mut above = paths::ancestors(path)
            .skip(1)
            .map_while(|place| self.whole.record.before.get(BStr::new(place)));
        above.any(|state| state.as_ref().is_some_and(|state| !state.is_folder()))
    }

    /// Says that the run is about to change `path` again.
    pub fn revisit(&mut self, path: &[u8], found: Option<&Pinned>) {
        if self.has_noted(path) {
            self.tell_watch(|watch| watch.check(path, found));
        }
    }

    pub fn note_unsaved(&mut self, path: &[u8]) {
        for record in self.records_mut() {
            record.note_unsaved(path);
        }
    }

    /// An undo is about to give the file at `path` the present time in place of `first`.
    pub(crate) fn note_retimed(&mut self, path: &[u8], first: Time) -> io::Result<()> {
        self.whole.add(Line::Retimed(Bytes(path.into()), first))
    }

    /// If the writer is killed, a change counts as its own only if it came soon after its last sign of life.
    pub fn show_progress(&self) {
        if let Some(log) = &self.whole.log {
            log.touch();
        }
    }

    /// Whether a record has noted this file, and has no copy of it.
    pub fn owes(&self, file: &Pinned) -> bool {
        self.records().any(|record| record.owes(file))
    }

    /// Gives up on a file's content, which is about to change.
    pub fn forgo(&mut self, file: &Pinned) {
        for record in self.records_mut() {
            record.forgo(file.inode());
        }
    }

    /// Makes room for `more` bytes within `limit`: at the cost of old checkpoints, and then of other records.
    pub(crate) fn reserve(&mut self, more: u64, limit: u64) -> io::Result<()> {
        let full = || {
            io::Error::other(format!(
                "the undo store would pass its limit of {limit} bytes ([undo] max_size)"
            ))
        };
        let open = self
            .records()
            .map(Originals::size)
            .sum::<u64>()
            .saturating_add(more);
        let left = limit.checked_sub(open).ok_or_else(full)?;
        // Past intervals get half of the store at most.
        self.intervals.shrink_to(left.min(limit / 2));
        let room = left
            .checked_sub(self.intervals.past_size())
            .ok_or_else(full)?;
        let others = match self.others {
            Some(others) if others <= room => others,
            _ => self.store.shrink(&self.whole.record.header.id, room),
        };
        self.others = Some(others);
        if others > room { Err(full()) } else { Ok(()) }
    }

    fn room_needed(&self, file: &Pinned) -> u64 {
        self.records()
            .map(|record| record.room_needed(file))
            .max()
            .unwrap_or(0)
    }

    /// Whether `commit` would wait for the disk.
    pub fn commit_waits(&self, file: &Pinned) -> bool {
        self.records().any(|record| record.commit_waits(file))
    }

    /// Makes sure that a power cut cannot keep a change to `file`, and lose what has been noted.
    pub fn commit(&mut self, file: &Pinned) -> io::Result<()> {
        self.records_mut()
            .try_for_each(|record| record.commit(file))
    }

    /// Puts all that has been noted on the disk.
    pub fn sync(&mut self) -> io::Result<()> {
        self.records_mut().try_for_each(Originals::sync)
    }

    /// Saves a file that is about to lose its only name, with no copy. Returns whether that was possible.
    pub fn keep_by_linking(&mut self, file: &Pinned, limit: u64) -> io::Result<bool> {
        if file.stat.stx_nlink != 1 {
            return Ok(false);
        }
        self.reserve(self.room_needed(file), limit)?;
        Ok(self
            .records_mut()
            .all(|record| !record.owes(file) || record.link(file)))
    }

    /// The copy is on the disk when this returns.
    pub fn keep_by_copying(&mut self, file: &Pinned, limit: u64) -> io::Result<()> {
        self.reserve(self.room_needed(file), limit)?;
        self.copy_as(file, file)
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
        let mut copies = Copies::new(&self.whole.record.folder);
        let mut copied = HashSet::new();
        let mut debts = Vec::new();
        for path in paths {
            if let Some(file) = tree.pin(path)?
                && self.owes(&file)
                && copied.insert(file.inode())
            {
                debts.extend(self.add_copy(&mut copies, &file, &file)?);
            }
        }
        self.finish_copies(copies, debts)
    }

    /// Copies `content` for each record that owes `file`.
    fn add_copy(
        &self,
        copies: &mut Copies,
        content: &Pinned,
        file: &Pinned,
    ) -> io::Result<Vec<Debt>> {
        let mut debts = Vec::new();
        let mut targets = Vec::new();
        for (record, originals) in self.records().enumerate() {
            if originals.owes(file) {
                targets.push(originals.record.content_file(file.inode()));
                debts.push(Debt {
                    record,
                    inode: file.inode(),
                    room: originals.room_needed(file),
                });
            }
        }
        copies.add(content, targets)?;
        Ok(debts)
    }

    fn copy_as(&mut self, content: &Pinned, file: &Pinned) -> io::Result<()> {
        let mut copies = Copies::new(&self.whole.record.folder);
        let debts = self.add_copy(&mut copies, content, file)?;
        self.finish_copies(copies, debts)
    }

    fn finish_copies(&mut self, copies: Copies, debts: Vec<Debt>) -> io::Result<()> {
        copies.finish()?;
        for Debt {
            record,
            inode,
            room,
        } in debts
        {
            if let Some(record) = self.records_mut().nth(record) {
                record.note_copy(inode, room);
            }
        }
        Ok(())
    }

    /// Whether this deleted file has become its own saved content.
    pub fn holds(&self, file: &Pinned) -> bool {
        self.records().any(|record| record.holds(file.inode()))
    }

    /// Takes back the links to a file whose removal did not happen after all.
    pub fn detach(&mut self, inode: Inode) -> io::Result<()> {
        self.records_mut()
            .try_for_each(|record| record.unlink(inode))
    }

    /// Gives an open database a change counter that its holder has never seen.
    pub(crate) fn renumber(&mut self, file: &Pinned) -> io::Result<()> {
        let counter = self.databases.next_counter(file)?;
        crate::open_databases::set_counter(&self.open_to_write(file, OFlags::WRONLY)?, counter)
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
        if is_writable(flags) && self.databases.awaits_writer(file) {
            // Its holder will see that it has changed, unless this fails.
            let _ = self.renumber(file);
        }
    }

    /// Opens a file for the gate itself to write.
    pub fn open_to_write(&mut self, file: &Pinned, flags: OFlags) -> io::Result<File> {
        self.note_known_names(file)?;
        if self.owes(file) {
            self.keep_by_copying(file, u64::MAX)?;
        }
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
        if now.inode() != file.inode() && self.owes(file) && self.copy_as(&now, file).is_err() {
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
        if self.records().any(|record| !record.is_new(path)) {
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
        for path in watch::within(&self.whole.record.before, from) {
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
        if self
            .watch
            .as_ref()
            .is_some_and(|watch| watch.is_doubted(path))
        {
            return;
        }
        let is_in_no_checkpoint = self.intervals.forget_if_new(path);
        if is_in_no_checkpoint
            && self.is_new(path)
            && self.whole.add(Line::Forgotten(Bytes(path.into()))).is_ok()
        {
            self.tell_watch(|watch| watch.forget(path));
        }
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
            watch.hand_over(&mut self.whole.record);
        }
        let Some(mut log) = self.whole.log.take() else {
            return Ok(());
        };
        if let Some(mut interval) = self.intervals.current.take() {
            interval.sync()?;
        }
        let outcomes = self.whole.record.scan(tree, None)?;
        if outcomes.iter().any(|outcome| !outcome.is_passing()) {
            log.sync()?;
        }
        self.whole.record.complete(&outcomes).map(drop)
    }
}

/// A copy that one record is about to get.
struct Debt {
    /// Its place among [`Saver::records`].
    record: usize,
    inode: Inode,
    room: u64,
}
