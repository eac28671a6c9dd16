//! `warden undo`: previews, asks, and puts back what a run changed.

mod preview;
mod rewind;
mod undoer;
mod whole;

use anyhow::{Context, Result};
use serde_json::json;
use warden_client::journal;
use warden_client::output::{print, print_json, say};
use warden_client::terminal::confirm;
use warden_host::as_path;
use warden_layer::Layer;
use warden_protocol::text::counted;
use warden_protocol::{Details, Edited, EventName, Preview, exit};
use warden_undo::{Header, Store};

use self::preview::print_preview;
use self::rewind::{GoingBack, standing_undo};
use self::undoer::{Done, Undoer, WayBack};
use self::whole::WholeUndo;
use super::changes::{Chosen, Subject, unsaved_note};
use super::history::{History, Irreversible};
use crate::cli::Undo;

/// How an undo has ended.
struct Ending {
    status: u8,
    preview: Preview,
    done: Option<Done>,
}

impl Ending {
    fn unchanged(status: u8, why: &str, preview: Preview) -> Self {
        say(format_args!("nothing was changed: {why}"));
        Self {
            status,
            preview,
            done: None,
        }
    }

    fn print_json(&self, run: &str, irreversible: &[Irreversible]) -> Result<()> {
        let Preview {
            steps,
            edited,
            held,
            lost,
            unsaved,
            ..
        } = &self.preview;
        let edited: Vec<_> = edited.iter().map(|remark| &remark.path).collect();
        let failures = self.done.iter().flat_map(|done| &done.restored.failed);
        let failed: Vec<_> = failures.map(|remark| &remark.path).collect();
        let (undo, checkpoint) = match self.done.as_ref().map(|done| &done.way_back) {
            Some(WayBack::Undo(id)) => (Some(id), None),
            Some(WayBack::Checkpoint(id)) => (None, Some(id)),
            None => (None, None),
        };
        print_json(&json!({
            "run": run, "undone": self.done.is_some(), "undo": undo, "checkpoint": checkpoint, "steps": steps,
            "edited": edited, "held": held, "lost": lost, "unsaved": unsaved, "failed": failed,
            "irreversible": irreversible,
        }))
    }
}

fn conclude(chosen: &Chosen, edited: Edited, preview: Preview, done: Done) -> Ending {
    let Done { way_back, restored } = &done;
    for path in &restored.kept {
        say(format_args!(
            "kept {path}, which holds files that this undo does not cover"
        ));
    }
    for failure in &restored.failed {
        say(format_args!(
            "cannot put back {}: {}",
            failure.path, failure.text
        ));
    }
    let is_complete = restored.failed.is_empty() && preview.lost.is_empty();
    let result = if !is_complete {
        "undone in part".into()
    } else if !preview.changes_files && !preview.edited.is_empty() {
        say("nothing was put back: each path was edited outside the run");
        return Ending {
            status: 0,
            preview,
            done: None,
        };
    } else if edited == Edited::Skip && !preview.edited.is_empty() {
        format!(
            "undone, but for {} edited outside the run",
            counted(preview.edited.len(), "path")
        )
    } else {
        "undone".into()
    };
    let run = &chosen.id;
    match (way_back, chosen.store.unfinished(run)) {
        (WayBack::Undo(id), _) => say(format_args!("{result}; `warden undo {id}` takes that back")),
        (WayBack::Checkpoint(_), Some(unfinished)) => say(format_args!(
            "free some disk space: {}",
            unfinished.advice(run)
        )),
        (WayBack::Checkpoint(id), None) => say(format_args!(
            "{result}; `warden undo --to {id} {run}` takes that back"
        )),
    }
    Ending {
        status: if is_complete { 0 } else { exit::FAILURE },
        preview,
        done: Some(done),
    }
}

