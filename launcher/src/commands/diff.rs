//! `warden diff`: what a run changed, as a patch.

use std::ffi::OsString;

use anyhow::{Context, Result};
use bstr::BString;
use clap::ColorChoice;
use serde_json::json;
use warden_client::gate::Gate;
use warden_client::output::{print, print_json, say};
use warden_client::project::Project;
use warden_client::terminal::card::{self, Style};
use warden_host::bytes_of;
use warden_layer::Layer;
use warden_policy::{Access, Category, Policy, paths};
use warden_protocol::text::{self, name_of};
use warden_protocol::{Apart, Changes, CheckpointId, Control, Controlled, FileChange, unexpected};
use warden_undo::{DiffOptions, Record};

use super::changes::{Chosen, Subject, closing_note, resolved};
use super::layers::policy_of;
use crate::cli::Diff;

/// How many of git's own files are named.
const MAX_OF_GIT: usize = 10;

/// What a line of a patch is.
#[derive(Clone, Copy, PartialEq)]
pub enum PatchLine {
    /// The names of its two sides.
    Names,
    Hunk,
    Removed,
    Added,
    Other,
}

pub fn patch_lines(patch: &str) -> impl Iterator<Item = (PatchLine, &str)> {
    patch.lines().enumerate().map(|(number, line)| {
        let kind = match line.bytes().next() {
            Some(b'-' | b'+') if number < 2 => PatchLine::Names,
            Some(b'@') => PatchLine::Hunk,
            Some(b'-') => PatchLine::Removed,
            Some(b'+') => PatchLine::Added,
            _ => PatchLine::Other,
        };
        (kind, line)
    })
}

pub fn heading(change: &FileChange) -> String {
    let remarks = [
        change.is_folder.then(|| "/".to_owned()),
        change
            .modes
            .map(|(old, new)| format!(" (mode {old:o} → {new:o})")),
        change.is_edited.then(|| " (edited outside the run)".into()),
        change.is_undone.then(|| " (undone)".into()),
        change.apart.map(|apart| match apart {
            Apart::Protected => " (apart: protected)".into(),
            Apart::Outside => " (apart: outside the workspace)".into(),
            Apart::Denied => " (apart: denied, so never applied)".into(),
        }),
    ];
    let remarks: String = remarks.into_iter().flatten().collect();
    format!("{:10} {}{remarks}", name_of(&change.change), change.path)
}

fn painted(patch: &str, style: Style) -> String {
    let paint = |(kind, line)| match kind {
        PatchLine::Hunk => style.paint(card::CYAN, line),
        PatchLine::Removed => style.paint(card::RED, line),
        PatchLine::Added => style.paint(card::GREEN, line),
        PatchLine::Names | PatchLine::Other => line.into(),
    };
    patch_lines(patch).map(|line| paint(line) + "\n").collect()
}

pub fn print_changes(all: &Changes, style: Style) -> Result<()> {
    let Changes { changes, git, .. } = all;
    for change in changes {
        print(style.paint(card::BOLD, &heading(change)))?;
        if let Some(patch) = &change.patch {
            print(painted(patch, style))?;
        }
    }
    if !git.is_empty() {
        print(style.paint(
            card::BOLD,
            &format!("Git's own state, in {}:", text::counted(git.len(), "file")),
        ))?;
    }
    let is_telling = |FileChange { path, .. }: &&FileChange| {
        !path.contains("/logs/")
            && ["/refs/", "/index", "/HEAD", "/packed-refs"]
                .iter()
                .any(|part| path.contains(part))
    };
    for change in git.iter().filter(is_telling).take(MAX_OF_GIT) {
        print(format_args!("  {}", heading(change)))?;
    }
    if let Some(note) = closing_note(all) {
        print(style.paint(card::YELLOW, &note))?;
    }
    Ok(())
}

/// Why the owner is not shown this file's content, unless they have named it.
fn withheld(policy: &Policy, chosen: &Chosen, path: &BString) -> Option<&'static str> {
    let is_secret = policy.file(path, Access::Read).category == Category::Secret;
    (is_secret && !chosen.only.contains(path)).then_some(warden_undo::SECRET)
}

