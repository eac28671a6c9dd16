//! Goes back to a checkpoint: through the gate of a live run, or here for one that has ended.

use anyhow::{Result, bail};
use bstr::BString;
use jiff::Timestamp;
use warden_client::gate::Gate;
use warden_layer::Layer;
use warden_protocol::{
    CheckpointId, Control, Controlled, Edited, Preview, Rewound, text, unexpected,
};
use warden_undo::{Header, Record, Rewind};

use super::undoer::{Done, Undoer, WayBack};
use crate::commands::changes::Chosen;
use crate::commands::layers::policy_of;

/// The undo that has taken all of this run or undo back, and has not itself been taken back.
pub fn standing_undo<'a>(id: &str, headers: &'a [(Timestamp, Header)]) -> Option<&'a str> {
    let undoes_it = |(_, header): &(_, Header)| {
        header
            .undoes
            .as_ref()
            .is_some_and(|undoes| undoes.run == id && undoes.is_whole)
    };
    let at = headers.iter().rposition(undoes_it)?;
    let undo = &headers[at].1.id;
    standing_undo(undo, &headers[at + 1..])
        .is_none()
        .then_some(undo)
}

pub struct GoingBack<'a> {
    chosen: &'a Chosen,
    request: Rewind<'a>,
    gate: Option<Gate>,
}

impl<'a> GoingBack<'a> {
    pub fn new(chosen: &'a Chosen, to: CheckpointId, edited: Edited) -> Result<Self> {
        let id = &chosen.id;
        if let Some(undo) = standing_undo(id, &chosen.store.headers()) {
            bail!(
                "run {id} has been undone as a whole; take that back first, with `warden undo {undo}`"
            );
        }
        Ok(Self {
            chosen,
            request: Rewind {
                to,
                only: &chosen.only,
                edited,
            },
            gate: chosen.gate()?,
        })
    }

    fn in_ended_run(&self, is_preview: bool) -> Result<Rewound> {
        let Chosen { store, id, .. } = self.chosen;
        if let Some(layer) = &self.chosen.layer {
            let _lock = layer.lock()?;
            return layer.rewind(&policy_of(layer)?, &self.request, is_preview);
        }
        let Some(mut record) = self.chosen.concluded()? else {
            self.chosen.ensure_start(self.request.to)?;
            return Ok(Rewound {
                preview: Preview::default(),
                done: None,
            });
        };
        if is_preview {
            return Ok(store
                .plan_rewind(&mut record, &self.request)?
                .preview(&self.request));
        }
        store.rewind(id, &self.request)
    }

    fn rewind(&mut self, is_preview: bool) -> Result<Rewound> {
        let Some(gate) = &mut self.gate else {
            return self.in_ended_run(is_preview);
        };
        let Rewind { to, only, edited } = self.request;
        match gate.ask(Control::Rewind {
            to,
            only: only.into(),
            edited,
            is_preview,
        })? {
            Controlled::Rewound(rewound) => Ok(*rewound),
            _ => Err(unexpected().into()),
        }
    }
}

impl Undoer for GoingBack<'_> {
    fn title(&self) -> String {
        format!(
            "Going back to checkpoint {} of run {}:",
            self.request.to, self.chosen.id
        )
    }

    fn nothing(&self) -> String {
        format!(
            "there is nothing to put back: those files are as they were at checkpoint {}",
            self.request.to
        )
    }

    fn since(&self) -> Option<Timestamp> {
        let Chosen { record, layer, .. } = self.chosen;
        let all = record
            .as_ref()
            .map(Record::checkpoints)
            .or(layer.as_ref().map(Layer::checkpoints))?;
        let wanted = all
            .into_iter()
            .find(|checkpoint| checkpoint.id == self.request.to && checkpoint.id > 0)?;
        Some(wanted.time)
    }

    fn preview(&mut self) -> Result<Preview> {
        let mut preview = self.rewind(true)?.preview;
        let Chosen {
            id, only, record, ..
        } = self.chosen;
        let is_unknown =
            |path: &&BString| !record.as_ref().is_some_and(|record| record.mentions(path));
        if let Some(path) = only
            .iter()
            .find(is_unknown)
            .filter(|_| !preview.has_work && self.chosen.layer.is_none())
        {
            bail!("run {id} did not change {}", text::visible(path));
        }
        preview.has_work |= self.chosen.store.unfinished(&self.chosen.id).is_some();
        Ok(preview)
    }

    fn carry_out(&mut self, _: Preview) -> Result<(Preview, Option<Done>)> {
        let Rewound { preview, done } = self.rewind(false)?;
        let done = done.map(|(from, restored)| Done {
            way_back: WayBack::Checkpoint(from),
            restored,
        });
        Ok((preview, done))
    }
}
