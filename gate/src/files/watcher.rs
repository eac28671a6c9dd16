//! The thread that looks at each changed path once the run has let go of it, so that undo knows others' edits.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use warden_host::Pinned;
use warden_sys::lease;

use super::Files;
use super::resolve::HANDLE;
use crate::{Gate, lock};

/// No call is served during a round, so rounds are short, and this far apart.
const REST: Duration = Duration::from_millis(200);
const PATHS_PER_ROUND: usize = 256;
/// How often a file that the run keeps open is looked at, while nothing else changes.
const PATROL: Duration = Duration::from_secs(2);

impl Files {
    pub(super) fn rouse_watcher(&self) {
        self.watcher.get().into_iter().for_each(Thread::unpark);
    }

    /// What is at `path` now. Fails with `WouldBlock` while it may still be written.
    fn finished(&self, path: &[u8]) -> io::Result<Option<Pinned>> {
        let (way, flags) = ([b".", path].concat(), HANDLE | OFlags::NOFOLLOW);
        let found =
            match rustix::fs::openat2(&self.root, way, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
                Err(Errno::NOENT) => return Ok(None),
                found => Pinned::of(found?)?,
            };
        if !found.kind().is_file() {
            return Ok(Some(found));
        }
        let file = found.open(OFlags::RDONLY | OFlags::NONBLOCK)?;
        match lease::has_writer(file.as_fd())? {
            true => Err(io::ErrorKind::WouldBlock.into()),
            // Anew, since its last writer may have only just gone.
            false => Pinned::of(file.into()).map(Some),
        }
    }

    /// How many paths it is done with, and how many are left. There is no round while a change is under way.
    fn round(&self) -> Option<(usize, usize)> {
        // A call that found only the saver taken would pass a closed stage by, and read the old content.
        let _stages = lock(&self.stages);
        Some(self.saver.try_lock().ok()?.watch.settle(PATHS_PER_ROUND, |path| self.finished(path)))
    }

    fn keep_watching(&self) {
        thread::park();
        loop {
            thread::sleep(REST);
            match self.round() {
                Some((_, 0)) => thread::park(),
                Some((0, _)) => thread::park_timeout(PATROL),
                _ => {}
            }
        }
    }
}

pub(crate) fn start(gate: &Arc<Gate>) -> io::Result<()> {
    let Some(files) = &gate.files else { return Ok(()) };
    let gate = Arc::clone(gate);
    let watcher = thread::Builder::new().spawn(move || gate.files.iter().for_each(Files::keep_watching))?;
    files.watcher.get_or_init(|| watcher.thread().clone());
    Ok(())
}
