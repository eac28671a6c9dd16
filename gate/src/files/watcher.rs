//! The thread that looks at each changed path once the run has let go of it, so that undo knows others' edits.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use bstr::BString;
use warden_host::Pinned;
use warden_sys::procfs;
use warden_undo::Look;

use super::Files;
use crate::{Gate, lock};

/// How long a change is left alone first. By then a descriptor that it made has reached its caller.
const REST: Duration = Duration::from_millis(200);
/// A rest lasts this many times as long as the last round took, so that a large build is not slowed.
const THRIFT: u32 = 20;
/// How often a file that the run keeps open is looked at, while nothing else changes.
const PATROL: Duration = Duration::from_secs(2);

/// Leaves in `paths` those that the run may still write to.
fn look(gate: &Gate, files: &Files, paths: &mut HashSet<BString>) {
    // This comes first: a file that is closed now is found as the run left it.
    let open: HashSet<_> =
        procfs::descendants(gate.keeper).into_iter().flat_map(procfs::written_files).collect();
    // With the keeper gone, the run's processes are no longer found.
    if !procfs::stat(gate.keeper).is_ok_and(|keeper| !keeper.is_zombie) {
        return;
    }
    let mut looks = Vec::new();
    for path in std::mem::take(paths) {
        match Pinned::at(&files.root, &[b".", path.as_slice()].concat()) {
            Ok(Some(file)) if open.contains(&file.stat.stx_ino) => _ = paths.insert(path),
            Ok(found) => looks.extend(Look::at(&path, found.as_ref()).map(|look| (path, look))),
            Err(_) => {}
        }
    }
    let mut saver = lock(&files.saver);
    looks.into_iter().for_each(|(path, look)| saver.watch.settle(path, look));
}

impl Files {
    pub(super) fn rouse_watcher(&self) {
        self.watcher.get().into_iter().for_each(Thread::unpark);
    }
}

fn keep_watching(gate: &Gate, files: &Files) {
    let (mut paths, mut rest) = (HashSet::new(), REST);
    loop {
        if paths.is_empty() {
            thread::park()
        } else {
            thread::park_timeout(PATROL)
        }
        paths.extend(lock(&files.saver).watch.take_fresh());
        if !paths.is_empty() {
            thread::sleep(rest);
            let began = Instant::now();
            look(gate, files, &mut paths);
            rest = (began.elapsed() * THRIFT).clamp(REST, PATROL);
        }
    }
}

pub(crate) fn start(gate: &Arc<Gate>) -> io::Result<()> {
    let Some(files) = &gate.files else { return Ok(()) };
    let gate = Arc::clone(gate);
    let watcher = thread::Builder::new()
        .spawn(move || gate.files.iter().for_each(|files| keep_watching(&gate, files)))?;
    files.watcher.get_or_init(|| watcher.thread().clone());
    Ok(())
}
