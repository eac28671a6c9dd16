//! Names what fills a file system.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use warden_protocol::text;

use super::usage::Resource;
use super::walk::{FullDisk, Gaps, Next};
use crate::Machine;

const MAX_LARGEST: usize = 5;
const MAX_NEWEST: usize = 3;
const MAX_PATH: usize = 200;
/// A folder is named if it holds one part in so many, beside what is named within it.
const NOTABLE_PART: u64 = 20;
/// Nothing is named as large that takes under one part in so many.
const TRIFLING_PART: u64 = 200;
/// A new file is preferred if it takes one part in so many.
const SIZABLE_PART: u64 = 10_000;

#[derive(Clone)]
struct Thing {
    path: PathBuf,
    amount: u64,
    modified: Timestamp,
}

#[derive(Default)]
struct Tally {
    total: u64,
    /// What the entries of each folder take, without what is below them.
    folders: BTreeMap<PathBuf, u64>,
    largest: Vec<Thing>,
    newest: Vec<Thing>,
}

fn shown(path: &Path) -> String {
    text::shortened(text::path(path), MAX_PATH)
}

fn keep_best<K: Ord>(
    best: &mut Vec<Thing>,
    thing: &Thing,
    most: usize,
    rank: impl Fn(&Thing) -> K,
) {
    let place = best.partition_point(|other| rank(other) >= rank(thing));
    if place < most {
        best.insert(place, thing.clone());
        best.truncate(most);
    }
}

fn tally(disk: &FullDisk) -> (Tally, Gaps) {
    let resource = disk.shortage.resource;
    let sizable = (disk.shortage.used / SIZABLE_PART).max(1);
    let mut tally = Tally::default();
    let gaps = disk.walk(disk.mount_points().map(PathBuf::from), |path, found| {
        let amount = resource.taken_by(found);
        tally.total = tally.total.saturating_add(amount);
        if found.is_dir() {
            tally.folders.insert(path.into(), amount);
            return Next::Descend;
        }
        if let Some(folder) = path
            .parent()
            .and_then(|parent| tally.folders.get_mut(parent))
        {
            *folder = folder.saturating_add(amount);
        }
        let modified = found
            .modified()
            .ok()
            .and_then(|time| time.try_into().ok())
            .unwrap_or_default();
        let file = Thing {
            path: path.into(),
            amount,
            modified,
        };
        if resource == Resource::Bytes && amount > 0 {
            keep_best(&mut tally.largest, &file, MAX_LARGEST, |file| file.amount);
        }
        keep_best(&mut tally.newest, &file, MAX_NEWEST, |file| {
            (file.amount >= sizable, file.modified)
        });
        Next::Skip
    });
    (tally, gaps)
}

/// The largest files, and the folders that are large by their many smaller ones.
fn largest(tally: &Tally) -> Vec<(String, u64)> {
    let notable = (tally.total / NOTABLE_PART).max(1);
    let mut whole = tally.folders.clone();
    let mut unnamed = tally.folders.clone();
    let mut things = Vec::new();
    for file in &tally.largest {
        things.push((shown(&file.path), file.amount));
        if let Some(rest) = file
            .path
            .parent()
            .and_then(|parent| unnamed.get_mut(parent))
        {
            *rest = rest.saturating_sub(file.amount);
        }
    }
    // A folder sorts before what is in it, so the deepest come first here.
    while let (Some((folder, rest)), Some((_, all))) = (unnamed.pop_last(), whole.pop_last()) {
        let is_named = rest >= notable;
        if is_named {
            things.push((format!("{}/", shown(&folder).trim_end_matches('/')), all));
        }
        let Some(parent) = folder.parent() else {
            continue;
        };
        if let (Some(parents_rest), Some(parents_all)) =
            (unnamed.get_mut(parent), whole.get_mut(parent))
        {
            *parents_all = parents_all.saturating_add(all);
            if !is_named {
                *parents_rest = parents_rest.saturating_add(rest);
            }
        }
    }
    things.sort_by_key(|(_, amount)| Reverse(*amount));
    things.truncate(MAX_LARGEST);
    things
}

/// Files that have been deleted, and take their space until a process closes them.
fn held_open(machine: &Machine, disk: &FullDisk) -> Vec<(String, u64)> {
    let mut seen = HashSet::new();
    let mut held = Vec::new();
    for (pid, process) in machine.list("proc") {
        for (_, descriptor) in machine.list(process.join("fd")) {
            // The name is judged first, since a look at a file of a dead server would hang.
            if let Ok(path) = descriptor.read_link()
                && path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)")
                && !path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
                && disk.holds(&path)
                && let Ok(found) = descriptor.metadata()
                && found.nlink() == 0
                && seen.insert(found.ino())
            {
                let program = text::visible(machine.text(process.join("comm")));
                held.push((
                    format!("{}, held open by {program} (process {pid})", shown(&path)),
                    disk.shortage.resource.taken_by(&found),
                ));
            }
        }
    }
    held
}

pub fn findings(machine: &Machine, disk: &FullDisk) -> Vec<String> {
    let resource = disk.shortage.resource;
    let (tally, gaps) = tally(disk);
    let held = held_open(machine, disk);
    let found = held
        .iter()
        .fold(tally.total, |sum, (_, amount)| sum.saturating_add(*amount));
    let mut things = largest(&tally);
    things.extend(held);
    things.retain(|(_, amount)| *amount >= found / TRIFLING_PART);
    things.sort_by_key(|(_, amount)| Reverse(*amount));
    things.truncate(MAX_LARGEST);

    let mut findings = Vec::from_iter(
        things
            .iter()
            .map(|(name, amount)| format!("largest: {}, {name}", resource.show(*amount))),
    );
    for file in &tally.newest {
        let size = match resource {
            Resource::Bytes => format!("{}, ", resource.show(file.amount)),
            Resource::Inodes => String::new(),
        };
        findings.push(format!(
            "newest: {}, {size}{}",
            text::local_time(file.modified),
            shown(&file.path)
        ));
    }
    let unseen = disk.shortage.used.saturating_sub(found);
    if gaps.ran_out_of_time || unseen > disk.shortage.used / NOTABLE_PART {
        let closed = Vec::from_iter(gaps.unreadable.iter().map(|folder| shown(folder)));
        let cause = if gaps.ran_out_of_time {
            "there was no time to look at every file".into()
        } else if closed.is_empty() {
            "it may be in deleted files that other accounts hold open, in snapshots, or under a mount".into()
        } else {
            format!("this account cannot read {}", text::some_of(&closed, 3))
        };
        findings.push(format!("not found: {}; {cause}", resource.show(unseen)));
    }
    findings
}
