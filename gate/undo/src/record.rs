//! One run's folder in the store. `docs/files.md` has the format.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use bstr::BString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_host::{Inode, Pinned, bytes_of};
use warden_policy::paths;
use warden_protocol::text;

use crate::log::{self, Line};
use crate::renamed::Renamed;
use crate::stamp::{Stamp, Time};
use crate::state::{self, Bytes, Kind, State};
use crate::tree::Tree;

/// Version 1 has all its lines in the one log, and a copy of each file that was renamed.
const VERSION: u32 = 2;
/// Its writer holds a lock on it.
pub(crate) const LOG: &str = "before.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    version: u32,
    pub id: String,
    workspace: Option<Bytes>,
    pub began: Timestamp,
    pub undoes: Option<Undoes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoes {
    pub run: String,
    /// False if it kept to some paths.
    pub is_whole: bool,
}

/// Why what is at a path may not be the run's doing alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// It differed from what the run had left.
    Edited,
    /// Another program had it open for writing, and what that wrote cannot be told from what the run did.
    OpenedByOthers,
    /// For a time no gate watched it.
    Unwatched,
}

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
    renamed: OnceLock<Renamed>,
}

impl Header {
    pub fn new(
        id: &str,
        workspace: Option<&BString>,
        began: Timestamp,
        undoes: Option<Undoes>,
    ) -> Self {
        Self {
            version: VERSION,
            id: id.into(),
            workspace: workspace.cloned().map(Bytes),
            began,
            undoes,
        }
    }

    pub fn workspace(&self) -> Option<&BString> {
        self.workspace.as_ref().map(|Bytes(path)| path)
    }

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let first = BufReader::new(File::open(folder.join(LOG))?)
            .split(b'\n')
            .next()
            .unwrap_or(Ok(Vec::new()))?;
        let header: serde_json::Value = serde_json::from_slice(&first)?;
        ensure!(
            (1..=VERSION).any(|known| header["version"] == known),
            "its format needs a newer warden"
        );
        Ok(serde_json::from_value(header)?)
    }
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

    fn take_in(&mut self, line: Line) {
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

    pub(crate) fn content_file(&self, inode: Inode) -> PathBuf {
        self.folder.join(inode.to_string())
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
        let renamed = self
            .renamed
            .get_or_init(|| Renamed::new(self, &self.outcomes(true).unwrap_or_default()));
        let found = renamed.find_intact(state.inode, &mut Tree::new()?)?;
        found.map(|(_, file)| state::read(&file)).transpose()
    }
}
