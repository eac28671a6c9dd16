//! The files in a record's folder. `docs/files.md` has their format.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Its writer holds a lock on it.
pub(crate) const LOG: &str = "before.jsonl";
pub(crate) const AFTER: &str = "after.jsonl";
/// Written last, so it shows that the record is complete.
pub(crate) const SUMMARY: &str = "summary.json";
/// It holds a record for each interval, under the number of the checkpoint at which that begins.
pub(crate) const CHECKPOINTS: &str = "checkpoints";
/// What a file is counted as at the least.
const BLOCK: u64 = 4096;

/// What a file of this length takes, with so many blocks of 512 bytes. A hole takes nothing.
pub(crate) fn stored_size(length: u64, blocks: u64) -> u64 {
    length.min(blocks.saturating_mul(512)).max(BLOCK)
}

pub(crate) fn size(folder: &Path) -> u64 {
    let mut total = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(inner) if inner.is_dir() => total += size(&entry.path()),
            Ok(file) => total += stored_size(file.len(), file.blocks()),
            Err(_) => {}
        }
    }
    total
}

/// The log goes first, so that a record is never seen with only some of its files.
pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    let _ = fs::remove_file(folder.join(LOG));
    fs::remove_dir_all(folder)
}
