//! A layer's changes as people are shown them.

use anyhow::Result;
use bstr::ByteSlice;
use warden_policy::Policy;
use warden_policy::git::git_folder;
use warden_protocol::{Changes, CheckpointId, Effect, FileChange};
use warden_undo::{DiffOptions, State, Summary, patch, remark};

use crate::compare::{Change, Overlays};
use crate::header::GitPart;
use crate::layer::Layer;
use crate::node::Node;

impl Layer {
    /// Its patch, or else why there is none.
    pub fn patch(&self, change: &Change) -> String {
        let open = |node: &Option<Node>| node.as_ref().map_or(Ok(None), |node| self.content(node));
        let Change { before, after, .. } = change;
        let made = patch(
            &self.header.shown(&change.path),
            (before.as_ref().map(|node| &node.state), &mut |_: &State| {
                open(before)
            }),
            (after.as_ref().map(|node| &node.state), &mut |_: &State| {
                open(after)
            }),
        );
        made.unwrap_or_else(|why| remark(&why))
    }

    pub fn describe(&self, change: &Change) -> FileChange {
        let modes = change.before.as_ref().zip(change.after.as_ref());
        FileChange {
            path: self.header.shown(&change.path),
            change: change.effect,
            is_edited: false,
            is_undone: false,
            is_folder: change.is_folder(),
            modes: modes
                .map(|(old, new)| (old.state.mode, new.state.mode))
                .filter(|(old, new)| old != new),
            patch: None,
            apart: change.apart(),
        }
    }

    /// Whether it is one of git's own files, which count as one change.
    pub fn is_gits(&self, change: &Change) -> bool {
        let steers = change.path.ends_with(b"/config") || change.path.contains_str("/hooks/");
        self.header.git_part(&change.path) == GitPart::Bookkeeping
            || (git_folder(&change.path).is_some_and(|folder| folder != change.path)
                && change.apart().is_none()
                && (!steers || change.effect == Effect::Created))
    }

    /// Those of `changes` that are worth a line: no folder that is only made or removed along with what it holds.
    pub fn notable(changes: &[Change]) -> impl Iterator<Item = &Change> {
        changes.iter().filter(|change| {
            let first_inside = [change.path.as_slice(), b"/"].concat();
            let next = changes.partition_point(|other| other.path < first_inside);
            let holds_changes = changes
                .get(next)
                .is_some_and(|other| other.path.starts_with(&first_inside));
            change.effect != Effect::Touched
                && !(holds_changes && matches!(change.effect, Effect::Created | Effect::Deleted))
        })
    }

    /// How much it holds that has not been applied.
    pub fn summary(&self, policy: &Policy) -> Result<Summary> {
        let compared = self.compare(policy, &self.applied()?, &[])?;
        let mut summary = Summary::default();
        summary.has_unsaved = !compared.left.is_empty();
        for change in Self::notable(&compared.changes) {
            match change.effect {
                _ if self.is_gits(change) => summary.has_git = true,
                Effect::Created => summary.created += 1,
                Effect::Deleted => summary.deleted += 1,
                _ => summary.modified += 1,
            }
        }
        Ok(summary)
    }

    /// Those of `changes` that the summary counts, and each git folder that has any.
    pub fn changed_files(&self, changes: &[Change]) -> std::collections::BTreeMap<String, Effect> {
        let named = |change: &Change| match warden_policy::git::git_folder(&change.path) {
            Some(folder) => (self.header.shown(folder), Effect::Modified),
            None => (self.header.shown(&change.path), change.effect),
        };
        Self::notable(changes).map(named).collect()
    }

    /// What has changed since a checkpoint.
    pub fn diff(
        &self,
        policy: &Policy,
        since: CheckpointId,
        options: &DiffOptions<'_>,
    ) -> Result<Changes> {
        let overlays = if since == 0 {
            Overlays::Read
        } else {
            Overlays::Leave
        };
        let compared =
            self.compare_with(policy, &self.at_checkpoint(since)?, options.only, overlays)?;
        let mut all = Changes {
            left: compared
                .left
                .iter()
                .map(|place| self.header.shown(place))
                .collect(),
            ..Changes::default()
        };
        let mut budget = options.patch_budget;
        for change in Self::notable(&compared.changes) {
            let mut shown = self.describe(change);
            if self.is_gits(change) && !options.only.contains(&change.path) {
                all.git.push(shown);
                continue;
            }
            if let Some(budget) = &mut budget {
                let patch = match (options.withheld)(&change.path) {
                    _ if change.effect == Effect::Attributes => String::new(),
                    Some(why) => remark(why),
                    None if *budget == 0 => {
                        remark("there is too much to show; name it to see its content")
                    }
                    None => self.patch(change),
                };
                *budget = budget.saturating_sub(patch.len());
                shown.patch = Some(patch);
            }
            all.changes.push(shown);
        }
        all.changes.sort_by_key(|change| change.apart);
        Ok(all)
    }
}
