//! What a gate leaves for the one that replaces it if it is killed.
//!
//! The notes are a memory file that the daemon keeps: the ledger of held calls, then a line for each
//! thing learned since the launch. A note is written before it takes effect, so a torn one can be skipped.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use warden_policy::Verdict;
use warden_protocol::{Context, Source};
use warden_sys::Pid;
use warden_sys::ledger::{self, Ledger};

use crate::files::Pass;
use crate::ipc;
use crate::net::HostPass;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Note {
    Began((i64, u32)),
    /// The user's and the workspace's layers, as last reloaded.
    Layers(Vec<Source>, Box<Context>),
    /// A process, by id and start time, and what it was approved for.
    Tree(Pid, u64, Verdict),
    /// The key of a question that was answered for the whole run.
    Answered(String),
    ChangedRoot,
    /// A yes to a file or a folder.
    Pass(Pass),
    /// An answer about a host.
    Host(HostPass),
    /// The next name that the resolver gave an address.
    Name(String),
    Ipc(ipc::Made),
    /// The inode number of a file in `/dev/shm` that the run may use.
    SharedMemory(u64),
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

    pub(crate) fn add(&self, note: &Note) -> io::Result<()> {
        (&self.0).write_all(&[b"\n".to_vec(), serde_json::to_vec(note)?].concat())
    }

    pub(crate) fn read(&self) -> io::Result<Vec<Note>> {
        let mut lines = vec![0; (self.0.metadata()?.len() as usize).saturating_sub(ledger::SIZE)];
        self.0.read_exact_at(&mut lines, ledger::SIZE as u64)?;
        Ok(lines
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect())
    }
}
