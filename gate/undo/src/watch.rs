//! Tells the changes that others make while a run goes on from the run's own.
//!
//! The gate makes each change of a name or an attribute itself, and so knows what each path should hold. Whatever
//! differs at the run's next change to it, or at the run's end, is someone else's doing. No trapped call shows a write,
//! so while the run has a file open its size and times say nothing, and [`Writers`] stands in for them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::mem;
use std::ops::Bound;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use bstr::{BStr, BString};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use warden_host::{Inode, Pinned};
use warden_policy::git;

use crate::content;
use crate::doubt::Doubt;
use crate::log::Line;
use crate::record::Record;
use crate::stamp::{self, Aspect, Stamp};
use crate::state::{self, Bytes};
use crate::tree::{Tree, split};
use crate::writers::{Writers, has_writer};

/// The kernel may close the files of the run's last processes a moment after they have gone.
const LAST_CLOSES: Duration = Duration::from_millis(200);

/// What is left to do after a round.
#[derive(Clone, Copy, PartialEq)]
pub enum Backlog {
    None,
    /// Files that the run has open, or has only just closed.
    Waiting,
    /// More than one round could do.
    Due,
}

pub(crate) struct Watch {
    /// The run's root folder.
    root: OwnedFd,
    /// What should be at each path that the run has come to.
    expected: BTreeMap<BString, Option<Stamp>>,
    /// The paths that should have each file.
    names: HashMap<Inode, Vec<BString>>,
    /// The paths for which the log does not say what is expected.
    unlogged: HashSet<BString>,
    doubts: BTreeMap<BString, Doubt>,
    /// A file takes its doubt with it to any new name.
    doubted_files: HashMap<Inode, Doubt>,
    /// Each of git's indexes as the run left it. Any `git status` replaces one, and that is no edit.
    indexes: HashMap<BString, Pinned>,
    writers: Writers,
    /// What the log has yet to be told.
    lines: Vec<Line>,
    suspicions: Vec<Suspicion>,
}

/// News for the current interval. The whole run's record needs to hear only of a path's first doubt.
pub(crate) enum Suspicion {
    Found(BString, Doubt),
    /// A path in doubt was renamed to the other.
    Carried(BString, BString),
}

/// The keys that are `top` or lie beneath it.
pub(crate) fn within<T>(map: &BTreeMap<BString, T>, top: &[u8]) -> Vec<BString> {
    // `0` is the byte after the slash.
    let [first, end] = [b"/", b"0"].map(|last| BString::from([top, last].concat()));
    let beneath = map.range::<BString, _>((Bound::Included(&first), Bound::Excluded(&end)));
    map.get_key_value(BStr::new(top))
        .into_iter()
        .chain(beneath)
        .map(|(path, _)| path.clone())
        .collect()
}

/// One path's part in a rename.
struct Arrival {
    path: BString,
    /// Absent if it comes from a path that is not watched.
    stamp: Option<Option<Stamp>>,
    /// With the path that it comes from.
    doubt: Option<(BString, Doubt)>,
}

/// A file that nobody has open for writing, as it was just before the lease that showed that.
struct Closed {
    stamp: Stamp,
    /// Whether its mode and group are as the run left them.
    fits: bool,
}

impl Watch {
    /// Carries on from where an earlier gate's `record` leaves off.
    pub fn new(root: OwnedFd, record: &mut Record) -> io::Result<Self> {
        let mut watch = Self {
            root,
            expected: BTreeMap::new(),
            names: HashMap::new(),
            unlogged: HashSet::new(),
            doubts: mem::take(&mut record.doubts),
            doubted_files: HashMap::new(),
            indexes: HashMap::new(),
            writers: Writers::default(),
            lines: Vec::new(),
            suspicions: Vec::new(),
        };
        let mut left = mem::take(&mut record.left);
        let mut tree = watch.tree()?;
        let last_entry = crate::log::last_entry(&record.folder);
        for path in record.before.keys().filter(|path| !git::is_object(path)) {
            if let Some(stamp) = left.remove(path) {
                watch.expect(path, stamp);
                watch.unlogged.remove(path);
                continue;
            }
            let found = tree.pin(path).unwrap_or_default();
            watch.expect(path, found.as_ref().map(Stamp::of));
            if found.is_some_and(|file| crate::scan::is_unexplained(&file, last_entry)) {
                watch.doubt(path, Doubt::Unwatched);
            }
        }
        Ok(watch)
    }

