//! `warden status`: what is running, what waits for the owner, and what needs attention.

use anyhow::Result;
use serde_json::json;
use warden_client::args::Output;
use warden_client::gate::{active_runs, waiting_cards};
use warden_client::output::{print, print_json};
use warden_journal::alerts;
use warden_protocol::text::{self, counted};
use warden_protocol::{Reply, Request, daemon, unexpected};

use super::layers::unapplied;
use super::runs::{Listed, print_runs};

const MAX_SUBJECT: usize = 100;

pub fn status(output: Output) -> Result<u8> {
    let Reply::Status(service) = daemon::connect()?.request(&Request::Status)? else {
        return Err(unexpected().into());
    };
    let runs: Vec<_> = active_runs()?.into_iter().map(Listed::live).collect();
    let cards = waiting_cards()?;
    let problems = service.problems();
    let unapplied = unapplied()?;
    if output.json {
        print_json(&json!({
            "mode": service.mode, "devices": service.devices, "runs": runs, "questions": cards, "unapplied": unapplied, "problems": problems,
        }))?;
        return Ok(0);
    }
    print(format_args!(
        "warden is in {} mode, with {}, {} waiting and {} paired.",
        text::name_of(&service.mode),
        counted(runs.len(), "active run"),
        counted(cards.len(), "question"),
        counted(service.devices, "phone")
    ))?;
    if !runs.is_empty() {
        print("")?;
        print_runs(&runs)?;
    }
    if !cards.is_empty() {
        print("\nAnswer these with `warden approve ID` or `warden deny ID`:")?;
    }
    for card in &cards {
        let what = text::shortened(text::visible(&card.question.what), MAX_SUBJECT);
        print(format_args!("  {}  {what} (run {})", card.id, card.run))?;
    }
    if !unapplied.is_empty() {
        print(
            "\nTake the work of these isolated runs with `warden apply RUN`, or drop it with `warden discard RUN`:",
        )?;
    }
    for layer in &unapplied {
        let place = layer.workspace.as_deref().unwrap_or("no workspace");
        let remark = if layer.damaged {
            " (may be damaged)"
        } else {
            ""
        };
        print(format_args!(
            "  {}  {}  {place}  {}{remark}",
            layer.run,
            text::local_time(layer.began),
            text::shortened(layer.command.clone().unwrap_or_default(), MAX_SUBJECT)
        ))?;
    }
    for problem in &problems {
        print(format_args!("Needs attention: {}", text::visible(problem)))?;
    }
    if !service.alerts.is_empty() {
        print(alerts::ADVICE)?;
    }
    Ok(0)
}