fn carry_out(
    chosen: &Chosen,
    undoer: &mut dyn Undoer,
    options: &Undo,
    irreversible: &[Irreversible],
) -> Result<Ending> {
    let mut preview = undoer.preview()?;
    if !preview.has_work {
        if let Some(note) = unsaved_note(&preview.unsaved) {
            say(note);
        }
        say(undoer.nothing());
        return Ok(Ending {
            status: 0,
            preview,
            done: None,
        });
    }
    if !options.output.json {
        print(undoer.title())?;
        print_preview(&preview, irreversible)?;
    }
    if !options.yes && preview.obstacle.is_none() {
        match confirm("Go ahead?")? {
            // Something may have been edited while the question waited.
            Some(true) => preview = undoer.preview()?,
            Some(false) => return Ok(Ending::unchanged(exit::DECLINED, "you declined", preview)),
            None => {
                let why = "there is no terminal to ask on; --yes goes ahead";
                return Ok(Ending::unchanged(exit::NO_TERMINAL, why, preview));
            }
        }
    }
    let (preview, done) = match preview.obstacle {
        Some(_) => (preview, None),
        None => undoer.carry_out(preview)?,
    };
    Ok(match (done, preview.obstacle.clone()) {
        (Some(done), _) => conclude(chosen, options.edited(), preview, done),
        (None, Some(why)) => Ending::unchanged(exit::FAILURE, &why, preview),
        (None, None) => {
            say(undoer.nothing());
            Ending {
                status: 0,
                preview,
                done: None,
            }
        }
    })
}

/// An isolated run has changed no real file, so to undo it is to take back its latest apply.
fn last_apply(layer: &Layer, store: &Store) -> Result<String> {
    let (runs, headers, run) = (layer.runs(), store.headers(), layer.name());
    let stands = |header: &&Header| {
        header
            .applies
            .as_ref()
            .is_some_and(|run| runs.contains(run))
            && standing_undo(&header.id, &headers).is_none()
    };
    let apply = headers.iter().map(|(_, header)| header).rfind(stands);
    apply.map(|header| header.id.clone()).with_context(|| {
        format!(
            "run {run} is isolated and not applied, so your files have nothing of it. `warden discard {run}` drops its work, \
             and `warden undo --to 0 {run}` takes its view back to the start"
        )
    })
}

pub fn undo(options: &Undo) -> Result<u8> {
    let subject = if options.to.is_some() {
        Subject::Run
    } else {
        Subject::LastChanges
    };
    let mut chosen = Chosen::new(&options.scope.words, subject)?;
    if let Some(layer) = chosen.layer.as_ref().filter(|_| options.to.is_none()) {
        let apply = last_apply(layer, &chosen.store)?;
        let paths = chosen.only.iter().map(|path| as_path(path).into());
        chosen = Chosen::new(
            &Vec::from_iter([apply.into()].into_iter().chain(paths)),
            subject,
        )?;
    }
    let mut undoer: Box<dyn Undoer> = match options.to {
        Some(to) => Box::new(GoingBack::new(&chosen, to, options.edited())?),
        None => Box::new(WholeUndo::new(&chosen, options.edited())?),
    };
    if let Some(unfinished) = chosen.store.unfinished(&chosen.id) {
        say(unfinished.advice(&chosen.id));
    }
    // Undo must work even where the journal does not.
    let mut irreversible = History::of(&chosen.id)
        .map(|history| history.irreversible)
        .unwrap_or_default();
    let since = undoer.since();
    irreversible.retain(|item| since.is_none_or(|since| item.time >= since));
    let ending = carry_out(&chosen, undoer.as_mut(), options, &irreversible)?;
    if ending.done.is_some() {
        let what = options.to.map_or(format!("run {}", chosen.id), |to| {
            format!("run {}, back to checkpoint {to}", chosen.id)
        });
        let details = Details {
            what: Some(what),
            concerns: Some(chosen.id.clone()),
            reason: (ending.status != 0).then(|| "undone in part".into()),
            ..Details::default()
        };
        let files: Vec<_> = ending
            .preview
            .steps
            .iter()
            .map(|step| step.path.clone())
            .collect();
        journal::note(EventName::Undo, details, &files);
    }
    if options.output.json {
        ending.print_json(&chosen.id, &irreversible)?;
    }
    Ok(ending.status)
}