    fn tree(&self) -> io::Result<Tree> {
        Tree::under(self.root.try_clone()?)
    }

    pub fn take_lines(&mut self) -> Vec<Line> {
        mem::take(&mut self.lines)
    }

    pub fn take_suspicions(&mut self) -> Vec<Suspicion> {
        mem::take(&mut self.suspicions)
    }

    /// All that the log should say about what is expected.
    pub fn logged(&self) -> impl Iterator<Item = Line> {
        let logged = self
            .expected
            .iter()
            .filter(|(path, _)| !self.unlogged.contains(*path));
        logged.map(|(path, stamp)| Line::Left(Bytes(path.clone()), stamp.clone()))
    }

    pub fn is_doubted(&self, path: &[u8]) -> bool {
        self.doubts.contains_key(BStr::new(path))
    }

    /// Whether someone else has changed it, or has had it open for writing.
    pub fn is_edited(&self, path: &[u8]) -> bool {
        matches!(
            self.doubts.get(BStr::new(path)),
            Some(Doubt::Edited | Doubt::OpenedByOthers)
        )
    }

    pub fn clear_doubt(&mut self, path: &[u8], inode: Inode) {
        self.doubts.remove(BStr::new(path));
        self.doubted_files.remove(&inode);
    }

    pub fn knows(&self, inode: Inode) -> bool {
        self.names.contains_key(&inode)
    }

    pub fn names_of(&self, inode: Inode) -> Vec<BString> {
        self.names.get(&inode).cloned().unwrap_or_default()
    }

    fn stamp_at(&self, path: &[u8]) -> Option<&Stamp> {
        self.expected.get(BStr::new(path))?.as_ref()
    }

    /// All the names of a file have the same.
    fn stamp_of(&self, inode: Inode) -> Option<&Stamp> {
        self.stamp_at(self.names.get(&inode)?.first()?)
    }

    /// The file, if it is where it should be. Unlike a [`Tree`], this changes no folder's mode under the run's eyes.
    pub fn find(&self, inode: Inode) -> Option<Pinned> {
        let way = [b".", self.names.get(&inode)?.first()?.as_slice()].concat();
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let found = rustix::fs::openat2(
            &self.root,
            way,
            flags,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        );
        Pinned::of(found.ok()?)
            .ok()
            .filter(|file| file.inode() == inode)
    }

    pub fn doubt(&mut self, path: &[u8], doubt: Doubt) {
        self.suspicions.push(Suspicion::Found(path.into(), doubt));
        self.spread_doubt(path, doubt);
    }

    fn spread_doubt(&mut self, path: &[u8], doubt: Doubt) {
        if !self.is_doubted(path) {
            self.doubts.insert(path.into(), doubt);
            self.lines.push(Line::Doubted(Bytes(path.into()), doubt));
        }
        if let Some(inode) = self.stamp_at(path).map(|stamp| stamp.inode) {
            self.doubted_files.entry(inode).or_insert(doubt);
        }
    }

    fn doubt_file(&mut self, inode: Inode, doubt: Doubt) {
        for name in self.names_of(inode) {
            self.doubt(&name, doubt);
        }
    }

    fn read_reports(&mut self) {
        for (inode, doubt) in self.writers.read_reports() {
            self.doubt_file(inode, doubt);
        }
    }

    fn drop_name(&mut self, inode: Inode, path: &[u8]) {
        let Some(names) = self.names.get_mut(&inode) else {
            return;
        };
        names.retain(|name| name != path);
        if names.is_empty() {
            self.names.remove(&inode);
            self.writers.forget(inode);
        }
    }

