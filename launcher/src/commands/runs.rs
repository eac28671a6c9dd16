//! `warden runs`, `warden stop` and `warden why`.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use warden_client::args::Output;
use warden_client::journal::recall;
use warden_client::output::{print, print_json, print_table, say};
use warden_client::project::Project;
use warden_protocol::text::local_time;
use warden_protocol::{
    Client, Details, Entry, Event, EventName, Filter, Launch, Recall, Reply, Request, Run, text,
    unexpected,
};

use super::audit::read_journal;

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    run: Run,
    active: bool,
}

fn started(
    Event {
        time,
        run,
        uid,
        details,
        ..
    }: Event,
) -> Option<Run> {
    let launch = Launch {
        command: details.what.unwrap_or_default(),
        folder: details.folder.unwrap_or_default(),
        workspace: details.workspace,
        state_home: details.state_home,
        terminal: false,
        learning: details.reason.as_deref() == Some(Launch::LEARNING),
        kernel_files: details.reason.as_deref() == Some(Launch::KERNEL_FILES),
    };
    let launcher_pid = details.pid.unwrap_or(0);
    Some(Run {
        id: run?,
        uid: uid?,
        started: time,
        launcher_pid,
        gate_pid: None,
        exit_status: None,
        launch,
    })
}

/// A run as the journal has it.
struct Recorded {
    run: Run,
    /// Without its start, `run` has no command, and the time of a later entry.
    has_start: bool,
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

fn find_run(start: Recall) -> Result<Option<Recorded>> {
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
fn recorded_runs() -> Result<Vec<Run>> {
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

pub fn list(all: bool, output: Output) -> Result<u8> {
    let active = match Client::find()?
        .map(|mut client| client.request(&Request::Runs))
        .transpose()?
    {
        Some(Reply::Runs(runs)) => runs,
        Some(_) => return Err(unexpected().into()),
        None => Vec::new(),
    };
    let mut ended = if all { recorded_runs()? } else { Vec::new() };
    ended.retain(|run| !active.iter().any(|live| live.id == run.id));
    let ended = ended.into_iter().map(|run| Listed { run, active: false });
    let runs: Vec<Listed> = ended
        .chain(active.into_iter().map(|run| Listed { run, active: true }))
        .collect();
    if output.json {
        print_json(&runs)?;
    } else if runs.is_empty() {
        say(if all {
            "there has been no run"
        } else {
            "no run is active; --all lists the ended ones"
        });
    } else {
        let row = |Listed { run, active }: Listed| {
            let state = match (active, run.exit_status) {
                (true, None) => "running".into(),
                (true, Some(_)) => "background".into(),
                (false, status) => status.map_or("ended".into(), |status| format!("exit {status}")),
            };
            let command = match run.launch.command.as_str() {
                "" => "(its start is no longer in the journal)".into(),
                _ => text::shortened(run.launch.command, 100),
            };
            [
                run.id,
                local_time(run.started),
                state,
                run.launch.folder,
                command,
            ]
        };
        let header = ["RUN", "STARTED", "STATE", "FOLDER", "COMMAND"].map(String::from);
        print_table(
            &[header]
                .into_iter()
                .chain(runs.into_iter().map(row))
                .collect::<Vec<_>>(),
        )?;
    }
    Ok(0)
}

pub fn stop(run: &str, output: Output) -> Result<u8> {
    let mut client =
        Client::find()?.with_context(|| format!("no run {} is active", text::visible(run)))?;
    client.request(&Request::Stop {
        run: run.trim().to_lowercase(),
    })?;
    if output.json {
        print_json(&json!({ "run": run, "stopped": true }))?;
    } else {
        say(format_args!("stopped run {run}"));
    }
    Ok(0)
}

#[derive(Serialize)]
struct Refusal {
    #[serde(flatten)]
    first: Event,
    count: usize,
}

pub fn why(id: Option<String>, output: Output) -> Result<u8> {
    let Recorded { run, has_start } = match id {
        Some(id) => find_run(Recall::Start(id.trim().to_lowercase()))?.with_context(|| {
            let id = text::visible(&id);
            format!(
                "the journal has no run {id}; past [journal] max_size, it drops its oldest entries"
            )
        })?,
        None => match find_run(Recall::LatestStartIn(
            Project::here()?.context.workspace.map(text::visible),
        ))? {
            Some(recorded) => recorded,
            None => find_run(Recall::LatestStart)?.context("the journal has no run")?,
        },
    };
    let is_of_a_call = |event: &Event| {
        use EventName::{Check, Exec, File, Network, Socket, Trace};
        matches!(event.event, Exec | File | Socket | Network | Trace | Check)
    };
    let mut refusals: Vec<Refusal> = Vec::new();
    for event in recall(Recall::Refusals(run.id.clone()))?
        .into_iter()
        .filter(is_of_a_call)
    {
        let is_same = |known: &&mut Refusal| {
            (&known.first.details.what, &known.first.details.remedy)
                == (&event.details.what, &event.details.remedy)
        };
        match refusals.iter_mut().rev().take(1000).find(is_same) {
            Some(known) => known.count += 1,
            None => refusals.push(Refusal {
                first: event,
                count: 1,
            }),
        }
    }
    if output.json {
        print_json(
            &json!({ "run": run.id, "command": run.launch.command, "refusals": refusals, "complete": has_start }),
        )?;
        return Ok(0);
    }
    if has_start {
        let Launch {
            folder, command, ..
        } = &run.launch;
        print(format_args!(
            "Run {}, started {} in {folder}: {command}",
            run.id,
            local_time(run.started)
        ))?;
    } else {
        let time = local_time(run.started);
        print(format_args!(
            "Run {}, last seen {time}. Its start is no longer in the journal, so earlier refusals may be missing.",
            run.id
        ))?;
    }
    if refusals.is_empty() {
        print(if has_start {
            "warden refused nothing."
        } else {
            "What is left of it has no refusal."
        })?;
    }
    if run.launch.kernel_files {
        print(
            "With --files kernel, the kernel refuses files unseen: try `warden check file PATH read`.",
        )?;
    }
    for Refusal {
        first: Event { details, .. },
        count,
    } in refusals
    {
        let times = if count > 1 {
            format!(" ({count} times)")
        } else {
            String::new()
        };
        let [what, reason, rule, remedy] =
            [details.what, details.reason, details.rule, details.remedy]
                .map(|field| text::visible(field.unwrap_or_default()));
        print(format_args!(
            "\n{what}{times}\n  why:  {reason}\n  rule: {rule}\n  next: {remedy}"
        ))?;
    }
    Ok(0)
}
