//! What a gate leaves for the one that replaces it if it is killed.
//!
//! The notes are a memory file that the daemon keeps: the ledger of held calls, then a line for each
//! thing learned since the launch. A note is written before it takes effect, so a torn one can be skipped.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use warden_sys::ledger::{self, Ledger};

/// Something that one part of the gate leaves for the same part of its successor.
pub(crate) trait Note: Serialize + DeserializeOwned {
    /// One word, which no other kind of note has.
    const TOPIC: &str;
}

pub struct Notes(File);

impl Notes {
    pub fn open(file: OwnedFd) -> io::Result<Self> {
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Self(file.into()))
    }

    pub(crate) fn ledger(&self) -> io::Result<Ledger> {
        Ledger::map(self.0.as_fd())
    }

    pub(crate) fn add<N: Note>(&self, note: &N) -> io::Result<()> {
        let line = format!("\n{} {}", N::TOPIC, serde_json::to_string(note)?);
        (&self.0).write_all(line.as_bytes())
    }

    /// The notes of one kind, oldest first.
    pub(crate) fn read<N: Note>(&self) -> io::Result<Vec<N>> {
        let mut text = vec![0; (self.0.metadata()?.len() as usize).saturating_sub(ledger::SIZE)];
        self.0.read_exact_at(&mut text, ledger::SIZE as u64)?;
        let parse = |line: &[u8]| {
            let json = line.strip_prefix(N::TOPIC.as_bytes())?.strip_prefix(b" ")?;
            serde_json::from_slice(json).ok()
        };
        Ok(text
            .split(|byte| *byte == b'\n')
            .filter_map(parse)
            .collect())
    }
}
