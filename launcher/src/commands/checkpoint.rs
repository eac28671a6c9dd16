//! `warden checkpoint`: marks a moment of a live run, and lists those of any run.

use anyhow::Result;
use warden_client::args::Output;
use warden_client::gate::Gate;
use warden_client::output::{print_json, print_table, say};
use warden_protocol::text::{self, local_time};
use warden_protocol::{Checkpoint, Control, Controlled, Recall, unexpected};

use super::changes::{Chosen, live_gate};
use super::recorded::recorded_run;
use crate::cli::{self, CheckpointAction};

fn of_gate(gate: &mut Gate) -> Result<Vec<Checkpoint>> {
    match gate.ask(Control::Checkpoints)? {
        Controlled::Checkpoints(all) => Ok(all),
        _ => Err(unexpected().into()),
    }
}

fn of_run(run: Option<String>) -> Result<Vec<Checkpoint>> {
    if Gate::of_this_run()?.is_some() {
        return of_gate(&mut live_gate(run)?);
    }
    let chosen = Chosen::run(run.as_deref())?;
    if let Some(mut gate) = chosen.gate()? {
        return of_gate(&mut gate);
    }
    if let Some(layer) = &chosen.layer {
        return Ok(layer.checkpoints());
    }
    if let Some(unfinished) = chosen.store.unfinished(&chosen.id) {
        say(unfinished.advice(&chosen.id));
    }
    Ok(match chosen.concluded()? {
        Some(record) => record.checkpoints(),
        None => {
            let run = recorded_run(Recall::Start(chosen.id))?;
            Vec::from_iter(run.map(|run| warden_undo::start_checkpoint(run.started)))
        }
    })
}

fn list(run: Option<String>, output: Output) -> Result<()> {
    let all = of_run(run)?;
    if output.json {
        return print_json(&all);
    }
    let mut rows = vec![["ID", "TIME", "FOR", "LABEL"].map(String::from)];
    for Checkpoint {
        id,
        time,
        label,
        cause,
    } in all
    {
        rows.push([
            id.to_string(),
            local_time(time),
            text::name_of(&cause),
            text::visible(label),
        ]);
    }
    print_table(&rows)
}

fn take(options: cli::Checkpoint) -> Result<()> {
    let mut gate = live_gate(options.live.run)?;
    let label = options
        .message
        .map(|label| label.to_string_lossy().into_owned());
    let Controlled::Checkpoint(taken) = gate.ask(Control::Checkpoint { label })? else {
        return Err(unexpected().into());
    };
    if options.live.output.json {
        return print_json(&taken);
    }
    let id = taken.id;
    say(format_args!(
        "took checkpoint {id} of run {}; `warden diff --since {id}` shows what changes after it",
        gate.run
    ));
    Ok(())
}

pub fn checkpoint(options: cli::Checkpoint) -> Result<u8> {
    match options.action {
        Some(CheckpointAction::List { run }) => list(run, options.live.output)?,
        None => take(options)?,
    }
    Ok(0)
}