    fn expect(&mut self, path: &[u8], stamp: Option<Stamp>) {
        let new = stamp.as_ref().map(|stamp| stamp.inode);
        let earlier = self.expected.insert(path.into(), stamp);
        if self.unlogged.insert(path.into()) && earlier.is_some() {
            self.lines.push(Line::Changing(Bytes(path.into())));
        }
        let old = earlier.flatten().map(|stamp| stamp.inode);
        if old == new {
            return;
        }
        if let Some(old) = old {
            self.drop_name(old, path);
        }
        if let Some(new) = new {
            self.names.entry(new).or_default().push(path.into());
            if let Some(&doubt) = self
                .doubts
                .get(BStr::new(path))
                .or(self.doubted_files.get(&new))
            {
                self.spread_doubt(path, doubt);
            }
        }
    }

    fn expect_of_file(&mut self, inode: Inode, stamp: &Stamp) {
        // overlayfs gives a file a new birth time when it is first changed.
        if stamp.inode != inode {
            self.writers.rename(inode, stamp.inode);
        }
        for name in self.names_of(inode) {
            self.expect(&name, Some(stamp.clone()));
        }
    }

    /// Whether `found` is git's index, written anew with nothing else staged.
    fn is_refreshed_index(&self, path: &[u8], found: Option<&Pinned>) -> bool {
        let (Some(left), Some(found)) = (self.indexes.get(BStr::new(path)), found) else {
            return false;
        };
        let is_same = || content::is_same(path, state::read(left)?, state::read(found)?);
        found.kind().is_file() && left.inode() != found.inode() && is_same().unwrap_or(false)
    }

    fn hold_if_index(&mut self, path: &[u8], file: Option<&Pinned>) {
        if !git::is_index(path) {
            return;
        }
        match file
            .filter(|file| file.kind().is_file())
            .and_then(|file| file.again().ok())
        {
            Some(index) => self.indexes.insert(path.into(), index),
            None => self.indexes.remove(BStr::new(path)),
        };
    }

    /// The run is about to change `file`, by whatever name.
    fn check_file(&mut self, file: &Pinned) {
        let inode = file.inode();
        let Some(stamp) = self.stamp_of(inode) else {
            return;
        };
        let mut now = Stamp::of(file).without_change_time();
        if !stamp.fits(file) {
            self.doubt_file(inode, Doubt::Edited);
        }
        if self.writers.is_watching(inode) {
            self.read_reports();
            now = now.without_content();
        }
        if !now.is_folder() || self.stamp_of(inode) != Some(&now) {
            self.expect_of_file(inode, &now);
        }
    }

    /// The run is about to change `path`, or something in that folder.
    pub fn check(&mut self, path: &[u8], found: Option<&Pinned>) {
        if git::is_object(path) {
            return;
        }
        let expected = self.expected.get(BStr::new(path));
        let is_known = expected.is_some()
            && self.stamp_at(path).map(|stamp| stamp.inode) == found.map(Pinned::inode);
        let is_edited = expected.is_some_and(|stamp| !stamp::fits(stamp.as_ref(), found))
            && !self.is_refreshed_index(path, found);
        match found {
            Some(file) if is_known => self.check_file(file),
            Some(file) => {
                self.check_file(file);
                let known = self.stamp_of(file.inode()).cloned();
                self.expect(
                    path,
                    known.or_else(|| Some(Stamp::of(file).without_change_time())),
                );
            }
            None => self.expect(path, None),
        }
        self.hold_if_index(path, found);
        if is_edited {
            self.doubt(path, Doubt::Edited);
        }
    }

    fn watch_folders_of(&mut self, inode: Inode) {
        let root = format!("/proc/self/fd/{}", self.root.as_raw_fd());
        for name in self.names_of(inode) {
            self.writers
                .watch_folder_of(inode, &[root.as_bytes(), split(&name).0, b"/"].concat());
        }
    }

