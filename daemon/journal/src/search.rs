//! Finds a few entries without parsing the others.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bstr::{ByteSlice, Finder};
use serde::Deserialize;
use warden_protocol::{Entry, EventName, Recall};

use crate::MAX_LINE;
use crate::files::Files;
use crate::reader::{next_line, snapshot};

/// Gives `visit` each line that holds `needle`, newest first, until it breaks off.
fn search_backwards(
    path: &Path,
    needle: &str,
    mut visit: impl FnMut(&[u8]) -> io::Result<ControlFlow<()>>,
) -> io::Result<()> {
    let finder = Finder::new(needle);
    let (_, opened) = snapshot(&Files::at(path));
    let mut block = Vec::new();
    for file in opened.into_iter().rev().filter_map(|(_, file)| file.ok()) {
        let mut end = file.metadata()?.len();
        while end > 0 {
            let start = end.saturating_sub(MAX_LINE + 1);
            block.resize((end - start) as usize, 0);
            file.read_exact_at(&mut block, start)?;
            // The first line may be cut, and is left for the next block.
            let cut = block
                .find_byte(b'\n')
                .map(|at| at + 1)
                .filter(|at| start > 0 && *at < block.len());
            let lines = &block[cut.unwrap_or(0)..];
            end -= lines.len() as u64;
            if finder.find(lines).is_none() {
                continue;
            }
            for line in lines.rsplit_str("\n") {
                if finder.find(line).is_some() && visit(line)?.is_break() {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}

/// Gives `visit` what is wanted, newest first. Entries that are not `is_visible` count for nothing.
pub fn recall(
    path: &Path,
    wanted: &Recall,
    is_visible: impl Fn(&Entry) -> bool,
    mut visit: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<()> {
    search_backwards(path, &wanted.needle(), |line| {
        let Some(entry) = serde_json::from_slice::<Entry>(line)
            .ok()
            .filter(&is_visible)
        else {
            return Ok(ControlFlow::Continue(()));
        };
        let is_last = wanted.ends_at(&entry.event);
        if wanted.wants(&entry.event) {
            visit(entry)?;
        }
        Ok(if is_last {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })
}

/// Gives `visit` the line of each of a run's entries, newest first, if its user `is_visible`. A night has very many, so
/// no more of them is read than it takes to tell that.
pub fn history(
    path: &Path,
    run: &str,
    is_visible: impl Fn(Option<u32>) -> bool,
    mut visit: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<()> {
    #[derive(Deserialize)]
    struct Owner {
        event: EventName,
        uid: Option<u32>,
    }
    search_backwards(path, &Recall::Start(run.into()).needle(), |line| {
        if let Ok(line) = str::from_utf8(line)
            && let Ok(Owner { event, uid }) = serde_json::from_str(line)
            && is_visible(uid)
        {
            visit(line)?;
            if event == EventName::RunStart {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// The entry on a file's first line.
pub fn first(path: &Path) -> Option<Entry> {
    let mut line = Vec::new();
    next_line(&mut BufReader::new(File::open(path).ok()?), &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

/// Entry `seq` and its line, by bisecting the file that should hold it.
pub fn find(files: &Files, seq: u64) -> Option<(Vec<u8>, Entry)> {
    let rotated = files.rotated().into_iter().find(|(last, _)| *last >= seq);
    let file = File::open(rotated.as_ref().map_or(&files.current, |(_, path)| path)).ok()?;
    // The line starts at `low` or later, and before `high`.
    let mut low = 0;
    let mut high = file.metadata().ok()?.len();
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    while low < high {
        let middle = u64::midpoint(low, high);
        reader
            .seek(SeekFrom::Start(middle.saturating_sub(1)))
            .ok()?;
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
