//! Runs as the journal has them.

use anyhow::{Context, Result};
use warden_client::journal::recall;
use warden_protocol::{Details, Entry, Event, EventName, Filter, Launch, Recall, Run, text};
use warden_sys::creds;

use super::audit::read_journal;

fn started(
    Event {
        time,
        run,
        uid,
        user,
        details,
        ..
    }: Event,
) -> Option<Run> {
    let launch = Launch {
        command: details.what.unwrap_or_default(),
        agent: None,
        folder: details.folder.unwrap_or_default(),
        workspace: details.workspace,
        state_home: details.state_home,
        terminal: false,
        away: false,
        learning: details.reason.as_deref() == Some(Launch::LEARNING),
        isolated: details.reason.as_deref() == Some(Launch::ISOLATED),
        kernel_files: details.reason.as_deref() == Some(Launch::KERNEL_FILES),
    };
    let launcher_pid = details.pid.unwrap_or(0);
    Some(Run {
        id: run?,
        uid: uid?,
        user: user.unwrap_or(creds::name_of(uid?)),
        started: time,
        launcher_pid,
        gate_pid: None,
        exit_status: None,
        launch,
    })
}

/// A run as the journal has it.
pub struct Recorded {
    pub run: Run,
    /// Without its start, `run` has no command, and the time of a later entry.
    pub has_start: bool,
}

/// What a later entry says of its run.
fn remains(event: Event) -> Option<Run> {
    let details = match event.event {
        EventName::RunEnd => event.details,
        _ => Details {
            folder: event.details.folder,
            ..Details::default()
        },
    };
    started(Event { details, ..event })
}

pub fn find_run(start: Recall) -> Result<Option<Recorded>> {
    let later = match &start {
        Recall::Start(run) => Some(Recall::LastOf(run.clone())),
        Recall::LatestStartIn(workspace) => workspace.clone().map(Recall::LastIn),
        _ => Some(Recall::Last),
    };
    if let Some(run) = recall(start)?.pop().and_then(started) {
        return Ok(Some(Recorded {
            run,
            has_start: true,
        }));
    }
    let Some(later) = later else { return Ok(None) };
    let Some(run) = recall(later)?.pop().and_then(remains) else {
        return Ok(None);
    };
    // One whose start is there was only visiting from another workspace.
    if !recall(Recall::Start(run.id.clone()))?.is_empty() {
        return Ok(None);
    }
    Ok(Some(Recorded {
        run,
        has_start: false,
    }))
}

/// One run in the journal, as it started. If its start has been pruned, as far as its last entry tells.
pub fn recorded_run(start: Recall) -> Result<Option<Run>> {
    Ok(find_run(start)?.map(|recorded| recorded.run))
}

/// Every run in the journal, oldest first.
pub fn recorded_runs() -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    let filter = Filter {
        events: vec![EventName::RunStart, EventName::RunEnd],
        ..Filter::default()
    };
    read_journal(None, Some(filter), |Entry { event, .. }| {
        if event.event == EventName::RunStart {
            runs.extend(started(event));
        } else if let Some(run) = runs
            .iter_mut()
            .rfind(|run| event.run.as_ref() == Some(&run.id))
        {
            run.exit_status = event.details.exit_status;
        } else {
            let exit_status = event.details.exit_status;
            runs.extend(remains(event).map(|run| Run { exit_status, ..run }));
        }
        Ok(())
    })?;
    Ok(runs)
}

/// A run by its name as a person has typed it.
pub fn named_run(id: &str) -> Result<Recorded> {
    find_run(Recall::Start(id.trim().to_lowercase()))?.with_context(|| {
        let id = text::visible(id);
        format!("the journal has no run {id}; past [journal] max_size, it drops its oldest entries")
    })
}