    /// From now on, who closes `file` says more than its times do.
    fn watch_writers(&mut self, file: &Pinned) {
        let inode = file.inode();
        let Some(stamp) = self.stamp_of(inode).map(Stamp::without_content) else {
            return;
        };
        self.read_reports();
        if !self.writers.is_watching(inode) && self.writers.watch(file).is_err() {
            self.doubt_file(inode, Doubt::Unwatched);
        }
        self.watch_folders_of(inode);
        self.expect_of_file(inode, &stamp);
    }

    /// The gate is about to open `file` for writing, or to empty it.
    pub fn before_write(&mut self, file: &Pinned) {
        if !file.kind().is_file() {
            return;
        }
        let Some(stamp) = self.stamp_of(file.inode()).cloned() else {
            return;
        };
        self.watch_writers(file);
        // Only now, so that there is no moment at which neither would show a write. Its copy may have taken long.
        if !stamp::current(file).is_ok_and(|now| stamp.fits(&now)) {
            self.doubt_file(file.inode(), Doubt::Edited);
        }
    }

    /// The gate has opened `file`, which is `now` by now.
    pub fn opened(&mut self, file: &Pinned, now: &Pinned, is_writable: bool) {
        if !file.kind().is_file() {
            return;
        }
        // The open may have waited for a lease, and a round may have come between.
        if !self.writers.is_watching(file.inode()) {
            self.watch_writers(file);
        }
        if is_writable {
            self.writers.count_open(file.inode());
        }
        if now.inode() != file.inode() {
            self.update(file, now, Aspect::Names);
        }
    }

    /// The gate has made an empty file for the run, and opened it.
    pub fn created(&mut self, path: &[u8], opened: impl AsFd, is_writable: bool) -> io::Result<()> {
        if !self.expected.contains_key(BStr::new(path)) {
            return Ok(());
        }
        let file = stamp::current(opened)?;
        self.expect(path, Some(Stamp::of(&file)));
        if is_writable {
            self.watch_writers(&file);
            self.writers.count_open(file.inode());
        }
        if rustix::fs::fstat(&file)?.st_size > 0 {
            self.doubt(path, Doubt::Edited);
        }
        Ok(())
    }

    /// The gate has changed one aspect of `file`, which is `now` by now.
    pub fn update(&mut self, file: &Pinned, now: &Pinned, aspect: Aspect) {
        if aspect != Aspect::Names {
            self.check_file(file);
        }
        if let Some(stamp) = self.stamp_of(file.inode()) {
            self.expect_of_file(file.inode(), &stamp.updated(now, aspect));
        }
    }

    /// The gate has put `file` at `path`: one that it made, or one that has or had another name.
    pub fn placed(&mut self, path: &[u8], file: &Pinned) {
        if !self.expected.contains_key(BStr::new(path)) {
            return;
        }
        let inode = file.inode();
        let known = self.stamp_of(inode).cloned();
        let is_new = known.is_none();
        self.expect(path, known.or_else(|| Some(Stamp::of(file))));
        self.hold_if_index(path, Some(file));
        if self.writers.is_watching(inode) {
            self.watch_folders_of(inode);
        } else if is_new && file.kind().is_file() {
            self.adopt_writer(file);
        }
    }

    /// The run may have opened `file` where that was not counted, as in a scratch folder.
    fn adopt_writer(&mut self, file: &Pinned) {
        let is_open = || {
            file.with_rights(0o400, || has_writer(file))
                .unwrap_or(false)
        };
        if !is_open() {
            if let Ok(now) = stamp::current(file) {
                self.expect_of_file(file.inode(), &Stamp::of(&now));
            }
            return;
        }
        self.watch_writers(file);
        self.writers.count_open(file.inode());
    }

    /// `file` is about to lose a name. Whoever still writes it after the run has closed it is someone else.
    pub fn check_for_writer(&mut self, file: &Pinned) {
        if self.writers.is_closed(file.inode()) && has_writer(file).unwrap_or(false) {
            self.doubt_file(file.inode(), Doubt::OpenedByOthers);
        }
    }

