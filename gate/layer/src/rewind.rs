//! Takes a view back to a checkpoint. No real file is touched.

use anyhow::{Context, Result};
use warden_policy::git::{self, git_folder};
use warden_policy::{Area, Policy};
use warden_protocol::{
    CheckpointCause, Effect, PlannedStep, Preview, Remark, Restored, Rewound, StepAction,
};
use warden_undo::Rewind;

use crate::compare::{Change, Overlays};
use crate::layer::{Layer, Mark};
use crate::writer::{Source, Step, Wanted, Writer};

/// Git's new objects do no harm, and a harness would miss its own state.
fn goes_back(change: &Change, policy: &Policy) -> bool {
    let is_new_object = git::is_object(&change.path) && change.before.is_none();
    !is_new_object
        && (policy.is_in_project(&change.path) || policy.area(&change.path) != Area::Disposable)
}

impl Layer {
    fn preview_of(&self, changes: &[Change]) -> Vec<PlannedStep> {
        let planned = |change: &Change| PlannedStep {
            path: self.header.shown(&change.path),
            action: match change.effect {
                Effect::Created => StepAction::Remove,
                _ => StepAction::Restore,
            },
            repository: git_folder(&change.path).map(|folder| self.header.shown(folder)),
        };
        Self::notable(changes).map(planned).collect()
    }

    /// The run must be paused, or have ended.
    pub fn rewind(
        &self,
        policy: &Policy,
        request: &Rewind<'_>,
        is_preview: bool,
    ) -> Result<Rewound> {
        let base = self.at_checkpoint(request.to)?;
        let mut compared = self.compare_with(policy, &base, request.only, Overlays::Leave)?;
        compared.changes.retain(|change| goes_back(change, policy));
        let mut preview = Preview {
            unsaved: compared
                .left
                .iter()
                .map(|place| self.header.shown(place))
                .collect(),
            ..Preview::default()
        };
        let mut changes = Vec::new();
        for change in compared.changes {
            match &change.before {
                Some(old) if old.size().is_some() && self.content(old)?.is_none() => {
                    preview.lost.push(self.header.shown(&change.path))
                }
                _ => changes.push(change),
            }
        }
        preview.steps = self.preview_of(&changes);
        preview.changes_files = !changes.is_empty();
        preview.has_work = preview.changes_files || !preview.lost.is_empty();
        if is_preview || !preview.has_work {
            return Ok(Rewound {
                preview,
                done: None,
            });
        }

        let label = format!("before going back to checkpoint {}", request.to);
        let way_back = self
            .checkpoint(policy, CheckpointCause::Owner, label, request.to)
            .context("nothing was changed, since what is there now cannot be saved")?;
        let step_of = |change: Change| Step {
            path: change.path,
            wanted: change.before.map(|node| Wanted {
                state: node.state.clone(),
                source: Source::Node(node),
            }),
        };
        let steps: Vec<Step> = changes.into_iter().map(step_of).collect();
        let mut writer = Writer::new(self, self.view()?, b"");
        writer.stage(&steps).context("nothing was changed")?;
        self.unmark(Mark::Settled)?;
        let mut restored = Restored::default();
        for (path, error) in writer.place(&steps, &|| ()) {
            let path = self.header.shown(&path);
            if error.kind() == std::io::ErrorKind::DirectoryNotEmpty {
                restored.kept.push(path);
            } else {
                let text = error.to_string();
                restored.failed.push(Remark { path, text });
            }
        }
        Ok(Rewound {
            preview,
            done: Some((way_back.id, restored)),
        })
    }
}
