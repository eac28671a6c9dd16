//! `warden why`: what a run was refused, and how to allow it.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use warden_client::args::Output;
use warden_client::gate::waiting_cards;
use warden_client::journal::recall;
use warden_client::output::{print, print_json};
use warden_client::project::Project;
use warden_protocol::text::local_time;
use warden_protocol::{Event, Launch, Recall, text};

use super::history::{History, is_of_a_call, times};
use super::recorded::{Recorded, find_run, named_run};

#[derive(Serialize)]
struct Refusal {
    #[serde(flatten)]
    first: Event,
    count: usize,
}

pub fn why(id: Option<String>, output: Output) -> Result<u8> {
    let Recorded { run, has_start } = match id {
        Some(id) => named_run(&id)?,
        None => match find_run(Recall::LatestStartIn(
            Project::here()?.context.workspace.map(text::visible),
        ))? {
            Some(recorded) => recorded,
            None => find_run(Recall::LatestStart)?.context("the journal has no run")?,
        },
    };
    let waiting = waiting_cards()?;
    let history = History::of(&run.id)?;
    let mut refusals: Vec<Refusal> = Vec::new();
    for mut event in recall(Recall::Refusals(run.id.clone()))? {
        if !is_of_a_call(event.event) {
            continue;
        }
        let details = &mut event.details;
        if let Some(gone) = details
            .card
            .take_if(|id| !waiting.iter().any(|card| card.id == *id))
        {
            details.remedy = Some(history.fate_of(&gone).into());
        }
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
    for incident in &history.incidents {
        print(format_args!(
            "At {} {}.",
            local_time(incident.time),
            incident.what
        ))?;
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
        let times = times(count);
        let [what, reason, rule, remedy] =
            [details.what, details.reason, details.rule, details.remedy]
                .map(|field| text::visible(field.unwrap_or_default()));
        print(format_args!(
            "\n{what}{times}\n  why:  {reason}\n  rule: {rule}\n  next: {remedy}"
        ))?;
    }
    Ok(0)
}