    pub fn removed(&mut self, path: &[u8]) {
        if self.expected.contains_key(BStr::new(path)) {
            self.expect(path, None);
            self.hold_if_index(path, None);
        }
    }

    fn arrivals(&self, from: &[u8], to: &[u8]) -> Vec<Arrival> {
        let arrival = |path: BString| {
            let source = BString::from([from, &path[to.len()..]].concat());
            let stamp = self.expected.get(&source).cloned();
            let is_there = stamp.as_ref().is_some_and(Option::is_some);
            let doubt = match self.doubts.get(&source) {
                Some(doubt) if is_there => Some((source, *doubt)),
                _ => None,
            };
            Arrival { path, stamp, doubt }
        };
        within(&self.expected, to)
            .into_iter()
            .map(arrival)
            .collect()
    }

    /// The gate has renamed `from`, with all that is beneath it, or has exchanged the two.
    pub fn renamed(&mut self, from: &[u8], to: &[u8], is_exchange: bool) -> io::Result<()> {
        let mut arrivals = self.arrivals(from, to);
        let mut vacated = Vec::new();
        if is_exchange {
            arrivals.extend(self.arrivals(to, from));
        } else {
            vacated = within(&self.expected, from);
        }
        // No file may be without a name meanwhile, or its writers would be forgotten.
        let moving: Vec<Inode> = arrivals
            .iter()
            .filter_map(|arrival| Some(arrival.stamp.as_ref()?.as_ref()?.inode))
            .collect();
        for inode in &moving {
            self.names
                .entry(*inode)
                .or_default()
                .push(BString::default());
        }
        let mut unknown = Vec::new();
        for Arrival { path, stamp, doubt } in arrivals {
            if stamp.is_none() || git::is_index(&path) {
                unknown.push(path.clone());
            }
            self.expect(&path, stamp.flatten());
            if let Some((source, doubt)) = doubt {
                self.spread_doubt(&path, doubt);
                self.suspicions.push(Suspicion::Carried(source, path));
            }
        }
        for path in vacated {
            self.removed(&path);
        }
        for inode in moving {
            self.drop_name(inode, b"");
            if self.writers.is_watching(inode) {
                self.watch_folders_of(inode);
            }
        }
        if !unknown.is_empty() {
            let mut tree = self.tree()?;
            for path in unknown {
                match tree.pin(&path)? {
                    Some(index) if self.stamp_at(&path).is_some() => {
                        self.hold_if_index(&path, Some(&index))
                    }
                    Some(file) => self.placed(&path, &file),
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// Stops minding a path that holds nothing.
    pub fn forget(&mut self, path: &[u8]) {
        self.expected.remove(BStr::new(path));
        self.unlogged.remove(BStr::new(path));
    }

    /// Takes the size and times of files that nobody has open for writing, in place of watching their writers.
    fn settle(&mut self, files: &[Closed]) {
        // Whoever wrote before the lease had closed the file by then, and so is reported by now.
        self.read_reports();
        for Closed { stamp, fits } in files {
            if !fits {
                self.doubt_file(stamp.inode, Doubt::Edited);
            }
            self.writers.forget(stamp.inode);
            self.expect_of_file(stamp.inode, stamp);
        }
    }

    fn closing(&self, file: &Pinned) -> Closed {
        let fits = self
            .stamp_of(file.inode())
            .is_some_and(|stamp| stamp.fits(file));
        Closed {
            stamp: Stamp::of(file),
            fits,
        }
    }

    /// Logs up to `most` paths that the run has finished with. Returns whether there are more.
    fn log_finished(&mut self, most: usize) -> bool {
        let Self {
            unlogged,
            expected,
            writers,
            lines,
            ..
        } = self;
        let is_open = |path: &BString| {
            expected
                .get(path)
                .and_then(Option::as_ref)
                .is_some_and(|stamp| writers.is_watching(stamp.inode))
        };
        let finished: Vec<_> = unlogged
            .extract_if(|path| !is_open(path))
            .take(most)
            .collect();
        let is_full = finished.len() == most;
        for path in finished {
            let stamp = expected.get(&path).cloned().flatten();
            lines.push(Line::Left(Bytes(path), stamp));
        }
        is_full
    }

    /// Looks at up to `most` files that the run has closed.
    pub fn round(&mut self, most: usize) -> Backlog {
        self.read_reports();
        let mut closed = Vec::new();
        for inode in self.writers.closed() {
            let Some(file) = self.find(inode) else {
                continue;
            };
            // Where no lease is to be had, the count of closes has to do.
            if !stamp::is_racy(&file) && !has_writer(&file).unwrap_or(false) {
                closed.push(self.closing(&file));
            }
            if closed.len() == most {
                break;
            }
        }
        self.settle(&closed);
        self.writers.forget_spare_folders();
        if self.log_finished(most) || closed.len() == most {
            Backlog::Due
        } else if self.writers.is_empty() {
            Backlog::None
        } else {
            Backlog::Waiting
        }
    }

    /// The run has ended, so whoever still has one of its files open is someone else.
    pub fn finish(&mut self, tree: &mut Tree) {
        let deadline = Instant::now() + LAST_CLOSES;
        let mut closed = Vec::new();
        for inode in Vec::from_iter(self.writers.all()) {
            let found = self
                .names_of(inode)
                .first()
                .and_then(|name| tree.pin(name).ok()?);
            let Some(mut file) = found.filter(|file| file.inode() == inode) else {
                continue;
            };
            while file
                .with_rights(0o400, || has_writer(&file))
                .unwrap_or(false)
            {
                if Instant::now() > deadline {
                    self.doubt_file(inode, Doubt::OpenedByOthers);
                    break;
                }
                std::thread::sleep(Duration::from_millis(5));
                file = stamp::current(&file).unwrap_or(file);
            }
            closed.push(self.closing(&file));
        }
        self.settle(&closed);
        self.check_indexes(tree);
        self.log_finished(usize::MAX);
    }

    fn check_indexes(&mut self, tree: &mut Tree) {
        for path in Vec::from_iter(self.indexes.keys().cloned()) {
            if let Ok(found) = tree.pin(&path) {
                self.check(&path, found.as_ref());
            }
        }
    }

    /// The files that the run may write with no further call to the gate.
    pub fn open_files(&mut self) -> Vec<Inode> {
        self.read_reports();
        let mut open: HashSet<Inode> = self.writers.open().collect();
        for (inode, doubt) in &self.doubted_files {
            // The count of its writers cannot be trusted.
            if *doubt != Doubt::Edited
                && self
                    .find(*inode)
                    .is_some_and(|file| has_writer(&file).unwrap_or(false))
            {
                open.insert(*inode);
            }
        }
        Vec::from_iter(open)
    }

    /// Going back to a checkpoint has left this at `path`.
    pub fn accept(&mut self, path: &[u8], found: Option<&Pinned>) {
        if !self.expected.contains_key(BStr::new(path)) {
            return;
        }
        self.expect(path, found.map(Stamp::of));
        if let Some(file) = found {
            self.accept_file(file);
        }
        self.hold_if_index(path, found);
    }

    /// The same for a file, under all its names.
    pub fn accept_file(&mut self, file: &Pinned) {
        let mut stamp = Stamp::of(file);
        if self.writers.is_watching(file.inode()) {
            stamp = stamp.without_content();
        }
        self.expect_of_file(file.inode(), &stamp);
    }

    /// What the run has left until now, and the doubts about that.
    pub fn snapshot(
        &mut self,
        tree: &mut Tree,
    ) -> (BTreeMap<BString, Option<Stamp>>, BTreeMap<BString, Doubt>) {
        self.round(usize::MAX);
        self.check_indexes(tree);
        (self.expected.clone(), self.doubts.clone())
    }

    pub fn hand_over(self, record: &mut Record) {
        record.left = self.expected;
        record.doubts = self.doubts;
    }
}
