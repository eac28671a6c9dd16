//! How much an action would free on a full file system.

use std::path::{Path, PathBuf};

use warden_actions::{Frees, Store};

use super::tmpfiles;
use super::usage::Resource;
use super::walk::{FullDisk, Next};
use crate::Machine;

/// `apt-get clean` deletes the files in these folders, and not those below them.
const APT_FOLDERS: [&str; 2] = ["/var/cache/apt/archives", "/var/cache/apt/archives/partial"];
const APT_FILES: [&str; 2] = [
    "/var/cache/apt/pkgcache.bin",
    "/var/cache/apt/srcpkgcache.bin",
];
const JOURNALS: [&str; 2] = ["/var/log/journal", "/run/log/journal"];
/// What `sys.journal.vacuum` keeps of each.
const JOURNAL_KEPT: u64 = 100 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Gain {
    About(u64),
    /// Its folder is on this file system, and closed to this account.
    Unknown,
}

/// What the files take that are at these paths or, with `Next::Descend`, below them.
fn taken(disk: &FullDisk, paths: impl IntoIterator<Item = PathBuf>, next: Next) -> Gain {
    let mut sum = 0_u64;
    let gaps = disk.walk(paths, |_, found| {
        if !found.is_dir() {
            sum = sum.saturating_add(disk.shortage.resource.taken_by(found));
        }
        next
    });
    if sum < disk.shortage.excess && !gaps.unreadable.is_empty() {
        return Gain::Unknown;
    }
    Gain::About(sum)
}

fn entries(machine: &Machine, folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let entries = machine.list(machine.path(folder)).into_iter();
    entries
        .map(|(_, path)| path)
        .filter(|path| !path.is_symlink())
}

fn files_taken(disk: &FullDisk, files: impl IntoIterator<Item = PathBuf>) -> u64 {
    match taken(disk, files, Next::Skip) {
        Gain::About(sum) => sum,
        Gain::Unknown => 0,
    }
}

fn old_logs(machine: &Machine, disk: &FullDisk) -> u64 {
    if disk.shortage.resource == Resource::Inodes {
        return 0;
    }
    let is_journal = |file: &PathBuf| {
        file.extension()
            .is_some_and(|end| end == "journal" || end == "journal~")
    };
    let id = machine.text("etc/machine-id");
    let beyond_kept = |top| {
        files_taken(
            disk,
            entries(machine, Path::new(top).join(&id)).filter(is_journal),
        )
        .saturating_sub(JOURNAL_KEPT)
    };
    JOURNALS.into_iter().map(beyond_kept).sum()
}

/// The paths in `frees` must have their parameters filled in.
pub fn gain(machine: &Machine, disk: &FullDisk, frees: &Frees) -> Gain {
    match frees {
        Frees::Paths(paths) => taken(
            disk,
            paths.iter().map(|path| machine.path(path)),
            Next::Descend,
        ),
        Frees::Store(Store::AptCache) => {
            let packages = APT_FOLDERS
                .into_iter()
                .flat_map(|folder| entries(machine, folder));
            Gain::About(files_taken(
                disk,
                packages.chain(APT_FILES.map(|file| machine.path(file))),
            ))
        }
        Frees::Store(Store::OldLogs) => Gain::About(old_logs(machine, disk)),
        Frees::Store(Store::OldTemporaryFiles) => Gain::About(tmpfiles::expired(machine, disk)),
    }
}
