//! The first line of a record: whose it is, and its format.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};
use bstr::BString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::Checkpoint;

use crate::folder::LOG;
use crate::state::Bytes;

/// Version 1 has all its lines in the one log, and a copy of each file that was renamed.
const VERSION: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    version: u32,
    pub id: String,
    workspace: Option<Bytes>,
    pub began: Timestamp,
    pub undoes: Option<Undoes>,
    /// Present in the record of a `warden apply`: the isolated run whose work that took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applies: Option<String>,
    /// Present in the record of an interval: the checkpoint at which that begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoes {
    pub run: String,
    /// False if it kept to some paths.
    pub is_whole: bool,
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
            applies: None,
            checkpoint: None,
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
