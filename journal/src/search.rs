//! Finds one entry without reading the others.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};

use warden_protocol::Entry;

use crate::files::Files;
use crate::reader::next_line;

/// Entry `seq` and its line, by bisecting the file that should hold it.
pub fn find(files: &Files, seq: u64) -> Option<(Vec<u8>, Entry)> {
    let rotated = files.rotated().into_iter().find(|(last, _)| *last >= seq);
    let file = File::open(rotated.as_ref().map_or(&files.current, |(_, path)| path)).ok()?;
    // The line starts at `low` or later, and before `high`.
    let (mut low, mut high) = (0, file.metadata().ok()?.len());
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    while low < high {
        let middle = u64::midpoint(low, high);
        reader.seek(SeekFrom::Start(middle.saturating_sub(1))).ok()?;
        if middle > 0 {
            next_line(&mut reader, &mut line).ok()?;
        }
        if !next_line(&mut reader, &mut line).ok()? {
            high = middle;
            continue;
        }
        let entry: Entry = serde_json::from_slice(&line).ok()?;
        match entry.seq.cmp(&seq) {
            Ordering::Equal => return Some((line, entry)),
            Ordering::Less => low = reader.stream_position().ok()?,
            Ordering::Greater => high = middle,
        }
    }
    None
}