fn changes_in_layer(
    chosen: &Chosen,
    layer: &Layer,
    since: CheckpointId,
    patch_budget: Option<usize>,
) -> Result<Changes> {
    let policy = policy_of(layer)?;
    let options = DiffOptions {
        only: &chosen.only,
        patch_budget,
        withheld: &|path| withheld(&policy, chosen, path),
        is_live: false,
    };
    layer.diff(&policy, since, &options)
}

/// What is in the chosen run's layer, or else in a record of its own. `patch_budget` is how many bytes of patches to give, if any.
pub fn changes_in(
    chosen: &Chosen,
    record: Option<&Record>,
    patch_budget: Option<usize>,
) -> Result<Changes> {
    if let Some(layer) = &chosen.layer {
        return changes_in_layer(chosen, layer, 0, patch_budget);
    }
    let Some(record) = record else {
        return Ok(Changes::default());
    };
    let policy = Project::here().and_then(|mut project| {
        let layers = project.layers(None)?;
        project.compile(&layers.sources)
    });
    Ok(record.diff(&DiffOptions {
        only: &chosen.only,
        patch_budget,
        withheld: &|path| withheld(policy.as_ref().ok()?, chosen, path),
        is_live: chosen.store.is_in_use(&chosen.id),
    })?)
}

fn ask_gate(
    gate: &mut Gate,
    since: CheckpointId,
    only: Vec<BString>,
    has_patches: bool,
) -> Result<Changes> {
    match gate.ask(Control::Diff {
        since,
        only,
        has_patches,
    })? {
        Controlled::Changes(changes) => Ok(changes),
        _ => Err(unexpected().into()),
    }
}

/// Gives the run too.
fn changes_since(
    words: &[OsString],
    since: CheckpointId,
    has_patches: bool,
) -> Result<(String, Changes)> {
    if let Some(mut gate) = Gate::of_this_run()? {
        let folder = bytes_of(std::env::current_dir().context("cannot find the current folder")?);
        let paths = words.iter().filter(|word| **word != *gate.run);
        let only = paths
            .map(|word| resolved(&paths::join(&folder, &bytes_of(word))))
            .collect();
        let changes = ask_gate(&mut gate, since, only, has_patches)?;
        return Ok((gate.run, changes));
    }
    let chosen = Chosen::new(words, Subject::Run)?;
    let changes = if let Some(mut gate) = chosen.gate()? {
        ask_gate(&mut gate, since, chosen.only.clone(), has_patches)?
    } else if let Some(layer) = &chosen.layer {
        changes_in_layer(&chosen, layer, since, has_patches.then_some(usize::MAX))?
    } else if let Some(mut record) = chosen.concluded()? {
        changes_in(
            &chosen,
            Some(&record.since_in_ended(since)?),
            has_patches.then_some(usize::MAX),
        )?
    } else {
        chosen.ensure_start(since)?;
        Changes::default()
    };
    Ok((chosen.id, changes))
}

pub fn diff(options: Diff) -> Result<u8> {
    let words = &options.scope.words;
    let (run, changes, nothing) = match options.since {
        Some(since) => {
            let (run, changes) = changes_since(words, since, !options.stat)?;
            let place = if words.iter().all(|word| *word == *run) {
                ""
            } else {
                " there"
            };
            let nothing = format!("run {run} has changed nothing{place} since checkpoint {since}");
            (run, changes, nothing)
        }
        None => {
            let chosen = Chosen::new(words, Subject::LastChanges)?;
            let changes = changes_in(
                &chosen,
                chosen.record.as_ref(),
                (!options.stat).then_some(usize::MAX),
            )?;
            if let Some(damage) = chosen.layer.as_ref().and_then(Layer::damage) {
                say(damage);
            }
            let nothing = chosen.nothing();
            (chosen.id, changes, nothing)
        }
    };
    if options.output.json {
        let Changes {
            changes,
            git,
            unsaved,
            left,
        } = changes;
        print_json(
            &json!({ "run": run, "changes": changes, "git": git, "unsaved": unsaved, "left": left }),
        )?;
        return Ok(0);
    }
    let style = match options.color {
        ColorChoice::Auto => Style::of_output(),
        choice => Style {
            colour: choice == ColorChoice::Always,
            ..Style::PLAIN
        },
    };
    print_changes(&changes, style)?;
    if changes.changes.is_empty() && changes.git.is_empty() {
        say(nothing);
    }
    Ok(0)
}
