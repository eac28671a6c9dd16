//! Keeps an undo from misleading build tools.
//!
//! make and cargo rebuild what is older than its sources. If sources got their old times back, whatever has been built
//! from the run's version of them would pass for fresh. So where there is such a thing, they get the present time.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use jiff::Timestamp;
use warden_host::{as_path, bytes_of};
use warden_policy::git;
use warden_policy::paths;

use crate::content;
use crate::plan::{Plan, Step};
use crate::record::Record;
use crate::stamp::nanoseconds;
use crate::state::{Kind, State};

/// As far as git looks for a zero byte, to tell text from other content.
const SNIFFED: u64 = 8000;
/// A larger workspace is taken to hold something that was built.
const MAX_ENTRIES: usize = 200_000;

/// A restored output must keep its old time, or it would pass for fresh itself. Sources are text.
pub(crate) fn is_text(file: File) -> bool {
    content::head(file, SNIFFED).is_ok_and(|head| !head.contains(&0))
}

/// Whether the workspace holds what may have been built since the run began, and is not undone.
pub(crate) fn has_stale_outputs(record: &Record, plan: &Plan) -> bool {
    let Some(top) = record.header.workspace() else {
        return false;
    };
    if !plan.steps.iter().any(Step::needs_content) {
        return false;
    }
    if record
        .unsaved
        .iter()
        .any(|place| paths::is_within(place, top))
    {
        return true;
    }
    let began = record.start();
    let mut folders = vec![as_path(top).to_owned()];
    let mut entries = 0;
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            entries += 1;
            let path = bytes_of(entry.path());
            let Ok(file) = entry.metadata() else { continue };
            if file.is_dir() && git::git_folder(&path).is_none() {
                folders.push(entry.path());
            }
            let is_new = file.is_file()
                && nanoseconds(file.mtime(), file.mtime_nsec()) > began
                && plan.step(&path).is_none();
            if entries > MAX_ENTRIES
                || (is_new && File::open(entry.path()).is_ok_and(|file| !is_text(file)))
            {
                return true;
            }
        }
    }
    false
}

/// The time to give restored sources. Python takes a compiled file for fresh if its source has the same size and the
/// same whole second, so this waits for the next second where the run's version of a file has both.
pub(crate) fn fresh_time(plan: &Plan) -> Timestamp {
    let now = Timestamp::now();
    let would_look_the_same = |step: &Step| match (&step.wanted, &step.seen) {
        (
            Some(State {
                kind: Kind::File(size),
                ..
            }),
            Some(seen),
        ) => seen.second_if_size(*size) == Some(now.as_second()),
        _ => false,
    };
    if plan.steps.iter().any(would_look_the_same) {
        let elapsed = Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into());
        std::thread::sleep(Duration::from_secs(1) - elapsed);
    }
    Timestamp::now()
}
