//! `warden undo`: previews, asks, and puts back what a run changed.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use jiff::Timestamp;
use serde_json::json;
use warden_client::output::{print, print_json, say};
use warden_client::terminal::confirm;
use warden_host::as_path;
use warden_policy::git::git_folder;
use warden_protocol::text::{self, counted};
use warden_protocol::{Client, Reply, Request, exit};
use warden_undo::{Doubt, Edited, Effect, Header, Held, Plan, Record, Saver, Step, Tree, Undoes};

use super::changes::Chosen;
use crate::cli::Undo;

/// How many paths a preview names.
const MAX_LINES: usize = 200;
/// How long a program that has one of the files open is given to close it, and how often that is looked at.
const HOLDER_TIMEOUT: Duration = Duration::from_secs(2);
const HOLDER_POLL: Duration = Duration::from_millis(250);

fn is_active(id: &str) -> bool {
    let runs = Client::find()
        .ok()
        .flatten()
        .and_then(|mut client| client.request(&Request::Runs).ok());
    matches!(runs, Some(Reply::Runs(runs)) if runs.iter().any(|run| run.id == id))
}

/// The record of an undo of this run that was cut short.
fn begun(chosen: &Chosen) -> Result<Option<Record>> {
    let is_begun = |header: &Header| {
        header
            .undoes
            .as_ref()
            .is_some_and(|undoes| undoes.run == chosen.id)
            && !chosen.store.is_sealed(&header.id)
    };
    let Some(header) = chosen
        .store
        .headers()
        .into_iter()
        .map(|(_, header)| header)
        .rfind(is_begun)
    else {
        return Ok(None);
    };
    ensure!(
        !chosen.store.is_in_use(&header.id),
        "another `warden undo` is at work on run {}",
        chosen.id
    );
    chosen.store.record(&header.id)
}

fn action(step: &Step) -> &'static str {
    if step.effect == Effect::Created {
        "remove"
    } else {
        "restore"
    }
}

fn describe_doubt(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Edited => "was edited outside the run",
        Doubt::OpenedByOthers => {
            "may have been edited outside the run: another program had it open for writing meanwhile"
        }
        Doubt::Unwatched => {
            "may have been edited outside the run: warden could not watch it all the time"
        }
    }
}

fn describe_held(chosen: &Chosen, held: &Held) -> String {
    let programs: Vec<_> = held
        .programs
        .iter()
        .map(|(pid, name)| format!("{} (process {pid})", text::visible(name)))
        .collect();
    let holder = if programs.is_empty() {
        "another program".into()
    } else {
        programs.join(", ")
    };
    format!(
        "{} is open for writing in {holder}",
        chosen.shown(&held.path)
    )
}

/// Why the plan must not be carried out, if there is a reason.
fn obstacle(chosen: &Chosen, plan: &Plan, may_have_edits: bool) -> Option<String> {
    if let Some(held) = plan.first_held() {
        return Some(format!(
            "{}. Close it there, and try again",
            describe_held(chosen, held)
        ));
    }
    if may_have_edits {
        return None;
    }
    let (path, doubt) = plan.edited.first_key_value()?;
    Some(format!(
        "{} {}. --skip-edited leaves such paths, and --force overwrites them",
        chosen.shown(path),
        describe_doubt(*doubt)
    ))
}

