//! Folders that a virtual machine shares with its host.
//!
//! A Landlock rule belongs to an inode. These file systems may make a new one at each look-up, and the rule then matches nothing.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use warden_host::{as_path, bytes_of};
use warden_policy::{Floor, paths};
use warden_protocol::text;
use warden_sys::mounts::{self, Mount};

use crate::cli::Files;

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    /// WSL2's and QEMU's. It keeps an inode for as long as that is open.
    Plan9,
    /// Docker Desktop's, where that may not be enough.
    Served,
}

fn sharing_of(mount: &Mount) -> Option<Sharing> {
    match mount.kind.as_str() {
        "9p" => Some(Sharing::Plan9),
        "virtiofs" | "fakeowner" | "fuse.grpcfuse" => Some(Sharing::Served),
        _ => None,
    }
}

pub struct SharedFolders {
    mounts: Vec<Mount>,
}

impl SharedFolders {
    pub fn find() -> Self {
        let mounts = mounts::table().unwrap_or_default();
        let has_any = mounts.iter().any(|mount| sharing_of(mount).is_some());
        Self {
            mounts: if has_any { mounts } else { Vec::new() },
        }
    }

    /// Of several mounts at one place, the table has the topmost last.
    fn mount_of(&self, path: &[u8]) -> Option<&Mount> {
        let above = self
            .mounts
            .iter()
            .filter(|mount| paths::is_within(path, &bytes_of(&mount.point)));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// Opens the floor's places that lie in a shared folder. Their rules match while these stay open.
    pub fn hold(&self, floor: &Floor) -> Vec<OwnedFd> {
        let mut held = Vec::new();
        for path in floor.read.union(&floor.write) {
            if self.mount_of(path).and_then(sharing_of).is_some() {
                let flags = OFlags::PATH | OFlags::CLOEXEC;
                held.extend(rustix::fs::open(as_path(path), flags, Mode::empty()));
            }
        }
        held
    }

    pub fn notice(&self, workspace: &[u8], files: Files) -> Option<String> {
        let effect = match files {
            Files::Brokered => "Starting a program that lies there",
            Files::Kernel => "With --files kernel, any use of its files",
            // The view's rules are on folders of its own.
            Files::Isolated => return None,
        };
        let mount = self.mount_of(workspace)?;
        if sharing_of(mount)? == Sharing::Plan9 {
            return None;
        }
        Some(format!(
            "{} is a shared folder ({}), which Landlock may not recognise. {effect} can then fail with \"Permission denied\". \
             If it does, keep the project on Linux's own disk: with Docker Desktop, in a volume.",
            text::visible(workspace),
            mount.kind
        ))
    }
}
