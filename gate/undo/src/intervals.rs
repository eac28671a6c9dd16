//! A run's checkpoints. Each begins an interval, whose record has what each path was when it was first changed there.
//!
//! So a checkpoint copies nothing but the files that are open for writing. A path's state at a checkpoint is in the first
//! interval from there on that has the path, and a path that none has is as it was.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BStr, BString};
use jiff::Timestamp;
use rustix::fs::CWD;
use warden_host::{Inode, Pinned, bytes_of};
use warden_protocol::{Checkpoint, CheckpointCause, CheckpointId};

use crate::folder::{self, CHECKPOINTS};
use crate::header::Header;
use crate::log::{Line, Log};
use crate::originals::Originals;
use crate::record::Record;
use crate::state::Bytes;
use crate::thinning;

/// Under pressure for room, the causes give up their checkpoints in this order.
const EXPENDABLE: [CheckpointCause; 4] = [
    CheckpointCause::Run,
    CheckpointCause::Discard,
    CheckpointCause::Prompt,
    CheckpointCause::Owner,
];

pub(crate) fn folder_of(run: &Path, id: CheckpointId) -> PathBuf {
    run.join(CHECKPOINTS).join(id.to_string())
}

/// The checkpoints in a run's folder, oldest first, without that of its start.
pub(crate) fn list(run: &Path) -> Vec<Checkpoint> {
    let entries = fs::read_dir(run.join(CHECKPOINTS))
        .into_iter()
        .flatten()
        .flatten();
    let mut found: Vec<_> = entries
        .filter_map(|entry| Header::read(&entry.path()).ok()?.checkpoint)
        .collect();
    found.sort_by_key(|checkpoint| checkpoint.id);
    found
}

/// The lines that `earlier` needs in order to cover the interval `later` too.
pub(crate) fn continuation(earlier: &Record, later: &Record) -> Vec<Line> {
    let name = |path: &BString| Bytes(path.clone());
    let mut lines = Vec::new();
    for (path, doubt) in &later.earlier_doubts {
        if earlier.before.contains_key(path) {
            lines.push(Line::Doubted(name(path), *doubt));
        } else {
            lines.push(Line::DoubtedEarlier(name(path), *doubt));
        }
    }
    for (path, state) in &later.before {
        if !earlier.before.contains_key(path) {
            lines.push(Line::Before(name(path), state.clone()));
        }
    }
    lines.extend(
        later
            .doubts
            .iter()
            .map(|(path, doubt)| Line::Doubted(name(path), *doubt)),
    );
    lines.extend(
        later
            .carried
            .iter()
            .map(|(from, to)| Line::Carried(name(from), name(to))),
    );
    lines.extend(later.unsaved.iter().map(|path| Line::Unsaved(name(path))));
    let is_lost = |inode: &&Inode| !earlier.content_file(**inode).exists();
    lines.extend(
        later
            .forgone
            .iter()
            .filter(is_lost)
            .map(|inode| Line::Forgone(*inode)),
    );
    lines
}

/// Has `earlier` cover `later` too. If this is cut short, both still hold.
fn merge(earlier: &Record, later: &Record) -> io::Result<()> {
    for state in later.before.values().flatten() {
        let inode = state.inode;
        // A file from before may be recorded in any earlier interval, under a name that it has lost since.
        let is_younger = inode.birth().is_some_and(|birth| birth > earlier.start());
        let source = later.content_file(inode);
        let target = earlier.content_file(inode);
        if !is_younger && !earlier.forgone.contains(&inode) && source.exists() && !target.exists() {
            fs::hard_link(source, target)?;
        }
    }
    let mut log = Log::open(&earlier.folder, &earlier.header)?;
    log.append(&continuation(earlier, later))?;
    log.sync()
}

struct Past {
    checkpoint: Checkpoint,
    size: u64,
}

pub(crate) struct Intervals {
    /// The run's.
    folder: PathBuf,
    /// Oldest first.
    past: Vec<Past>,
    /// That of the newest checkpoint, which is never dropped.
    pub current: Option<Originals>,
    /// Paths that were there at a checkpoint and have been removed. Whatever someone else puts there must be noticed.
    removed: HashSet<BString>,
}