fn preview(chosen: &Chosen, record: &Record, plan: &Plan) -> Result<()> {
    match &record.header.undoes {
        Some(Undoes { run, .. }) => print(format_args!(
            "Taking back undo {}, which undid {run}:",
            chosen.id
        ))?,
        None => print(format_args!("Undoing run {}:", chosen.id))?,
    }
    let (of_git, steps): (Vec<_>, Vec<_>) = plan
        .steps
        .iter()
        .filter(|step| step.is_notable)
        .partition(|step| git_folder(&step.path).is_some());
    for step in steps.iter().take(MAX_LINES) {
        print(format_args!(
            "  {:8} {}",
            action(step),
            chosen.shown(&step.path)
        ))?;
    }
    if steps.len() > MAX_LINES {
        print(format_args!(
            "  and {} more; `warden diff --stat {}` lists them",
            steps.len() - MAX_LINES,
            chosen.id
        ))?;
    }
    if !of_git.is_empty() {
        print(format_args!(
            "  git      its own files in {} ({})",
            of_git
                .iter()
                .filter_map(|step| git_folder(&step.path))
                .map(|folder| chosen.shown(folder))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
                .join(", "),
            counted(of_git.len(), "file")
        ))?;
    }
    for (path, doubt) in plan.edited.iter().take(MAX_LINES) {
        print(format_args!(
            "  ! {} {}",
            chosen.shown(path),
            describe_doubt(*doubt)
        ))?;
    }
    for held in plan.held.iter().take(MAX_LINES) {
        print(format_args!("  ! {}", describe_held(chosen, held)))?;
    }
    for (paths, remark) in [
        (
            &plan.strays,
            "stays: the run moved it here, and there is no other copy of it",
        ),
        (&plan.lost, "cannot be put back: its content was not saved"),
    ] {
        for path in paths.iter().take(MAX_LINES) {
            print(format_args!("  ! {} {remark}", chosen.shown(path)))?;
        }
    }
    let edited_of_git = || plan.edited.keys().filter(|path| git_folder(path).is_some());
    if edited_of_git().next().is_some() {
        print(
            "  ! git's state goes back whole or not at all: --skip-edited leaves the run's commits and branches",
        )?;
    }
    if edited_of_git().any(|path| path.contains_str("/refs/")) {
        print("  ! a branch was moved outside the run: --force takes those commits off it too")?;
    }
    if let Some(top) = record
        .header
        .workspace()
        .filter(|top| plan.edited.contains_key(*top) && !as_path(top).exists())
    {
        print(format_args!(
            "  ! {} is gone: if you moved it, move it back first",
            text::visible(top)
        ))?;
    }
    if let Some(note) = chosen.unsaved_note() {
        print(note)?;
    }
    Ok(())
}

/// Returns the undo's own id, and the paths that could not be put back.
fn carry_out(
    chosen: &Chosen,
    record: &Record,
    plan: &Plan,
    edited: Edited,
    begun: Option<Record>,
) -> Result<(String, Vec<(BString, io::Error)>)> {
    let is_whole =
        chosen.only.is_empty() && (plan.edited.is_empty() || edited == Edited::Overwrite);
    let undoes = Undoes {
        run: chosen.id.clone(),
        is_whole,
    };
    let fresh = || {
        Header::new(
            &format!("{:08x}", fastrand::u32(..)),
            record.header.workspace(),
            Timestamp::now(),
            Some(undoes),
        )
    };
    let header = begun.map_or_else(fresh, |begun| begun.header);
    let mut saver = Saver::new(chosen.store.clone(), header.clone())?;
    let failures = plan
        .carry_out(record, &mut saver)
        .context("nothing was changed, since what is there now cannot be saved")?;
    let lacks_room = |(_, error): &(_, io::Error)| {
        matches!(
            error.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        )
    };
    // Unsealed, it is finished by the next undo, which would otherwise take it back.
    if !failures.iter().any(lacks_room) {
        saver
            .seal(&mut Tree::new()?)
            .context("the files are back, but this undo could not be recorded in full")?;
    }
    Ok((header.id, failures))
}

