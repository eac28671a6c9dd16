//! `warden runs`, `pause`, `resume` and `stop`.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use warden_client::args::Output;
use warden_client::gate::{Gate, active_runs};
use warden_client::output::{print_json, print_table, say};
use warden_policy::resources::{amount, describe};
use warden_protocol::text::local_time;
use warden_protocol::{Client, Control, PausedBy, Request, Resource, Run, RunState, text};

use super::changes::live_gate;
use super::recorded::recorded_runs;
use crate::cli::LiveRun;

const MAX_COMMAND: usize = 100;

#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub run: Run,
    pub active: bool,
    #[serde(flatten)]
    pub state: Option<RunState>,
}

impl Listed {
    pub fn live(run: Run) -> Self {
        Self {
            state: Gate::state_of(&run.id),
            run,
            active: true,
        }
    }

    pub fn ended(run: Run) -> Self {
        Self {
            run,
            active: false,
            state: None,
        }
    }

    pub fn standing(&self) -> String {
        let paused = self.state.as_ref().and_then(|state| state.paused);
        match (paused, self.active, self.run.exit_status) {
            (Some(PausedBy::Owner), ..) => "paused".into(),
            (Some(PausedBy::Ceiling(resource)), ..) => {
                format!("paused ({})", text::name_of(&resource))
            }
            (_, true, None) if self.run.launch.away => "running (away)".into(),
            (_, true, None) => "running".into(),
            (_, true, Some(_)) => "background".into(),
            (_, false, Some(status)) => format!("exit {status}"),
            (_, false, None) => "ended".into(),
        }
    }

    fn row(&self) -> [String; 7] {
        let usage = self.state.as_ref().map(|RunState { usage, .. }| {
            format!(
                "{}, {}, {}, {} disk, {}",
                amount(Resource::Time, usage.seconds),
                amount(Resource::Memory, usage.memory),
                describe(Resource::Processes, usage.processes),
                amount(Resource::Disk, usage.disk),
                describe(Resource::Requests, usage.requests)
            )
        });
        let Run {
            id,
            user,
            started,
            launch,
            ..
        } = &self.run;
        let command = match launch.command.as_str() {
            "" => "(its start is no longer in the journal)".into(),
            command => text::shortened(command.into(), MAX_COMMAND),
        };
        [
            id.clone(),
            text::visible(user),
            local_time(*started),
            self.standing(),
            usage.unwrap_or("-".into()),
            launch.folder.clone(),
            command,
        ]
    }
}

pub fn print_runs(runs: &[Listed]) -> Result<()> {
    let mut rows = vec![
        [
            "RUN", "USER", "STARTED", "STATE", "USAGE", "FOLDER", "COMMAND",
        ]
        .map(String::from),
    ];
    rows.extend(runs.iter().map(Listed::row));
    print_table(&rows)
}

pub fn list(all: bool, output: Output) -> Result<u8> {
    let active = active_runs()?;
    let mut ended = if all { recorded_runs()? } else { Vec::new() };
    ended.retain(|run| !active.iter().any(|live| live.id == run.id));
    let ended = ended.into_iter().map(Listed::ended);
    let runs: Vec<Listed> = ended.chain(active.into_iter().map(Listed::live)).collect();
    if output.json {
        print_json(&runs)?;
    } else if !runs.is_empty() {
        print_runs(&runs)?;
    } else if all {
        say("there has been no run");
    } else {
        say("no run is active; --all lists the ended ones");
    }
    Ok(0)
}

fn set_paused(LiveRun { run, output }: LiveRun, is_paused: bool) -> Result<u8> {
    let mut gate = live_gate(run)?;
    gate.ask(if is_paused {
        Control::Pause
    } else {
        Control::Resume
    })?;
    let run = gate.run;
    if output.json {
        print_json(&json!({ "run": run, "paused": is_paused }))?;
    } else if is_paused {
        say(format_args!(
            "paused run {run}; `warden resume {run}` lets it go on"
        ));
    } else {
        say(format_args!("run {run} goes on"));
    }
    Ok(0)
}

pub fn pause(options: LiveRun) -> Result<u8> {
    set_paused(options, true)
}

pub fn resume(options: LiveRun) -> Result<u8> {
    set_paused(options, false)
}

/// Whether `--all` takes in what belongs to this account. For root, it takes in everyone's.
pub fn is_callers(uid: u32) -> bool {
    let caller = rustix::process::geteuid();
    caller.is_root() || caller.as_raw() == uid
}

fn stop_one(run: &str) -> Result<()> {
    let mut client =
        Client::find()?.with_context(|| format!("no run {} is active", text::visible(run)))?;
    client.request(&Request::Stop {
        run: run.trim().to_lowercase(),
    })?;
    Ok(())
}

fn stop_all(output: Output) -> Result<u8> {
    let mut stopped = Vec::new();
    for run in active_runs()?.into_iter().filter(|run| is_callers(run.uid)) {
        match stop_one(&run.id) {
            Ok(()) => stopped.push(run.id),
            Err(error) if active_runs()?.iter().any(|other| other.id == run.id) => {
                return Err(error);
            }
            // It has ended meanwhile.
            Err(_) => {}
        }
    }
    if output.json {
        print_json(&json!({ "runs": stopped, "stopped": true }))?;
    } else {
        say(format_args!(
            "stopped {}",
            text::counted(stopped.len(), "run")
        ));
    }
    Ok(0)
}

/// With no `run`, every run of the caller's.
pub fn stop(run: Option<String>, output: Output) -> Result<u8> {
    let Some(run) = run else {
        return stop_all(output);
    };
    stop_one(&run)?;
    if output.json {
        print_json(&json!({ "run": run, "stopped": true }))?;
    } else {
        say(format_args!("stopped run {run}"));
    }
    Ok(0)
}
