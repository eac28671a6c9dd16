//! A SQLite database is its main file together with those beside it. Some of them without the others are corrupt.

use std::fs::File;
use std::io;

use bstr::BString;
use warden_host::Pinned;

use crate::{content, state};

const MAGIC: &[u8] = b"SQLite format 3\0";
const WRITE_AHEAD_LOG: &[u8] = b"-wal";
const JOURNAL: &[u8] = b"-journal";
/// An index of the write-ahead log, which SQLite can build again. Mere readers write to it.
const SHARED_MEMORY: &[u8] = b"-shm";
const SUFFIXES: [&[u8]; 3] = [WRITE_AHEAD_LOG, JOURNAL, SHARED_MEMORY];

/// By its name alone: the main file of the database that `path` would be a part of.
pub(crate) fn main_file(path: &[u8]) -> &[u8] {
    SUFFIXES
        .into_iter()
        .find_map(|suffix| path.strip_suffix(suffix))
        .unwrap_or(path)
}

/// All the parts that this database could have, the main file first.
pub(crate) fn parts(path: &[u8]) -> impl Iterator<Item = BString> {
    let main = main_file(path);
    [&b""[..]]
        .into_iter()
        .chain(SUFFIXES)
        .map(move |suffix| [main, suffix].concat().into())
}

pub(crate) fn shared_memory(path: &[u8]) -> Vec<u8> {
    [main_file(path), SHARED_MEMORY].concat()
}

pub(crate) fn is_shared_memory(path: &[u8]) -> bool {
    path.ends_with(SHARED_MEMORY)
}

pub(crate) fn is_main_file(file: File) -> io::Result<bool> {
    Ok(content::head(file, MAGIC.len() as u64)? == MAGIC)
}

/// Whether SQLite would take anything from this part. It empties a log that it is done with, or zeroes its header.
pub(crate) fn holds_data(path: &[u8], file: &Pinned) -> io::Result<bool> {
    if is_shared_memory(path) || !file.kind().is_file() {
        return Ok(false);
    }
    Ok(content::head(state::read(file)?, 1)?
        .iter()
        .any(|byte| *byte != 0))
}
