//! The thread that looks at each file once the run has closed it, so that undo knows others' edits.

use std::io;
use std::thread;
use std::time::Duration;

use warden_undo::Backlog;

use super::changes::Changes;
use super::stages::Stages;

/// No call is served during a round, so rounds are short. Nothing is missed between them.
const FILES_PER_ROUND: usize = 128;
const REST: Duration = Duration::from_millis(20);
/// The rest while there is more than a round can do.
const SHORT_REST: Duration = Duration::from_millis(2);
/// How often a file that the run keeps open is looked at, while nothing else changes.
const OPEN_FILE_INTERVAL: Duration = Duration::from_millis(200);

/// There is none while a change is under way.
fn round(changes: &Changes, stages: &Stages) -> Option<Backlog> {
    // A call that found only the turn taken would pass a closed stage by, and read the old content.
    stages.while_unchanged(|| Some(changes.try_turn()?.log.undo.round(FILES_PER_ROUND)))
}

fn keep_watching(changes: &Changes, stages: &Stages) {
    loop {
        match round(changes, stages) {
            Some(Backlog::None) => thread::park(),
            Some(Backlog::Waiting) => thread::park_timeout(OPEN_FILE_INTERVAL),
            Some(Backlog::Due) | None => {
                thread::sleep(SHORT_REST);
                continue;
            }
        }
        thread::sleep(REST);
    }
}

pub fn start(changes: &'static Changes, stages: &'static Stages) -> io::Result<()> {
    let watcher = thread::Builder::new().spawn(move || keep_watching(changes, stages))?;
    changes.log().set_watcher(watcher.thread().clone());
    Ok(())
}