impl Intervals {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            past: Vec::new(),
            current: None,
            removed: HashSet::new(),
        }
    }

    pub fn resume(folder: &Path) -> Result<Self> {
        let mut intervals = Self::new(folder);
        let mut checkpoints = list(folder);
        if let Some(newest) = checkpoints.pop() {
            intervals.current = Some(Originals::resume(Record::read(folder_of(
                folder, newest.id,
            ))?)?);
        }
        for checkpoint in checkpoints {
            let size = folder::size(&folder_of(folder, checkpoint.id));
            intervals.past.push(Past { checkpoint, size });
        }
        Ok(intervals)
    }

    pub fn newest(&self) -> Option<&Checkpoint> {
        self.current.as_ref()?.record.header.checkpoint.as_ref()
    }

    pub fn past_size(&self) -> u64 {
        self.past.iter().map(|past| past.size).sum()
    }

    /// How many intervals have this deleted file itself as its saved content.
    pub fn links_to(&self, inode: Inode) -> u32 {
        let all = self
            .past
            .iter()
            .map(|past| &past.checkpoint)
            .chain(self.newest());
        let is_linked = |checkpoint: &&Checkpoint| {
            let saved = folder_of(&self.folder, checkpoint.id).join(inode.to_string());
            matches!(Pinned::at(CWD, &bytes_of(saved)), Ok(Some(file)) if file.inode() == inode)
        };
        all.filter(is_linked).count() as u32
    }

    /// An empty record for the next interval. It counts only once its log has been opened.
    pub fn prepare(
        &self,
        run: &Header,
        cause: CheckpointCause,
        label: String,
    ) -> (Checkpoint, Originals) {
        let checkpoint = Checkpoint {
            id: self.newest().map_or(1, |newest| newest.id + 1),
            time: Timestamp::now(),
            label,
            cause,
        };
        let mut header = Header::new(&run.id, run.workspace(), checkpoint.time, None);
        header.checkpoint = Some(checkpoint.clone());
        let folder = folder_of(&self.folder, checkpoint.id);
        // A killed writer may have left a part of it.
        let _ = folder::remove(&folder);
        (checkpoint, Originals::new(Record::new(header, folder)))
    }

    pub fn begin(&mut self, interval: Originals) {
        let Some(ended) = self.current.replace(interval) else {
            return;
        };
        let size = ended.size();
        if let Some(checkpoint) = ended.record.header.checkpoint {
            self.past.push(Past { checkpoint, size });
        }
    }

    /// The run has removed `path`. Returns whether no checkpoint has anything there.
    pub fn forget_if_new(&mut self, path: &[u8]) -> bool {
        let Some(interval) = &mut self.current else {
            return true;
        };
        if interval.is_new(path) {
            let _ = interval.add(Line::Forgotten(Bytes(path.into())));
        } else if interval.has_noted(path) {
            self.removed.insert(path.into());
        }
        !self.removed.contains(BStr::new(path))
    }

    fn drop_checkpoint(&mut self, id: CheckpointId) -> Result<()> {
        let Some(at) = self.past.iter().position(|past| past.checkpoint.id == id) else {
            return Ok(());
        };
        let folder = folder_of(&self.folder, id);
        if let Some(earlier) = self.past[..at].last_mut() {
            let record = Record::read(folder_of(&self.folder, earlier.checkpoint.id))?;
            merge(&record, &Record::read(folder.clone())?)?;
            earlier.size = folder::size(&record.folder);
        }
        folder::remove(&folder)?;
        self.past.remove(at);
        Ok(())
    }

    fn past_of(&self, cause: CheckpointCause) -> Vec<&Checkpoint> {
        let all = self.past.iter().map(|past| &past.checkpoint);
        all.filter(|checkpoint| checkpoint.cause == cause).collect()
    }

    /// Returns whether one was dropped.
    fn drop_one_of(&mut self, cause: CheckpointCause) -> bool {
        let chosen = thinning::least_missed(&self.past_of(cause), Timestamp::now());
        chosen
            .map(|checkpoint| checkpoint.id)
            .is_some_and(|id| self.drop_checkpoint(id).is_ok())
    }

    /// Keeps each cause to its quota.
    pub fn thin(&mut self) {
        for cause in EXPENDABLE {
            let newest = usize::from(self.newest().is_some_and(|newest| newest.cause == cause));
            while self.past_of(cause).len() + newest > thinning::quota(cause)
                && self.drop_one_of(cause)
            {}
        }
    }

    /// Drops checkpoints until the past intervals take at most `room`.
    pub fn shrink_to(&mut self, room: u64) {
        for cause in EXPENDABLE {
            while self.past_size() > room && self.drop_one_of(cause) {}
        }
    }
}
