//! One run's folder in the store. `docs/files.md` has the format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::BString;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warden_host::{Inode, Pinned, bytes_of};
use warden_policy::paths;
use warden_protocol::text;

use crate::state::{self, Bytes, Kind, State};

const VERSION: u32 = 1;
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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    /// What a path was, or `None` if nothing had it.
    Before(Bytes, Option<State>),
    /// A place that was changed without being saved.
    Unsaved(Bytes),
    /// A path that someone else changed after the run had, and before the run ended.
    Edited(Bytes),
}

pub struct Record {
    pub header: Header,
    pub unsaved: BTreeSet<BString>,
    pub(crate) edited: BTreeSet<BString>,
    pub(crate) folder: PathBuf,
    pub(crate) before: BTreeMap<BString, Option<State>>,
}

/// A line is written before what it describes is done, so a torn one can be skipped.
pub(crate) fn lines<T: DeserializeOwned>(file: &Path) -> io::Result<Vec<T>> {
    let lines = BufReader::new(File::open(file)?).split(b'\n');
    lines.filter_map(|line| line.map(|line| serde_json::from_slice(&line).ok()).transpose()).collect()
}

impl Header {
    pub fn new(id: &str, workspace: Option<&BString>, began: Timestamp, undoes: Option<Undoes>) -> Self {
        Self { version: VERSION, id: id.into(), workspace: workspace.cloned().map(Bytes), began, undoes }
    }

    pub fn workspace(&self) -> Option<&BString> {
        self.workspace.as_ref().map(|Bytes(path)| path)
    }

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let first =
            BufReader::new(File::open(folder.join(LOG))?).split(b'\n').next().unwrap_or(Ok(Vec::new()))?;
        let header: serde_json::Value = serde_json::from_slice(&first)?;
        ensure!(header["version"] == VERSION, "its format needs a newer warden");
        Ok(serde_json::from_value(header)?)
    }
}

impl Record {
    pub(crate) fn read(folder: PathBuf) -> Result<Self> {
        let failed = || format!("cannot read the undo data in {}", text::path(&folder));
        let (mut before, mut unsaved, mut edited) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let header = Header::read(&folder).with_context(failed)?;
        for line in lines(&folder.join(LOG)).with_context(failed)? {
            match line {
                Line::Before(Bytes(path), state) => _ = before.entry(path).or_insert(state),
                Line::Unsaved(Bytes(path)) => _ = unsaved.insert(path),
                Line::Edited(Bytes(path)) => _ = edited.insert(path),
            }
        }
        Ok(Self { header, unsaved, edited, folder, before })
    }

    /// Whether anything at or beneath `place` was changed, saved or not.
    pub fn mentions(&self, place: &[u8]) -> bool {
        let is_unsaved =
            |folder: &BString| paths::is_within(place, folder) || paths::is_within(folder, place);
        self.before.keys().any(|path| paths::is_within(path, place)) || self.unsaved.iter().any(is_unsaved)
    }

    pub(crate) fn content_file(&self, inode: Inode) -> PathBuf {
        self.folder.join(inode.to_string())
    }

    /// Whether this was a file whose content was not saved, or was cut short by a loss of power.
    pub(crate) fn lacks_content(&self, state: &State) -> io::Result<bool> {
        let Kind::File(size) = state.kind else { return Ok(false) };
        self.content(state)?.map_or(Ok(true), |saved| Ok(saved.metadata()?.len() < size))
    }

    /// A file's saved content. There is none if it never changed, or if it could not be saved.
    pub fn content(&self, state: &State) -> io::Result<Option<File>> {
        Pinned::at(rustix::fs::CWD, &bytes_of(self.content_file(state.inode)))?
            .as_ref()
            .map(state::read)
            .transpose()
    }
}
