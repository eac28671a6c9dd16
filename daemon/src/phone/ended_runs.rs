//! The latest runs that have ended, for devices to show and to be told of. The journal is the record.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use warden_protocol::phone::Run;

use super::run_summary::describe_run;
use crate::runs::LiveRun;
use crate::storage::durable;
use crate::util::Lock;

const PER_USER: usize = 8;
/// Whoever starts a shorter run is still there when it ends, unless they have said that they are away.
const NEWSWORTHY: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct EndedRun {
    pub run: Run,
    /// Where its undo data is.
    pub state_home: Option<String>,
    pub is_news: bool,
    /// The notices of its end that have been delivered.
    pub notified: Vec<String>,
}

pub struct EndedRuns {
    file: PathBuf,
    /// The latest first.
    list: Lock<Vec<EndedRun>>,
}

impl EndedRuns {
    pub fn open(file: PathBuf) -> Self {
        Self {
            list: Lock::new(durable::load(&file).unwrap_or_default()),
            file,
        }
    }

    pub fn all(&self) -> Vec<EndedRun> {
        self.list.lock().clone()
    }

    /// A failure costs only these lines on a phone after a restart.
    fn save(&self) {
        let _ = durable::save(&self.file, &self.all());
    }

    pub fn add(&self, live: &LiveRun) {
        let now = Timestamp::now();
        // The count of files is of some moment before the end.
        let run = Run {
            ended: Some(now),
            paused: None,
            changed_files: None,
            ..describe_run(live)
        };
        let is_news = live.is_away() || now.duration_since(run.started) >= NEWSWORTHY;
        self.list.update(|list| {
            list.insert(
                0,
                EndedRun {
                    run,
                    state_home: live.record().run.launch.state_home,
                    is_news,
                    notified: Vec::new(),
                },
            );
            let mut count = 0;
            list.retain(|ended| {
                count += usize::from(ended.run.uid == live.uid);
                ended.run.uid != live.uid || count <= PER_USER
            });
        });
        self.save();
    }

    pub fn note_delivered(&self, run: &str, notice: String) {
        if let Some(ended) = self
            .list
            .lock()
            .iter_mut()
            .find(|ended| ended.run.id == run)
        {
            ended.notified.push(notice);
        }
        self.save();
    }
}
