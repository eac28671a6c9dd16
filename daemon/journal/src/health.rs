//! Cheap signs that a journal's files need verifying, and what is wrong with a journal that nobody has open.

use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use warden_protocol::text;

use crate::files::Files;
use crate::keys::{self, PublicKeys, Stored};
use crate::{reader, search};

/// When a file's inode last changed, which no program can set.
pub type ChangeTime = (i64, i64);

fn change_time(path: &Path) -> Option<ChangeTime> {
    fs::metadata(path)
        .ok()
        .map(|file| (file.ctime(), file.ctime_nsec()))
}

/// The writer's last act is to write the head. So a file of entries that changed later was changed by another, or
/// is as a crash left it. Gives the time of the latest such change.
pub fn changed_after_head(files: &Files) -> Option<ChangeTime> {
    let latest = files
        .entry_files()
        .iter()
        .filter_map(|path| change_time(path))
        .max()?;
    (Some(latest) > change_time(&files.beside("head"))).then_some(latest)
}

/// Whether a file of entries is missing between the last pruned entry and the last one.
pub fn has_gap(files: &Files, pruned: u64, last: u64) -> bool {
    let mut next = pruned + 1;
    for (end, path) in files.rotated().into_iter().filter(|(end, _)| *end > pruned) {
        if search::first(&path).is_none_or(|entry| entry.seq != next) {
            return true;
        }
        next = end.saturating_add(1);
    }
    next <= last && search::first(&files.current).is_none_or(|entry| entry.seq != next)
}

/// What is wrong with the journal at `path`, which no writer has open. Changes nothing.
pub fn examine(path: &Path) -> Option<String> {
    let files = Files::at(path);
    if let Ok(Stored::Found(public)) = PublicKeys::read(&files.beside("pub"))
        && let Ok(head) = files.head(&public)
    {
        let private = keys::read_private(&files.beside("key")).unwrap_or(Stored::Damaged);
        let expected = public.of_entry(u64::MAX);
        if !matches!(&private, Stored::Found(key) if key.verifying_key() == *expected) {
            let file = text::path(files.beside("key"));
            let change = private.change();
            return Some(format!("the journal's key, {file}, was {change}"));
        }
        if changed_after_head(&files).is_none() && !has_gap(&files, head.pruned.seq, head.last.seq)
        {
            return None;
        }
    }
    let fault = reader::read(path, path, |_| ControlFlow::Continue(())).fault?;
    Some(format!("the journal is broken at {fault}"))
}
