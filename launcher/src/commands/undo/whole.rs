//! Undoes a run that has ended, or an earlier undo. What it replaces goes into a record of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use warden_layer::{STAGE, remove_tree};
use warden_policy::paths;
use warden_protocol::{Edited, Preview};
use warden_undo::{Header, Plan, Record, Saver, Tree, Undoes};

use super::undoer::{Done, Undoer, WayBack};
use crate::commands::changes::Chosen;
use crate::commands::layers::open_layers;

/// How long a program that has one of the files open is given to close it, and how often that is looked at.
const HOLDER_TIMEOUT: Duration = Duration::from_secs(2);
const HOLDER_POLL: Duration = Duration::from_millis(250);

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

/// If this is the record of an apply, its layer's work counts as unapplied again.
fn forget_apply(header: &Header) -> Result<()> {
    let Some(run) = &header.applies else {
        return Ok(());
    };
    if let Some(top) = header.workspace() {
        // An apply that was killed has left it.
        remove_tree(&mut Tree::new()?, &paths::attach(top, STAGE.as_bytes()))?;
    }
    match open_layers()?.0.find(run)? {
        Some(layer) => Ok(layer.remove_receipt(&header.id)?),
        None => Ok(()),
    }
}

pub struct WholeUndo<'a> {
    chosen: &'a Chosen,
    edited: Edited,
    begun: Option<Record>,
    plan: Plan,
}

impl<'a> WholeUndo<'a> {
    pub fn new(chosen: &'a Chosen, edited: Edited) -> Result<Self> {
        let id = &chosen.id;
        let is_undo = chosen
            .record
            .as_ref()
            .is_some_and(|record| record.header.undoes.is_some());
        ensure!(
            !(chosen.is_live() || (is_undo && chosen.store.is_in_use(id))),
            "run {id} is still going; `warden undo --to ID` goes back to one of its checkpoints, and `warden stop {id}` ends it"
        );
        if !is_undo {
            chosen.store.conclude(id)?;
        }
        Ok(Self {
            chosen,
            edited,
            begun: begun(chosen)?,
            plan: Plan::default(),
        })
    }
}

impl Undoer for WholeUndo<'_> {
    fn title(&self) -> String {
        let id = &self.chosen.id;
        if let Some(run) = self
            .chosen
            .record
            .as_ref()
            .and_then(|record| record.header.applies.as_ref())
        {
            return format!("Taking back apply {id} of run {run}:");
        }
        match self
            .chosen
            .record
            .as_ref()
            .and_then(|record| record.header.undoes.as_ref())
        {
            Some(Undoes { run, .. }) => format!("Taking back undo {id}, which undid {run}:"),
            None => format!("Undoing run {id}:"),
        }
    }

    fn nothing(&self) -> String {
        match self.chosen.record {
            Some(_) => format!("there is nothing to put back of run {}", self.chosen.id),
            None => self.chosen.nothing(),
        }
    }

    fn since(&self) -> Option<Timestamp> {
        None
    }

    fn preview(&mut self) -> Result<Preview> {
        let Chosen {
            record: Some(record),
            only,
            ..
        } = self.chosen
        else {
            return Ok(Preview::default());
        };
        let deadline = Instant::now() + HOLDER_TIMEOUT;
        loop {
            self.plan = record.plan(only, self.edited, self.begun.as_ref())?;
            if self.plan.first_held().is_none() || Instant::now() > deadline {
                break;
            }
            std::thread::sleep(HOLDER_POLL);
        }
        let mut preview = self.plan.preview(record, only, self.edited);
        preview.has_work |= self.begun.is_some();
        Ok(preview)
    }

    fn carry_out(&mut self, preview: Preview) -> Result<(Preview, Option<Done>)> {
        let Chosen {
            record: Some(record),
            id,
            only,
            store,
            ..
        } = self.chosen
        else {
            return Ok((preview, None));
        };
        forget_apply(&record.header)?;
        let undoes = Undoes {
            run: id.clone(),
            is_whole: only.is_empty()
                && (preview.edited.is_empty() || self.edited == Edited::Overwrite),
        };
        let fresh = || {
            Header::new(
                &format!("{:08x}", fastrand::u32(..)),
                record.header.workspace(),
                Timestamp::now(),
                Some(undoes),
            )
        };
        let header = self.begun.take().map_or_else(fresh, |begun| begun.header);
        let mut saver = Saver::new(store.clone(), header.clone())?;
        let failures = self
            .plan
            .carry_out(record, &mut saver)
            .context("nothing was changed, since what is there now cannot be saved")?;
        let restored = record.restored(&failures);
        // Unsealed, it is finished by the next undo, which would otherwise take it back.
        if !restored.lacks_room {
            saver
                .seal(&mut Tree::new()?)
                .context("the files are back, but this undo could not be recorded in full")?;
        }
        let way_back = WayBack::Undo(header.id);
        Ok((preview, Some(Done { way_back, restored })))
    }
}
