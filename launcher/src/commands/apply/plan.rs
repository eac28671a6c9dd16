//! All that an apply would do, and what is in its way.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use bstr::{BString, ByteSlice};
use warden_layer::{Change, GitPart, Layer, MAX_PACKED, Snapshot};
use warden_policy::isolation::Standing;
use warden_policy::paths;
use warden_protocol::Apart;
use warden_protocol::text::counted;

use super::branch;
use super::commits::{self, Checkout, Commits};
use super::files::{self, Files};
use super::refs;
use super::request::Request;
use crate::masks::Masks;

pub struct Plan<'a> {
    layer: &'a Layer,
    pub files: Files,
    pub commits: Vec<Commits>,
    /// The changes that the real files will have.
    pub taken: Vec<Change>,
    pub apart: Vec<Change>,
    /// The build folders, caches and temporary files that stay in the layer.
    pub left: BTreeSet<BString>,
    /// Whether the layer has no other work than what is taken.
    pub is_whole: bool,
}

/// Of git's folders for worktrees, submodules and LFS, only what the run has added is carried as files. In its view
/// the owner's other worktrees are missing, so git there may have pruned them.
fn is_carried(layer: &Layer, start: &Snapshot, present: &Snapshot, path: &BString) -> bool {
    let folders = layer
        .header
        .repositories
        .iter()
        .map(|repository| &repository.shared);
    let Some((shared, way)) = folders
        .filter_map(|shared| Some((shared, paths::relative(path, shared)?)))
        .next_back()
    else {
        return true;
    };
    match way.split_str("/").collect::<Vec<_>>()[..] {
        [b"worktrees"] => false,
        [b"worktrees", name, ..] => {
            let pointer = BString::from([&**shared, b"/worktrees/", name, b"/gitdir"].concat());
            let target = present
                .get(&pointer)
                .and_then(|node| layer.bytes(node, MAX_PACKED).ok()?);
            let is_inside =
                |(target, top): (Vec<u8>, &[u8])| paths::is_within(target.trim_ascii(), top);
            !start.contains_key(&pointer)
                && target.zip(layer.header.workspace()).is_some_and(is_inside)
        }
        [b"modules" | b"lfs", ..] => !start.contains_key(path),
        _ => true,
    }
}

