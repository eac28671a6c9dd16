//! Going back under a program that has a SQLite database open.
//!
//! Such a program keeps pages in memory, and drops them when the database's change counter differs from the one that it
//! last saw. After going back, that counter could come to the same value again with other content. Where it would, the
//! database gets a counter that it has never had. With a write-ahead log there is no such risk.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};
use warden_host::{Inode, Pinned};

use crate::tree::Tree;
use crate::{content, database, state};

/// Places in a database's header. The second has the counter for which the header's size is valid.
const COUNTER: u64 = 24;
const VALID_FOR: u64 = 92;
const WRITE_VERSION: u64 = 18;
const ROLLBACK_JOURNAL: u8 = 1;
/// The bytes that SQLite locks during a transaction: in the main file, and in a write-ahead log's index.
const MAIN_LOCKS: (u64, u64) = (0x4000_0000, 512);
const INDEX_LOCKS: (u64, u64) = (120, 8);

fn is_locked(file: &File, (start, length): (u64, u64)) -> io::Result<bool> {
    let wanted = Flock {
        start,
        length,
        pid: None,
        typ: FlockType::WriteLock,
        offset_type: FlockOffsetType::Set,
    };
    Ok(fcntl_getlk(file, &wanted)?.is_some())
}

/// The main file of the database that `path` is part of, if it is.
pub(crate) fn main_file(path: &[u8], tree: &mut Tree) -> io::Result<Option<Pinned>> {
    let Some(main) = tree
        .pin(database::main_file(path))?
        .filter(|main| main.kind().is_file())
    else {
        return Ok(None);
    };
    Ok(database::is_main_file(state::read(&main)?)?.then_some(main))
}

/// Whether `path` is part of a database on which some program is in the middle of a transaction.
pub(crate) fn is_in_transaction(path: &[u8], tree: &mut Tree) -> io::Result<bool> {
    let Some(main) = main_file(path, tree)? else {
        return Ok(false);
    };
    match tree.pin(&database::shared_memory(path))? {
        Some(index) => is_locked(&state::read(&index)?, INDEX_LOCKS),
        None => is_locked(&state::read(&main)?, MAIN_LOCKS),
    }
}

pub(crate) fn set_counter(database: &File, counter: u32) -> io::Result<()> {
    // A program with a lock has just compared the counter, and so is up to date.
    if is_locked(database, MAIN_LOCKS)? {
        return Ok(());
    }
    database.write_all_at(&counter.to_be_bytes(), COUNTER)?;
    database.write_all_at(&counter.to_be_bytes(), VALID_FOR)
}

/// The change counter and a digest of the content, if this is a database with a rollback journal.
fn version(file: &Pinned) -> io::Result<Option<(u32, String)>> {
    if !file.kind().is_file() || !database::is_main_file(state::read(file)?)? {
        return Ok(None);
    }
    let opened = state::read(file)?;
    let mut mode = [0];
    let mut counter = [0; 4];
    opened.read_exact_at(&mut mode, WRITE_VERSION)?;
    opened.read_exact_at(&mut counter, COUNTER)?;
    if mode != [ROLLBACK_JOURNAL] {
        return Ok(None);
    }
    Ok(Some((
        u32::from_be_bytes(counter),
        content::digest(b"", opened)?,
    )))
}

#[derive(Default)]
struct History {
    /// The versions that its holder may have in memory.
    seen: Vec<(u32, String)>,
    highest: u32,
    /// Whether it has gone back, so that another writer would count through old values again.
    is_behind: bool,
}

#[derive(Default)]
pub(crate) struct OpenDatabases(HashMap<Inode, History>);

impl OpenDatabases {
    /// The file is about to get other content under its holder.
    pub fn remember(&mut self, file: &Pinned) -> io::Result<()> {
        if let Some(version) = version(file)? {
            let history = self.0.entry(file.inode()).or_default();
            history.highest = history.highest.max(version.0);
            history.is_behind = false;
            history.seen.push(version);
        }
        Ok(())
    }

    /// It has got that. Returns whether its holder could take it for a version that it is not.
    pub fn is_mistakable(&mut self, file: &Pinned) -> io::Result<bool> {
        let (Some(history), Some((counter, digest))) =
            (self.0.get_mut(&file.inode()), version(file)?)
        else {
            return Ok(false);
        };
        history.is_behind = true;
        Ok(history
            .seen
            .iter()
            .any(|seen| seen.0 == counter && seen.1 != digest))
    }

    /// Whether the file needs a new counter before another program writes it.
    pub fn awaits_writer(&self, file: &Pinned) -> bool {
        !self.0.is_empty()
            && self
                .0
                .get(&file.inode())
                .is_some_and(|history| history.is_behind)
    }

    pub fn next_counter(&mut self, file: &Pinned) -> io::Result<u32> {
        self.remember(file)?;
        let history = self
            .0
            .get_mut(&file.inode())
            .ok_or(io::ErrorKind::InvalidData)?;
        history.is_behind = false;
        history.highest = history.highest.wrapping_add(1);
        Ok(history.highest)
    }
}
