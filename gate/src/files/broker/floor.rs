//! What Landlock lets the run do by itself.

use std::collections::HashSet;
use std::sync::Mutex;

use bstr::{BStr, BString};
use warden_policy::{Access, Policy, paths};
use warden_protocol::Brokered;

use crate::support::lock;

pub struct Floor {
    /// The floor's places that are still those that it was built on.
    readable: Mutex<HashSet<BString>>,
    /// The files of the command that the run was started with.
    programs: Vec<BString>,
}

/// Whether `path` is in `/dev`, and is no file in its scratch folder.
pub fn is_in_dev(path: &[u8]) -> bool {
    paths::is_within(path, b"/dev") && !paths::is_beneath(path, b"/dev/shm")
}

impl Floor {
    pub fn new(floor: &Brokered) -> Self {
        Self {
            readable: Mutex::new(floor.readable.iter().cloned().collect()),
            programs: floor.programs.clone(),
        }
    }

    pub fn is_launched(&self, path: &[u8]) -> bool {
        self.programs.iter().any(|program| program == path)
    }

    /// Whether the kernel lets the run read this. A file granted by itself may have been replaced since.
    pub fn holds(&self, path: &[u8]) -> bool {
        let readable = lock(&self.readable);
        paths::ancestors(path)
            .skip(1)
            .any(|folder| readable.contains(BStr::new(folder)))
    }

    /// The devices in the floor are the one thing that a run may write to by itself.
    pub fn has_device(&self, path: &[u8], policy: &Policy) -> bool {
        path.starts_with(b"/dev/")
            && !paths::is_within(path, b"/dev/shm")
            && lock(&self.readable).contains(BStr::new(path))
            && policy.is_granted(path, Access::Write)
    }

    /// One of its spare folders has got this name.
    pub fn enter(&self, path: &[u8]) {
        lock(&self.readable).insert(path.into());
    }

    /// The floor holds folders, not names: what comes to have this name is no longer in it.
    pub fn leave(&self, path: &[u8]) {
        lock(&self.readable).retain(|folder| !paths::is_within(folder, path));
    }
}
