//! One run's folder in the store. `docs/files.md` has the format.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use bstr::BString;
use jiff::Timestamp;
use warden_host::{Inode, Pinned, bytes_of};
use warden_policy::paths;
use warden_protocol::text;

use crate::database;
use crate::doubt::Doubt;
use crate::header::Header;
use crate::log::{self, Line};
use crate::renamed::Renamed;
use crate::stamp::{self, Stamp, Time};
use crate::state::{self, Bytes, Kind, State};
use crate::tree::Tree;

pub struct Record {
    pub header: Header,
    pub unsaved: BTreeSet<BString>,
    pub(crate) folder: PathBuf,
    pub(crate) before: BTreeMap<BString, Option<State>>,
    /// The files whose content was changed without being saved.
    pub(crate) forgone: HashSet<Inode>,
    pub(crate) doubts: BTreeMap<BString, Doubt>,
    /// What the run left at each path that it had finished with.
    pub(crate) left: BTreeMap<BString, Option<Stamp>>,
    /// Of an undo: the first time of each file that it gave a new one.
    pub(crate) retimed: BTreeMap<BString, Time>,
    /// Of an interval: see [`Line::DoubtedEarlier`] and [`Line::Carried`].
    pub(crate) earlier_doubts: BTreeMap<BString, Doubt>,
    pub(crate) carried: Vec<(BString, BString)>,
    pub(crate) span: Span,
    /// When its log began to be read, by the clock for files.
    pub(crate) read_at: Time,
    /// The run's root folder, if it may not be this process's own.
    pub(crate) root: Option<OwnedFd>,
    renamed: OnceLock<Renamed>,
}

/// The time that a record covers.
pub(crate) enum Span {
    /// All that its own folder holds.
    Folder,
    /// From a checkpoint until now. It exists only in memory.
    Since {
        time: Timestamp,
        /// The folder that has each file's content, by the name of that.
        contents: HashMap<String, PathBuf>,
    },
}

impl Record {
    pub(crate) fn new(header: Header, folder: PathBuf) -> Self {
        Self {
            header,
            unsaved: BTreeSet::new(),
            folder,
            before: BTreeMap::new(),
            forgone: HashSet::new(),
            doubts: BTreeMap::new(),
            left: BTreeMap::new(),
            retimed: BTreeMap::new(),
            earlier_doubts: BTreeMap::new(),
            carried: Vec::new(),
            span: Span::Folder,
            read_at: stamp::now(),
            root: None,
            renamed: OnceLock::new(),
        }
    }

    pub(crate) fn read(folder: PathBuf) -> Result<Self> {
        let failed = || format!("cannot read the undo data in {}", text::path(&folder));
        let mut record = Self::new(Header::read(&folder).with_context(failed)?, folder.clone());
        for line in log::read(&folder).with_context(failed)? {
            record.take_in(line);
        }
        Ok(record)
    }

    pub(crate) fn take_in(&mut self, line: Line) {
        match line {
            // A path that has a state was never forgotten afterwards, whatever the order in which the lines are read.
            Line::Before(Bytes(path), state) => {
                let first = self.before.entry(path).or_default();
                if first.is_none() {
                    *first = state;
                }
            }
            Line::Forgotten(Bytes(path)) => {
                self.left.remove(&path);
                if self.before(&path).is_none() {
                    self.before.remove(&path);
                }
            }
            Line::Unsaved(Bytes(path)) => _ = self.unsaved.insert(path),
            Line::Forgone(inode) => _ = self.forgone.insert(inode),
            Line::Edited(Bytes(path)) => _ = self.doubts.entry(path).or_insert(Doubt::Edited),
            Line::Doubted(Bytes(path), doubt) => _ = self.doubts.entry(path).or_insert(doubt),
            Line::DoubtedEarlier(Bytes(path), doubt) => _ = self.earlier_doubts.insert(path, doubt),
            Line::Carried(Bytes(from), Bytes(to)) => self.carried.push((from, to)),
            Line::Adopted(Bytes(path)) => _ = self.doubts.remove(&path),
            Line::Retimed(Bytes(path), time) => _ = self.retimed.insert(path, time),
            Line::Left(Bytes(path), stamp) => _ = self.left.insert(path, stamp),
            Line::Changing(Bytes(path)) => _ = self.left.remove(&path),
        }
    }