pub fn undo(
    Undo {
        scope,
        yes,
        skip_edited,
        force,
        output,
    }: Undo,
) -> Result<u8> {
    let chosen = Chosen::new(&scope)?;
    let id = &chosen.id;
    let is_undo = chosen
        .record
        .as_ref()
        .is_some_and(|record| record.header.undoes.is_some());
    ensure!(
        !(is_active(id) || (is_undo && chosen.store.is_in_use(id))),
        "run {id} is still going; `warden stop {id}` ends it"
    );
    if !is_undo {
        chosen.store.conclude(id)?;
    }
    let begun = begun(&chosen)?;
    let edited = if force {
        Edited::Overwrite
    } else {
        Edited::Skip
    };
    let make_plan = || -> io::Result<Plan> {
        let Some(record) = &chosen.record else {
            return Ok(Plan::default());
        };
        let deadline = Instant::now() + HOLDER_TIMEOUT;
        loop {
            let plan = record.plan(&chosen.only, edited, begun.as_ref())?;
            if plan.first_held().is_none() || Instant::now() > deadline {
                return Ok(plan);
            }
            std::thread::sleep(HOLDER_POLL);
        }
    };
    let mut plan = make_plan()?;
    let report = |plan: &Plan, undo: Option<&String>, failed: Vec<String>| {
        let shown = |paths: &[BString]| {
            paths
                .iter()
                .map(|path| chosen.shown(path))
                .collect::<Vec<_>>()
        };
        let steps = plan.steps.iter().filter(|step| step.is_notable);
        let steps: Vec<_> = steps
            .map(|step| json!({ "path": chosen.shown(&step.path), "action": action(step) }))
            .collect();
        let edited: Vec<_> = plan.edited.keys().map(|path| chosen.shown(path)).collect();
        let mut held = Vec::new();
        for Held { path, programs, .. } in &plan.held {
            let programs: Vec<_> = programs
                .iter()
                .map(|(pid, name)| json!({ "pid": pid, "name": text::visible(name) }))
                .collect();
            held.push(json!({ "path": chosen.shown(path), "programs": programs }));
        }
        let document = json!({
            "run": id, "undone": undo.is_some(), "undo": undo, "steps": steps, "edited": edited,
            "held": held, "lost": shown(&plan.lost), "unsaved": chosen.unsaved(), "failed": failed,
        });
        if output.json {
            print_json(&document)
        } else {
            Ok(())
        }
    };
    let has_work = begun.is_some()
        || !plan.edited.is_empty()
        || [&plan.lost, &plan.strays]
            .iter()
            .any(|paths| !paths.is_empty())
        || plan.steps.iter().any(Step::is_work);
    let to_undo = if has_work {
        chosen.record.as_ref()
    } else {
        None
    };
    let Some(record) = to_undo else {
        if let Some(note) = chosen.unsaved_note() {
            say(note);
        }
        say(if chosen.record.is_some() {
            format!("there is nothing to put back of run {id}")
        } else {
            chosen.nothing()
        });
        report(&plan, None, Vec::new())?;
        return Ok(0);
    };
    if !output.json {
        preview(&chosen, record, &plan)?;
    }

    let obstacle = |plan: &Plan| obstacle(&chosen, plan, force || skip_edited);
    let answer = if yes || obstacle(&plan).is_some() {
        Some(true)
    } else {
        confirm("Go ahead?")?
    };
    if !yes && answer == Some(true) {
        // Something may have been edited while the question waited.
        plan = make_plan()?;
    }
    let refusal = match answer {
        Some(true) => obstacle(&plan).map(|why| (exit::FAILURE, why)),
        Some(false) => Some((exit::DECLINED, "you declined".into())),
        None => Some((
            exit::NO_TERMINAL,
            "there is no terminal to ask on; --yes goes ahead".into(),
        )),
    };
    if let Some((status, why)) = refusal {
        say(format_args!("nothing was changed: {why}"));
        report(&plan, None, Vec::new())?;
        return Ok(status);
    }
    let (undo, failures) = carry_out(&chosen, record, &plan, edited, begun)?;
    let is_occupied = |error: &io::Error| error.kind() == io::ErrorKind::DirectoryNotEmpty;
    let (kept, failed): (Vec<_>, Vec<_>) = failures
        .iter()
        .partition(|(path, error)| is_occupied(error) && record.before(path).is_none());
    for (path, _) in kept.iter().filter(|(path, _)| git_folder(path).is_none()) {
        say(format_args!(
            "kept {}, which holds files that this undo does not cover",
            chosen.shown(path)
        ));
    }
    for (path, error) in &failed {
        say(format_args!(
            "cannot put back {}: {error}",
            chosen.shown(path)
        ));
    }
    let is_complete = failed.is_empty() && plan.lost.is_empty();
    let result = if !is_complete {
        "undone in part".into()
    } else if !plan.steps.iter().any(Step::is_work) && !plan.edited.is_empty() {
        say("nothing was put back: each path was edited outside the run");
        report(&plan, None, Vec::new())?;
        return Ok(0);
    } else if edited == Edited::Skip && !plan.edited.is_empty() {
        format!(
            "undone, but for {} edited outside the run",
            counted(plan.edited.len(), "path")
        )
    } else {
        "undone".into()
    };
    say(format_args!(
        "{result}; `warden undo {undo}` takes that back"
    ));
    report(
        &plan,
        Some(&undo),
        failed.iter().map(|(path, _)| chosen.shown(path)).collect(),
    )?;
    Ok(if is_complete { 0 } else { exit::FAILURE })
}
