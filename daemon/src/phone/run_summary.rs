//! A run as devices are shown it.

use warden_protocol::mask::masked;
use warden_protocol::{phone, text};

use crate::runs::LiveRun;

/// The most bytes of a run's command or folder.
const MAX_RUN_TEXT: usize = 300;

/// Without its user's name, and without whether it waits.
pub fn describe_run(live: &LiveRun) -> phone::Run {
    let (record, activity) = (live.record(), live.activity.lock().clone());
    let launch = record.run.launch;
    phone::Run {
        id: record.run.id,
        uid: live.uid,
        user: String::new(),
        agent: launch
            .agent
            .map(|agent| text::shortened(agent, MAX_RUN_TEXT)),
        command: text::shortened(masked(&launch.command), MAX_RUN_TEXT),
        folder: text::shortened(launch.folder, MAX_RUN_TEXT),
        started: record.run.started,
        ended: None,
        exit_status: record.run.exit_status,
        doing: activity.doing,
        cards: record.tally.cards,
        refusals: record.tally.refusals,
        waiting: false,
        paused: activity.paused,
        changed_files: activity.changed_files,
        usage: record.usage,
    }
}
