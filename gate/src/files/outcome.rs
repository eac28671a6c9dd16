//! How one attempt at a file call ends.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use warden_host::Pinned;
use warden_policy::Verdict;
use warden_policy::operations::{FileObjection, FileOp};

use crate::support::errno;

pub enum Done {
    /// The kernel may make the call, within the floor.
    Continue,
    Succeeded,
    Opened(OwnedFd, OFlags),
    /// A memory file, and the masked file that it stands in for.
    StandIn(OwnedFd, Box<Pinned>, OFlags),
    /// A FIFO's reading end, to be handed over once it has a writer.
    AwaitsWriter(OwnedFd, OFlags),
    /// To be opened with no lock held: once a FIFO's other end is, or a lease has been given up.
    Pending(Box<Pinned>, OFlags),
}

pub enum Halt {
    Failed(io::Error),
    /// It has to be tried on a thread that may wait.
    Slow,
    Objects(Box<FileObjection>),
}

impl<E: Into<io::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub fn fail<T>(number: i32) -> Result<T, Halt> {
    Err(errno(number).into())
}

/// Refuses what no grant can allow, and has that explained.
pub fn deny<T>(path: &[u8], verdict: Verdict) -> Result<T, Halt> {
    Err(Halt::Objects(
        FileObjection::new(path, FileOp::Write, verdict).into(),
    ))
}

/// What the kernel would refuse anyway gets the kernel's answer, and no card.
pub fn unless_impossible<T>(
    judged: Result<T, Halt>,
    possible: impl FnOnce() -> io::Result<()>,
) -> Result<T, Halt> {
    if judged.is_err() {
        possible()?;
    }
    judged
}