    pub fn before(&self, path: &BString) -> Option<&State> {
        self.before.get(path)?.as_ref()
    }

    /// Whether anything at or beneath `place` was changed, saved or not.
    pub fn mentions(&self, place: &[u8]) -> bool {
        let is_unsaved =
            |folder: &BString| paths::is_within(place, folder) || paths::is_within(folder, place);
        self.before.keys().any(|path| paths::is_within(path, place))
            || self.unsaved.iter().any(is_unsaved)
    }

    /// Whether the run came to this path and to another part of the same database.
    pub(crate) fn is_database_part(&self, path: &[u8]) -> bool {
        database::parts(path)
            .filter(|part| self.before.contains_key(part))
            .count()
            > 1
    }

    pub(crate) fn content_file(&self, inode: Inode) -> PathBuf {
        let name = inode.to_string();
        match &self.span {
            Span::Folder => self.folder.join(name),
            Span::Since { contents, .. } => contents.get(&name).unwrap_or(&self.folder).join(name),
        }
    }

    pub(crate) fn tree(&self) -> io::Result<Tree> {
        match &self.root {
            Some(root) => Tree::under(root.try_clone()?),
            None => Tree::new(),
        }
    }

    /// When the time that it covers began, in nanoseconds.
    pub(crate) fn start(&self) -> i64 {
        match self.span {
            Span::Folder => self.header.began.as_nanosecond() as i64,
            Span::Since { time, .. } => time.as_nanosecond() as i64,
        }
    }

    /// A path as people see it: from the workspace, if it lies there.
    pub fn shown(&self, path: &[u8]) -> String {
        match self
            .header
            .workspace()
            .and_then(|top| paths::relative(path, top))
        {
            Some(b"") => ".".into(),
            Some(way) => text::visible(way),
            None => text::visible(path),
        }
    }

    /// The places that were changed without being saved. `only` are the paths to keep to, if any.
    pub fn unsaved_places(&self, only: &[BString]) -> Vec<String> {
        let is_meant = |place: &&BString| {
            only.is_empty()
                || only
                    .iter()
                    .any(|path| paths::is_within(place, path) || paths::is_within(path, place))
        };
        self.unsaved
            .iter()
            .filter(is_meant)
            .map(|place| self.shown(place))
            .collect()
    }

    /// Whether this was a file whose content is not in the record, or is there only in part.
    pub(crate) fn lacks_content(&self, state: &State) -> bool {
        let Kind::File(size) = state.kind else {
            return false;
        };
        !self
            .content_file(state.inode)
            .metadata()
            .is_ok_and(|saved| saved.len() >= size)
    }

    /// There is none if the content never changed, or if it could not be saved.
    pub(crate) fn saved_content(&self, state: &State) -> io::Result<Option<File>> {
        Pinned::at(rustix::fs::CWD, &bytes_of(self.content_file(state.inode)))?
            .as_ref()
            .map(state::read)
            .transpose()
    }

    /// A file's first content: from the record or, if it was only renamed, from where it went.
    pub fn content(&self, state: &State) -> io::Result<Option<File>> {
        if let Some(saved) = self.saved_content(state)? {
            return Ok(Some(saved));
        }
        let renamed = self.renamed.get_or_init(|| {
            let outcomes = self.outcomes(true).unwrap_or_default();
            Renamed::new(self.missing_content(&outcomes), &outcomes)
        });
        let found = renamed.find_intact(state.inode, &mut self.tree()?)?;
        found.map(|(_, file)| state::read(&file)).transpose()
    }
}
