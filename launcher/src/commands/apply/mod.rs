//! `warden apply`: previews, asks, and takes an isolated run's work into the real files.

mod branch;
mod carry_out;
mod commits;
mod files;
mod git;
mod plan;
mod preview;
mod refs;
mod request;

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use bstr::BString;
use warden_client::journal;
use warden_client::output::say;
use warden_client::project::Project;
use warden_client::terminal::confirm;
use warden_host::{as_path, bytes_of};
use warden_layer::{Layer, Layers, Mark};
use warden_policy::paths;
use warden_protocol::{Details, EventName, exit, text};

use self::plan::Plan;
use self::request::Request;
use super::changes::{looks_like_id, resolved};
use super::layers::{open_layers, policy_of};
use crate::cli::Apply;

/// The layer that the words name, or else this workspace's last that holds work; and the paths among the words.
fn choose(layers: &Layers, words: &[OsString]) -> Result<(Layer, Vec<BString>)> {
    ensure!(
        words.iter().all(|word| !word.is_empty()),
        "an empty argument names neither a run nor a path"
    );
    let project = Project::here()?;
    let first = words
        .first()
        .map(|word| word.to_string_lossy().trim().to_lowercase());
    let named = first
        .as_ref()
        .map(|run| layers.find(run))
        .transpose()?
        .flatten();
    let given = &words[usize::from(named.is_some())..];
    let place = |word| resolved(&paths::join(&bytes_of(&project.folder), &bytes_of(word)));
    let only = given.iter().map(place).collect();
    if let Some(layer) = named {
        return Ok((layer, only));
    }
    let first = first.filter(|word| !project.folder.join(word).exists());
    let mut runs = layers.all().into_iter().flat_map(|layer| layer.runs());
    if let Some(run) = runs.find(|run| {
        first
            .as_ref()
            .is_some_and(|word| word.len() > 2 && run.starts_with(word))
    }) {
        bail!("give the run's whole name, as in `warden apply {run}`");
    }
    if let Some(run) = first.filter(|word| looks_like_id(word.as_bytes())) {
        bail!(
            "run {run} has no layer: it was not isolated, or has been discarded. `warden status` lists those that hold work"
        );
    }
    let workspace = project.context.workspace.as_ref().map(|top| top.as_slice());
    let here = layers
        .all()
        .into_iter()
        .filter(|layer| layer.header.workspace() == workspace);
    let last = here.max_by_key(|layer| layer.marked(Mark::Settled).is_none());
    Ok((
        last.context("there has been no isolated run in this workspace")?,
        only,
    ))
}

/// How an apply has ended.
struct Ending {
    status: u8,
    /// Its record in the undo store, if it changed anything.
    undo: Option<String>,
}

impl Ending {
    fn unchanged(status: u8, why: &str) -> Self {
        say(format_args!("nothing was changed: {why}"));
        Self { status, undo: None }
    }
}

/// Gives the ending, unless the owner wants it carried out. Then it gives whether that includes what is listed apart.
fn ask(plan: &Plan<'_>, request: &Request<'_>) -> Result<Result<bool, Ending>> {
    let no_terminal = || {
        Ending::unchanged(
            exit::NO_TERMINAL,
            "there is no terminal to ask on; --yes goes ahead",
        )
    };
    if plan.has_work() {
        match confirm("Go ahead?")? {
            Some(true) => {}
            Some(false) => return Ok(Err(Ending::unchanged(exit::DECLINED, "you declined"))),
            None => return Ok(Err(no_terminal())),
        }
    }
    if plan.offered(request).next().is_none() {
        return Ok(Ok(false));
    }
    preview::print_offered(plan, request)?;
    Ok(match confirm("Take these too? They were listed apart.")? {
        Some(false) if !plan.has_work() => Err(Ending::unchanged(exit::DECLINED, "you declined")),
        None if !plan.has_work() => Err(Ending::unchanged(
            exit::NO_TERMINAL,
            "what is listed apart is taken only on a terminal",
        )),
        answer => Ok(answer == Some(true)),
    })
}

fn decide<'a>(plan: &mut Plan<'a>, request: &mut Request<'a>, options: &Apply) -> Result<Ending> {
    if !options.output.json {
        preview::print(plan, request)?;
    }
    if let Some(why) = plan.obstacle(request) {
        return Ok(Ending::unchanged(exit::FAILURE, &why));
    }
    let is_offering = plan.offered(request).next().is_some();
    if options.yes && is_offering && !plan.has_work() {
        return Ok(Ending::unchanged(
            exit::FAILURE,
            "--yes never takes what is listed apart; leave it out, and answer on a terminal",
        ));
    }
    if !options.yes && (plan.has_work() || is_offering) {
        match ask(plan, request)? {
            Ok(takes_apart) => request.takes_apart = takes_apart,
            Err(ending) => return Ok(ending),
        }
        // Something may have been edited while the question waited.
        *plan = Plan::make(request)?;
        if let Some(why) = plan.obstacle(request) {
            preview::print_conflicts(plan, request)?;
            return Ok(Ending::unchanged(exit::FAILURE, &why));
        }
    }
    let (run, has_work) = (request.layer.name(), plan.has_work());
    let id = carry_out::carry_out(plan, request)?;
    if !has_work {
        say(format_args!("there is nothing to apply of run {run}"));
        return Ok(Ending {
            status: 0,
            undo: None,
        });
    }
    let target = request
        .branch
        .map(|branch| format!(", to the branch {}", text::visible(branch)))
        .unwrap_or_default();
    let details = Details {
        what: Some(format!("run {run}{target}, as {id}")),
        concerns: Some(run),
        folder: request.layer.header.workspace().map(text::visible),
        ..Details::default()
    };
    let files: Vec<_> = request
        .layer
        .changed_files(&plan.taken)
        .into_keys()
        .collect();
    journal::note(EventName::Apply, details, &files);
    say(format_args!("applied; `warden undo {id}` takes that back"));
    Ok(Ending {
        status: 0,
        undo: Some(id),
    })
}

pub fn apply(options: &Apply) -> Result<u8> {
    let (layers, state) = open_layers()?;
    let (layer, only) = choose(&layers, &options.scope.words)?;
    let _locks = (layer.lock()?, layers.take_turn()?);
    if let Some(top) = layer
        .header
        .workspace()
        .filter(|top| !as_path(top).is_dir())
    {
        bail!(
            "{} is gone: if you moved it, move it back first",
            text::visible(top)
        );
    }
    if let Some(damage) = layer.damage().filter(|_| !options.force) {
        bail!(
            "{damage}. Look at `warden diff {}`, and then --force applies it",
            layer.name()
        );
    }
    let policy = policy_of(&layer)?;
    let mut request = Request {
        layer: &layer,
        policy: &policy,
        state: &state,
        only: &only,
        branch: options.branch.as_deref(),
        is_forced: options.force,
        takes_apart: false,
    };
    let mut plan = Plan::make(&request)?;
    let ending = decide(&mut plan, &mut request, options)?;
    if options.output.json {
        preview::print_as_json(&plan, &request, ending.undo.as_deref())?;
    }
    Ok(ending.status)
}
