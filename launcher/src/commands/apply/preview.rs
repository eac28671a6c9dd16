//! Prints what an apply would do, what is listed apart, and what is in its way.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use warden_client::output::{print as print_line, print_json};
use warden_client::terminal::card::Style;
use warden_layer::{Change, Layer, Source, Step};
use warden_policy::git::git_folder;
use warden_policy::isolation::Standing;
use warden_protocol::text::{self, name_of};
use warden_protocol::{Changes, FileChange};
use warden_undo::Bytes;

use super::plan::Plan;
use super::request::Request;
use crate::commands::changes::left_note;
use crate::commands::diff::print_changes;

/// How many paths a preview names, and how many of those that are listed apart.
const MAX_LINES: usize = 200;
const MAX_APART: usize = 20;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Create,
    Update,
    /// The owner has changed other lines of it.
    Merge,
    Delete,
}

/// Folders are named only where nothing in them is.
fn actions(plan: &Plan<'_>, layer: &Layer) -> Vec<(Action, String)> {
    let files = &plan.files;
    let mut actions = Vec::new();
    for Step { path, wanted } in &files.steps {
        let is_new = files.found.get(path).is_none_or(Option::is_none);
        let action = match wanted {
            None => Action::Delete,
            Some(_) if is_new => Action::Create,
            Some(_) if files.merged.contains_key(&Bytes(path.clone())) => Action::Merge,
            Some(_) => Action::Update,
        };
        let holds_steps = warden_layer::beneath(&files.found, path).next().is_some();
        let is_altered = wanted
            .as_ref()
            .is_some_and(|wanted| matches!(wanted.source, Source::InPlace))
            && !is_new;
        let shown = match git_folder(path) {
            Some(folder) if is_new && files.found.contains_key(bstr::BStr::new(folder)) => {
                format!("{}/", layer.header.shown(folder))
            }
            _ if holds_steps && !is_altered => continue,
            _ => layer.header.shown(path),
        };
        actions.push((action, shown));
    }
    actions.dedup_by(|(_, one), (_, other)| one == other);
    actions
}

fn reason(change: &Change) -> &str {
    match &change.standing {
        Standing::Apart(_, reason) => reason,
        _ => "",
    }
}

fn print_some(lines: Vec<String>, most: usize, run: &str) -> Result<()> {
    for line in lines.iter().take(most) {
        print_line(format_args!("  {line}"))?;
    }
    if lines.len() > most {
        print_line(format_args!(
            "  and {} more; `warden diff --stat {run}` lists them",
            lines.len() - most
        ))?;
    }
    Ok(())
}

fn notes(plan: &Plan<'_>) -> Vec<String> {
    let of_git = plan.commits.iter().flat_map(|commits| &commits.notes);
    plan.files.notes.iter().chain(of_git).cloned().collect()
}

pub fn print_conflicts(plan: &Plan<'_>, request: &Request<'_>) -> Result<()> {
    let lines = plan
        .conflicts()
        .into_iter()
        .map(|(subject, why)| format!("conflict {subject}: {why}"));
    print_some(lines.collect(), MAX_LINES, &request.layer.name())
}

pub fn print(plan: &Plan<'_>, request: &Request<'_>) -> Result<()> {
    let (layer, run) = (request.layer, request.layer.name());
    if plan.has_work() || !plan.conflicts().is_empty() {
        print_line(format_args!("Applying run {run}:"))?;
    }
    let lines = actions(plan, layer)
        .into_iter()
        .map(|(action, path)| format!("{:8} {path}", name_of(&action)));
    print_some(lines.collect(), MAX_LINES, &run)?;
    for line in plan.commits.iter().flat_map(|commits| commits.describe()) {
        print_line(format_args!("  git      {line}"))?;
    }
    print_conflicts(plan, request)?;
    print_some(
        notes(plan).iter().map(|note| format!("! {note}")).collect(),
        MAX_LINES,
        &run,
    )?;

    let line = |change: &Change| {
        format!(
            "{:8} {}: {}",
            name_of(&change.effect),
            layer.header.shown(&change.path),
            reason(change)
        )
    };
    let mut apart: Vec<&Change> = Layer::notable(&plan.apart).collect();
    apart.sort_by_key(|change| change.apart());
    if !apart.is_empty() {
        print_line(format_args!(
            "Listed apart, and taken only by `warden apply {run} PATH` on a terminal:"
        ))?;
        print_some(apart.into_iter().map(line).collect(), MAX_APART, &run)?;
    }
    let left: Vec<String> = plan
        .left
        .iter()
        .map(|place| layer.header.shown(place))
        .collect();
    left_note(&left).map_or(Ok(()), print_line)
}

/// Shows in full what the owner is about to be asked to take.
pub fn print_offered(plan: &Plan<'_>, request: &Request<'_>) -> Result<()> {
    let layer = request.layer;
    let shown = |change: &Change| FileChange {
        patch: Some(layer.patch(change)),
        ..layer.describe(change)
    };
    let changes = Changes {
        changes: plan.offered(request).map(shown).collect(),
        ..Changes::default()
    };
    print_changes(&changes, Style::of_output())
}

/// `undo` is the apply's record, if it has changed anything.
pub fn print_as_json(plan: &Plan<'_>, request: &Request<'_>, undo: Option<&str>) -> Result<()> {
    let layer = request.layer;
    let steps = actions(plan, layer)
        .into_iter()
        .map(|(action, path)| json!({ "path": path, "action": action }));
    let refs = plan.commits.iter().flat_map(|commits| {
        commits.updates.iter().map(|update| {
            json!({ "repository": text::visible(&*commits.repository.top), "name": text::visible(&update.name), "old": update.old, "new": update.new })
        })
    });
    let conflicts = plan
        .conflicts()
        .into_iter()
        .map(|(path, reason)| json!({ "path": path, "reason": reason }));
    let apart = Layer::notable(&plan.apart).map(|change| {
        json!({ "path": layer.header.shown(&change.path), "change": change.effect, "apart": change.apart(), "reason": reason(change) })
    });
    print_json(&json!({
        "run": layer.name(),
        "applied": undo.is_some(),
        "undo": undo,
        "steps": Vec::from_iter(steps),
        "refs": Vec::from_iter(refs),
        "conflicts": Vec::from_iter(conflicts),
        "apart": Vec::from_iter(apart),
        "left": Vec::from_iter(plan.left.iter().map(|place| layer.header.shown(place))),
        "notes": notes(plan),
    }))
}
