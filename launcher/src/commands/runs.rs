//! `warden runs`, `warden stop` and `warden why`.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use warden_protocol::{
    Client, Entry, Event, EventName, Filter, Launch, Recall, Reply, Request, Run, text, unexpected,
};

use super::audit::{read_journal, recall};
use super::{local_time, print, print_json, print_table};
use crate::cli::Output;
use crate::project::Project;
use crate::say;

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    run: Run,
    active: bool,
}

fn started(Event { time, run, uid, details, .. }: Event) -> Option<Run> {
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
    Some(Run { id: run?, uid: uid?, started: time, launcher_pid, gate_pid: None, exit_status: None, launch })
}

/// One run in the journal, as it started.
pub fn recorded_run(start: Recall) -> Result<Option<Run>> {
    Ok(recall(start)?.pop().and_then(started))
}

/// Every run in the journal, oldest first.
fn recorded_runs() -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    let filter = Filter { events: vec![EventName::RunStart, EventName::RunEnd], ..Filter::default() };
    read_journal(None, Some(filter), |Entry { event, .. }| {
        if event.event == EventName::RunStart {
            runs.extend(started(event));
        } else if let Some(run) = runs.iter_mut().rfind(|run| event.run.as_ref() == Some(&run.id)) {
            run.exit_status = event.details.exit_status;
        }
        Ok(())
    })?;
    Ok(runs)
}

pub fn list(all: bool, output: Output) -> Result<u8> {
    let active = match Client::find()?.map(|mut client| client.request(&Request::Runs)).transpose()? {
        Some(Reply::Runs(runs)) => runs,
        Some(_) => return Err(unexpected().into()),
        None => Vec::new(),
    };
    let mut ended = if all { recorded_runs()? } else { Vec::new() };
    ended.retain(|run| !active.iter().any(|live| live.id == run.id));
    let ended = ended.into_iter().map(|run| Listed { run, active: false });
    let runs: Vec<Listed> = ended.chain(active.into_iter().map(|run| Listed { run, active: true })).collect();
    if output.json {
        print_json(&runs)?;
    } else if runs.is_empty() {
        say(if all { "there has been no run" } else { "no run is active; --all lists the ended ones" });
    } else {
        let row = |Listed { run, active }: Listed| {
            let state = match (active, run.exit_status) {
                (true, None) => "running".into(),
                (true, Some(_)) => "background".into(),
                (false, status) => status.map_or("ended".into(), |status| format!("exit {status}")),
            };
            [
                run.id,
                local_time(run.started),
                state,
                run.launch.folder,
                text::shortened(run.launch.command, 100),
            ]
        };
        let header = ["RUN", "STARTED", "STATE", "FOLDER", "COMMAND"].map(String::from);
        print_table(&[header].into_iter().chain(runs.into_iter().map(row)).collect::<Vec<_>>())?;
    }
    Ok(0)
}

pub fn stop(run: &str, output: Output) -> Result<u8> {
    let mut client = Client::find()?.with_context(|| format!("no run {} is active", text::visible(run)))?;
    client.request(&Request::Stop { run: run.trim().to_lowercase() })?;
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
    let run = match id {
        Some(id) => recorded_run(Recall::Start(id.to_lowercase()))?
            .with_context(|| format!("the journal has no run {}", text::visible(&id)))?,
        None => {
            match recorded_run(Recall::LatestStartIn(Project::here()?.context.workspace.map(text::visible)))?
            {
                Some(run) => run,
                None => recorded_run(Recall::LatestStart)?.context("there has been no run")?,
            }
        }
    };
    let is_of_a_call = |event: &Event| {
        use EventName::{Check, Exec, File, Network, Socket, Trace};
        matches!(event.event, Exec | File | Socket | Network | Trace | Check)
    };
    let mut refusals: Vec<Refusal> = Vec::new();
    for event in recall(Recall::Refusals(run.id.clone()))?.into_iter().filter(is_of_a_call) {
        let is_same = |known: &&mut Refusal| {
            (&known.first.details.what, &known.first.details.remedy)
                == (&event.details.what, &event.details.remedy)
        };
        match refusals.iter_mut().rev().take(1000).find(is_same) {
            Some(known) => known.count += 1,
            None => refusals.push(Refusal { first: event, count: 1 }),
        }
    }
    if output.json {
        print_json(&json!({ "run": run.id, "command": run.launch.command, "refusals": refusals }))?;
        return Ok(0);
    }
    print(format_args!(
        "Run {}, started {} in {}: {}",
        run.id,
        local_time(run.started),
        run.launch.folder,
        run.launch.command
    ))?;
    if refusals.is_empty() {
        print("warden refused nothing.")?;
    }
    if run.launch.kernel_files {
        print("With --files kernel, the kernel refuses files unseen: try `warden check file PATH read`.")?;
    }
    for Refusal { first: Event { details, .. }, count } in refusals {
        let times = if count > 1 { format!(" ({count} times)") } else { String::new() };
        let [what, reason, rule, remedy] = [details.what, details.reason, details.rule, details.remedy]
            .map(|field| text::visible(field.unwrap_or_default()));
        print(format_args!("\n{what}{times}\n  why:  {reason}\n  rule: {rule}\n  next: {remedy}"))?;
    }
    Ok(0)
}
