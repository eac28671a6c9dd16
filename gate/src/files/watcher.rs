//! The thread that looks at each file once the run has closed it, so that undo knows others' edits.

use std::io;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use warden_undo::Backlog;

use super::Files;
use crate::{Gate, lock};

/// No call is served during a round, so rounds are short. Nothing is missed between them.
const FILES_PER_ROUND: usize = 128;
const REST: Duration = Duration::from_millis(20);
/// The rest while there is more than a round can do.
const SHORT_REST: Duration = Duration::from_millis(2);
/// How often a file that the run keeps open is looked at, while nothing else changes.
const PATROL: Duration = Duration::from_millis(200);

impl Files {
    pub(super) fn rouse_watcher(&self) {
        self.watcher.get().into_iter().for_each(Thread::unpark);
    }

    /// There is none while a change is under way.
    fn round(&self) -> Option<Backlog> {
        // A call that found only the saver taken would pass a closed stage by, and read the old content.
        let _stages = lock(&self.stages);
        Some(self.saver.try_lock().ok()?.round(FILES_PER_ROUND))
    }

    fn keep_watching(&self) {
        loop {
            match self.round() {
                Some(Backlog::None) => thread::park(),
                Some(Backlog::Waiting) => thread::park_timeout(PATROL),
                Some(Backlog::Due) | None => {
                    thread::sleep(SHORT_REST);
                    continue;
                }
            }
            thread::sleep(REST);
        }
    }
}

pub(crate) fn start(gate: &Arc<Gate>) -> io::Result<()> {
    let Some(files) = &gate.files else {
        return Ok(());
    };
    let gate = Arc::clone(gate);
    let watcher =
        thread::Builder::new().spawn(move || gate.files.iter().for_each(Files::keep_watching))?;
    files.watcher.get_or_init(|| watcher.thread().clone());
    Ok(())
}
