//! Goes through the files of one full file system, for a limited time.

use std::collections::{HashSet, VecDeque};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warden_protocol::text;

use super::mounts::Mounts;
use super::usage::{Shortage, Usage};
use crate::Machine;

const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct FullDisk {
    pub name: String,
    pub shortage: Shortage,
    device: String,
    mounts: Mounts,
}

/// What a walk has missed.
#[derive(Default)]
pub struct Gaps {
    pub unreadable: Vec<PathBuf>,
    pub ran_out_of_time: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Descend,
    Skip,
}

impl FullDisk {
    /// Gives `None` if it is no longer mounted, or no longer full.
    pub fn named(machine: &Machine, name: &str) -> Option<Self> {
        let mounts = Mounts::read(machine);
        let mount = mounts
            .local_disks()
            .find(|mount| text::path(&mount.point) == name)?;
        let shortage = Usage::of(machine, mount)?.shortage()?;
        let device = mount.device.clone();
        Some(Self {
            name: name.into(),
            shortage,
            device,
            mounts,
        })
    }

    pub(super) fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.mounts
            .iter()
            .filter(|mount| mount.device == self.device)
            .map(|mount| mount.point.as_path())
    }

    /// `path` must have no link in it.
    pub(super) fn holds(&self, path: &Path) -> bool {
        self.mounts
            .holding(path)
            .is_some_and(|mount| mount.device == self.device)
    }

    /// Visits the `tops` that are on this file system and what is below them, each file once, and a folder before its entries.
    /// It follows no link but a top, and enters no other mount.
    pub(super) fn walk(
        &self,
        tops: impl IntoIterator<Item = PathBuf>,
        mut visit: impl FnMut(&Path, &Metadata) -> Next,
    ) -> Gaps {
        let deadline = Instant::now() + TIME_LIMIT;
        let mount_points =
            HashSet::<&Path>::from_iter(self.mounts.iter().map(|mount| mount.point.as_path()));
        let mut gaps = Gaps::default();
        let mut seen = HashSet::new();
        let mut enters = |path: &Path, found: &Metadata| {
            let has_other_names = found.is_dir() || found.nlink() > 1;
            if has_other_names && !seen.insert((found.dev(), found.ino())) {
                return false;
            }
            visit(path, found) == Next::Descend && found.is_dir()
        };

        let mut folders = VecDeque::new();
        for top in tops {
            match top
                .canonicalize()
                .and_then(|real| Ok((real.metadata()?, real)))
            {
                Ok((found, real)) if self.holds(&real) && enters(&real, &found) => {
                    folders.push_back(real)
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied && self.holds(&top) => {
                    gaps.unreadable.push(top)
                }
                _ => {}
            }
        }
        while let Some(folder) = folders.pop_front() {
            let Ok(entries) = folder.read_dir() else {
                gaps.unreadable.push(folder);
                continue;
            };
            for entry in entries.flatten() {
                if Instant::now() > deadline {
                    gaps.ran_out_of_time = true;
                    return gaps;
                }
                let path = entry.path();
                if !mount_points.contains(path.as_path())
                    && let Ok(found) = entry.metadata()
                    && enters(&path, &found)
                {
                    folders.push_back(path);
                }
            }
        }
        gaps
    }
}