impl<'a> Plan<'a> {
    pub fn make(request: &Request<'a>) -> Result<Self> {
        let Request {
            layer,
            policy,
            only,
            ..
        } = *request;
        let start = layer.start()?;
        let base = if request.branch.is_some() {
            Snapshot::clone(&start)
        } else {
            layer.applied()?
        };
        let compared = layer.compare(policy, &base, only)?;
        for path in only {
            let is_known = base.contains_key(path)
                || compared.present.contains_key(path)
                || layer
                    .header
                    .writable
                    .iter()
                    .any(|top| paths::is_within(top, path));
            ensure!(
                is_known
                    || compared
                        .changes
                        .iter()
                        .any(|change| paths::is_within(&change.path, path)),
                "run {} did not change {}",
                layer.name(),
                layer.header.shown(path)
            );
        }
        let mut masks = Masks::new(policy, request.state);
        masks.learn(
            base.iter()
                .filter(|(_, node)| node.is_masked)
                .map(|(path, _)| path),
        );

        let (gits, mut changes): (Vec<_>, Vec<_>) =
            compared.changes.into_iter().partition(|change| {
                layer.header.git_part(&change.path) == GitPart::Bookkeeping
                    || !is_carried(layer, &start, &compared.present, &change.path)
            });
        let renamed = files::renamed_secrets(layer, policy, &changes, &mut masks)?;
        for change in changes.iter_mut().filter(|change| change.apart().is_none()) {
            let had_secrets = change.before.as_ref().is_some_and(|node| node.is_masked);
            let is_still_a_file = change
                .after
                .as_ref()
                .is_some_and(|node| node.size().is_some());
            if had_secrets && !is_still_a_file && !renamed.values().any(|from| *from == change.path)
            {
                change.standing = Standing::Apart(
                    Apart::Protected,
                    "it has real secrets, which the run never saw".into(),
                );
            }
        }
        let (mut taken, apart): (Vec<_>, Vec<_>) =
            changes
                .into_iter()
                .partition(|change| match change.apart() {
                    None => true,
                    Some(apart) => request.takes_apart && apart != Apart::Denied,
                });

        let mut plan = Self {
            layer,
            files: Files::default(),
            commits: Vec::new(),
            taken: Vec::new(),
            is_whole: only.is_empty() && apart.is_empty(),
            apart,
            left: compared.left,
        };
        let history = commits::History {
            request,
            base: &base,
            present: &compared.present,
            apart: &plan.apart,
        };
        if let Some(name) = request.branch {
            plan.commits
                .push(branch::plan(&history, name, &taken, &masks)?);
        } else {
            if only.is_empty() {
                plan.commits = refs::plan_all(&history, &gits, &masks)?;
            }
            let left_alone = plan
                .commits
                .iter()
                .filter(|commits| commits.checkout == Checkout::IsLeftAlone);
            let left_alone: Vec<_> = left_alone
                .flat_map(|commits| [&commits.repository.top, &commits.repository.shared])
                .collect();
            let is_taken = |change: &Change| {
                !left_alone
                    .iter()
                    .any(|top| paths::is_within(&change.path, top))
            };
            taken.retain(is_taken);
            let merged: BTreeMap<_, _> = layer
                .receipts()
                .into_iter()
                .flat_map(|receipt| receipt.merged)
                .collect();
            plan.files = files::plan(
                request,
                &taken,
                &compared.present,
                &renamed,
                &merged,
                &mut masks,
            )?;
            // The next apply then knows which commits are new. Objects are known by their names.
            let is_noted = |change: &Change| {
                only.is_empty() && is_taken(change) && !warden_policy::git::is_object(&change.path)
            };
            if plan.commits.iter().all(|commits| commits.is_whole) {
                taken.extend(gits.into_iter().filter(is_noted));
            }
            plan.taken = taken;
        }
        plan.is_whole &= plan.commits.iter().all(|commits| commits.is_whole);
        Ok(plan)
    }

    pub fn has_work(&self) -> bool {
        !self.files.steps.is_empty() || self.commits.iter().any(Commits::has_work)
    }

    /// What is listed apart, has been named, and may be taken with a yes of its own.
    pub fn offered(&self, request: &Request<'_>) -> impl Iterator<Item = &Change> {
        let is_named = !request.only.is_empty() && request.branch.is_none();
        Layer::notable(&self.apart)
            .filter(move |change| is_named && change.apart() != Some(Apart::Denied))
    }

    /// Each with the path or the branch that it is about.
    pub fn conflicts(&self) -> Vec<(String, String)> {
        let of_files = self
            .files
            .conflicts
            .iter()
            .map(|(path, why)| (self.layer.header.shown(path), why.clone()));
        of_files
            .chain(
                self.commits
                    .iter()
                    .flat_map(|commits| commits.conflicts.clone()),
            )
            .collect()
    }

    pub fn obstacle(&self, request: &Request<'_>) -> Option<String> {
        let conflicts = self.conflicts();
        let (subject, _) = conflicts.first()?;
        let others = match conflicts.len() - 1 {
            0 => String::new(),
            count => format!(", and {}", counted(count, "more conflict")),
        };
        let run = self.layer.name();
        let advice = match request.branch {
            Some(_) => {
                format!("`warden run --resume {run} -- bash` opens a shell in the run's view")
            }
            None => format!(
                "`warden apply --branch NAME {run}` puts the work on a new branch, and `warden apply {run} PATH…` takes some files alone"
            ),
        };
        Some(format!(
            "there is a conflict in {subject}{others}. {advice}"
        ))
    }
}
