//! The list of the records that the store has dropped, from which their loss is announced and explained.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::state::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Size,
    Age,
}

impl Cause {
    /// The setting that the store was keeping to.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Size => "[undo] max_size",
            Self::Age => "[undo] max_age",
        }
    }
}

/// One line of the list. A line that is only an id says no more than that.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Dropped {
    pub id: String,
    workspace: Option<Bytes>,
    pub cause: Option<Cause>,
    /// The run that had it dropped.
    pub by: Option<String>,
}

impl Dropped {
    pub(crate) fn new(id: &str, workspace: Option<BString>, cause: Cause, by: &str) -> Self {
        Self {
            id: id.into(),
            workspace: workspace.map(Bytes),
            cause: Some(cause),
            by: Some(by.into()),
        }
    }

    fn parse(line: &[u8]) -> Option<Self> {
        if !line.is_empty() && line.iter().all(u8::is_ascii_hexdigit) {
            return Some(Self {
                id: line.to_str_lossy().into(),
                ..Self::default()
            });
        }
        serde_json::from_slice(line).ok()
    }

    pub fn workspace(&self) -> Option<&BString> {
        self.workspace.as_ref().map(|Bytes(path)| path)
    }
}

pub struct DropList {
    file: PathBuf,
    /// How much of the file has been read.
    position: u64,
}

impl DropList {
    pub(crate) fn new(file: PathBuf) -> Self {
        Self { file, position: 0 }
    }

    pub(crate) fn add(&self, dropped: &Dropped) -> io::Result<()> {
        // The first newline ends a line that a full disk has torn.
        let line = [b"\n", serde_json::to_vec(dropped)?.as_slice(), b"\n"].concat();
        File::options()
            .append(true)
            .create(true)
            .open(&self.file)?
            .write_all(&line)
    }

    /// Leaves out what has been dropped until now.
    pub fn skip_earlier(self) -> Self {
        Self {
            position: self.file.metadata().map_or(0, |file| file.len()),
            ..self
        }
    }

    /// The entries that have not been read yet, oldest first.
    pub fn read(&mut self) -> Vec<Dropped> {
        let mut unread = Vec::new();
        let result = File::open(&self.file).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.position))?;
            file.read_to_end(&mut unread)
        });
        let (Ok(_), Some(end)) = (result, unread.rfind_byte(b'\n')) else {
            return Vec::new();
        };
        self.position += end as u64;
        unread[..end].lines().filter_map(Dropped::parse).collect()
    }
}
