//! Works out what an undo would do, and which later edits are in its way.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::BString;
use warden_host::{Inode, as_path, bytes_of};
use warden_policy::paths;

use crate::git;
use crate::outcome::{Effect, Outcome};
use crate::record::Record;
use crate::state::{Kind, State};
use crate::tree::Tree;

pub struct Step {
    pub path: BString,
    /// How the path now differs from before the run.
    pub effect: Effect,
    pub is_notable: bool,
    pub(crate) wanted: Option<State>,
}

impl Step {
    /// Whether it does more than set a folder's time.
    pub fn is_work(&self) -> bool {
        self.effect != Effect::Touched || !self.wanted.as_ref().is_some_and(State::is_folder)
    }
}

/// What to do about a path that was edited after the run.
#[derive(Clone, Copy, PartialEq)]
pub enum Edited {
    Skip,
    Overwrite,
}

#[derive(Default)]
pub struct Plan {
    /// In the order of their paths.
    pub steps: Vec<Step>,
    pub edited: Vec<BString>,
    /// Files that cannot be put back, since their content was not saved.
    pub lost: Vec<BString>,
    /// Where files that had several names still are.
    pub(crate) shared: HashMap<Inode, BString>,
}

/// Whether a file beneath `folder` has changed since `time`, other than an object or one that `is_known`.
fn has_news(folder: &Path, time: i64, is_known: &dyn Fn(&BString) -> bool) -> bool {
    let is_news = |entry: fs::DirEntry| {
        let (path, Ok(file)) = (bytes_of(entry.path()), entry.metadata()) else { return true };
        let changed = file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec());
        !git::is_object(&path)
            && if file.is_dir() {
                has_news(&entry.path(), time, is_known)
            } else {
                changed >= time && !is_known(&path)
            }
    };
    fs::read_dir(folder).into_iter().flatten().flatten().any(is_news)
}

impl Record {
    /// `only` are the paths to keep to, if any. `begun` is the record of an undo that was cut short.
    pub fn plan(&self, only: &[BString], edited: Edited, begun: Option<&Record>) -> io::Result<Plan> {
        let (mut plan, mut tree, outcomes) = (Plan::default(), Tree::new()?, self.outcomes(false)?);
        let is_chosen =
            |path: &[u8]| only.is_empty() || only.iter().any(|place| paths::is_within(path, place));
        for outcome in &outcomes {
            let (path, found) = (outcome.path(), tree.pin(outcome.path())?);
            let (wanted, now) = (self.before(path), found.as_ref().map(State::of).transpose()?);
            let (was_folder, is_folder) =
                (wanted.is_some_and(State::is_folder), now.as_ref().is_some_and(State::is_folder));
            let shared = wanted
                .and_then(State::shared)
                .filter(|inode| now.as_ref().is_some_and(|now| now.inode == *inode));
            let is_shared = shared.is_some();
            plan.shared.extend(shared.map(|inode| (inode, path.clone())));
            let is_on_the_way =
                was_folder && !is_folder && only.iter().any(|place| paths::is_within(place, path));
            let unchanged = is_folder.then_some(Effect::Touched);
            let effect = self.compare(path, found.as_ref().zip(now.as_ref()))?.or(unchanged);
            let Some(effect) = effect.filter(|_| is_chosen(path) || is_on_the_way) else { continue };

            // These are the states through which an undo takes a path.
            let is_midway = begun.is_some_and(|undo| undo.before.contains_key(path))
                && (found.is_none() || is_folder || is_shared);
            if !is_midway && !self.is_new_object(path) && !outcome.stands(found.as_ref())? {
                // No work is lost by leaving these as they are.
                let is_idle = effect == Effect::Touched
                    || (outcome.effect == Effect::Touched && was_folder == is_folder);
                if is_idle || git::is_object(path) || paths::name(path) == b"FETCH_HEAD" {
                    continue;
                }
                plan.edited.push(path.clone());
            }
            let needs_content = matches!(effect, Effect::Deleted | Effect::Modified);
            match wanted {
                Some(file @ State { kind: Kind::File(_), .. })
                    if needs_content && self.content(file)?.is_none() =>
                {
                    plan.lost.push(path.clone())
                }
                _ => {
                    let is_notable = effect != Effect::Touched && self.is_notable(outcome);
                    plan.steps.push(Step { path: path.clone(), effect, is_notable, wanted: wanted.cloned() });
                }
            }
        }
        if edited == Edited::Skip {
            // A repository is put back whole or not at all.
            let skipped: BTreeSet<&[u8]> =
                plan.edited.iter().map(|path| git::git_folder(path).unwrap_or(path)).collect();
            plan.steps.retain(|step| !paths::ancestors(&step.path).any(|place| skipped.contains(place)));
        }
        self.spare_objects(&mut plan, &outcomes, &is_chosen);
        Ok(plan)
    }

    /// The run's new objects go only if nothing that stays in their repository could refer to them.
    fn spare_objects(&self, plan: &mut Plan, outcomes: &[Outcome], is_chosen: &dyn Fn(&[u8]) -> bool) {
        let folders: BTreeSet<&[u8]> =
            outcomes.iter().filter_map(|outcome| git::git_folder(outcome.path())).collect();
        let is_known = |path: &BString| self.before.contains_key(path);
        let began = self.header.began.as_nanosecond() as i64;
        for folder in folders {
            let is_edited = plan.edited.iter().any(|path| paths::is_within(path, folder));
            if !is_chosen(folder) || is_edited || has_news(as_path(folder), began, &is_known) {
                let is_new_object =
                    |step: &Step| self.is_new_object(&step.path) && paths::is_within(&step.path, folder);
                plan.steps.retain(|step| !is_new_object(step));
            }
        }
    }
}
