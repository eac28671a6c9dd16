//! The one view through which the gate looks at the run's files. A service's gate may have other mounts than its run, and an
//! isolated run's always has.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::BString;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use warden_host::{Machine, Pinned, list};
use warden_sys::creds;
use warden_undo::Tree;

use crate::notes::{Note, Notes};
use crate::run::Run;
use crate::support::errno;

/// The flags for holding a file without opening it.
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Some process of the run has changed its root folder.
#[derive(Serialize, Deserialize)]
struct ChangedRoot;

impl Note for ChangedRoot {
    const TOPIC: &str = "chroot";
}

pub struct View {
    /// The run's root folder.
    pub root: Pinned,
    machine: Machine,
    /// The gate's own `/proc/self/fd`.
    descriptors: OwnedFd,
    has_changed_root: AtomicBool,
    notes: &'static Notes,
}

impl View {
    pub fn new(run: &Run, notes: &'static Notes) -> io::Result<Self> {
        let open = |path: &str| rustix::fs::open(path, HANDLE, Mode::empty());
        let mut machine = Machine::since(run.began).reading_sql(warden_sql::read);
        let is_isolated = run.setup.isolated.is_some();
        if is_isolated {
            machine = machine.isolated_with(run.keeper);
        }
        let root = if is_isolated || run.mode == warden_protocol::Mode::System {
            let root = creds::with_ptrace(|| open(&format!("/proc/{}/root", run.keeper)))?;
            machine = machine.under(root.try_clone()?);
            root
        } else {
            open("/")?
        };
        Ok(Self {
            root: Pinned::of(root)?,
            machine,
            descriptors: open("/proc/self/fd")?,
            has_changed_root: (!notes.read::<ChangedRoot>()?.is_empty()).into(),
            notes,
        })
    }

    /// The view as the policy takes it.
    pub fn facts(&self) -> &Machine {
        &self.machine
    }

    /// What is at an absolute path. A link there is not followed.
    pub fn pin(&self, path: &[u8]) -> io::Result<Option<Pinned>> {
        Pinned::at(&self.root, &[b".", path].concat())
    }

    /// The view as undo takes it. It follows no link at all.
    pub fn tree(&self) -> io::Result<Tree> {
        Tree::under(self.root.as_fd().try_clone_to_owned()?)
    }

    /// Whether a path means the same to every process of the run.
    pub fn has_one_root(&self) -> bool {
        !self.has_changed_root.load(Ordering::SeqCst)
    }

    pub fn note_changed_root(&self) -> io::Result<()> {
        if self.has_one_root() {
            self.notes.add(&ChangedRoot)?;
            self.has_changed_root.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// A folder too deep for the kernel to name is named by climbing from it.
    pub fn path_of(&self, file: &Pinned) -> io::Result<BString> {
        let mut above: Option<Pinned> = None;
        let mut names: Vec<BString> = Vec::new();
        loop {
            let here = above.as_ref().unwrap_or(file);
            let number = here.as_fd().as_raw_fd().to_string();
            match rustix::fs::readlinkat(&self.descriptors, number, Vec::new()) {
                Err(Errno::NAMETOOLONG) if here.kind() == FileType::Directory => {}
                path => {
                    names.push(path?.into_bytes().into());
                    return Ok(bstr::join("/", names.into_iter().rev()).into());
                }
            }
            let parent = Pinned::at(here, b"..")?.ok_or_else(|| errno(libc::ENOENT))?;
            names.push(name_in(&parent, here)?);
            above = Some(parent);
        }
    }
}

fn name_in(parent: &Pinned, folder: &Pinned) -> io::Result<BString> {
    let mut entries = list(parent)?;
    // A mount point is listed with another number, so the rest are tried too.
    entries.sort_by_key(|(_, number, _)| *number != folder.stat.stx_ino);
    for (name, ..) in entries {
        if matches!(Pinned::at(parent, &name), Ok(Some(found)) if found.inode() == folder.inode()) {
            return Ok(name);
        }
    }
    Err(errno(libc::ENOENT))
}
