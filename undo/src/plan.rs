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

/// How far a file's times can lag behind the clock, in nanoseconds.
const TICK: i64 = 10_000_000;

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

/// What to do about a path that was edited outside the run.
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
    /// Older files that the run moved from a place that was not saved. These are their only copies.
    pub strays: Vec<BString>,
    /// Where files that had several names still are.
    pub(crate) shared: HashMap<Inode, BString>,
}

/// The files beneath `folder` that have changed since `time`, other than objects and those that are `known`.
fn news(folder: &Path, time: i64, known: &BTreeSet<&BString>) -> Vec<BString> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = bytes_of(entry.path());
        match entry.metadata() {
            _ if git::is_object(&path) => {}
            Ok(file) if file.is_dir() => found.extend(news(&entry.path(), time, known)),
            Ok(file)
                if file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec()) < time => {}
            _ => found.extend((!known.contains(&path)).then_some(path)),
        }
    }
    found
}

impl Record {
    /// Whether this is an index that someone else changed during the run, in a repository where the run did no more than look.
    fn has_only_refreshed(&self, path: &BString, outcomes: &[Outcome]) -> bool {
        let is_deed = |other: &Outcome| {
            other.effect != Effect::Touched
                && other.path() != path
                && git::git_folder(other.path()) == git::git_folder(path)
        };
        git::is_index(path) && self.edited.contains(path) && !outcomes.iter().any(is_deed)
    }

    /// `only` are the paths to keep to, if any. `begun` is the record of an undo that was cut short.
    pub fn plan(&self, only: &[BString], edited: Edited, begun: Option<&Record>) -> io::Result<Plan> {
        let (mut plan, mut tree, outcomes) = (Plan::default(), Tree::new()?, self.outcomes(false)?);
        let is_chosen =
            |path: &[u8]| only.is_empty() || only.iter().any(|place| paths::is_within(path, place));
        let (began, mut left_alone) = (self.header.began.as_nanosecond() as i64, BTreeSet::new());
        for outcome in &outcomes {
            let (path, found) = (outcome.path(), tree.pin(outcome.path())?);
            let (wanted, now) = (self.before(path), found.as_ref().map(State::of).transpose()?);
            let (was_folder, is_folder) =
                (wanted.is_some_and(State::is_folder), now.as_ref().is_some_and(State::is_folder));
            let shared = wanted
                .and_then(State::shared)
                .filter(|inode| now.as_ref().is_some_and(|now| now.inode == *inode));
            let is_shared = shared.is_some();
            let is_on_the_way =
                was_folder && !is_folder && only.iter().any(|place| paths::is_within(place, path));
            let unchanged = is_folder.then_some(Effect::Touched);
            let effect = self.compare(path, found.as_ref().zip(now.as_ref()))?.or(unchanged);
            // A name that stays as the run left it cannot lend its content to another.
            let is_fit = is_chosen(path) || effect != Some(Effect::Modified);
            plan.shared.extend(shared.filter(|_| is_fit).map(|inode| (inode, path.clone())));
            let Some(effect) = effect.filter(|_| is_chosen(path) || is_on_the_way) else { continue };

            // These are the states through which an undo takes a path.
            let is_midway = begun.is_some_and(|undo| undo.before.contains_key(path))
                && (found.is_none() || is_folder || is_shared);
            if !is_midway && !self.is_new_object(path) && !outcome.stands(found.as_ref())? {
                // No work is lost by leaving these as they are.
                let is_idle = effect == Effect::Touched
                    || (outcome.effect == Effect::Touched && was_folder == is_folder);
                if is_idle
                    || self.has_only_refreshed(path, &outcomes)
                    || git::is_object(path)
                    || paths::name(path) == b"FETCH_HEAD"
                {
                    left_alone.insert(path);
                    continue;
                }
                plan.edited.push(path.clone());
            }
            let is_old = |now: &&State| {
                matches!(now.kind, Kind::File(_))
                    && now.links == 1
                    && now.inode.birth().is_some_and(|birth| birth < began - TICK)
            };
            if let Some(now) =
                now.as_ref().filter(is_old).filter(|_| wanted.is_none() && self.header.undoes.is_none())
                && self.content(now)?.is_none()
            {
                plan.strays.push(path.clone());
                continue;
            }
            let needs_content = matches!(effect, Effect::Deleted | Effect::Modified);
            match wanted {
                Some(file) if needs_content && self.lacks_content(file)? => plan.lost.push(path.clone()),
                _ => {
                    let is_notable = effect != Effect::Touched && self.is_notable(outcome);
                    plan.steps.push(Step { path: path.clone(), effect, is_notable, wanted: wanted.cloned() });
                }
            }
        }
        let known: BTreeSet<_> =
            outcomes.iter().map(Outcome::path).filter(|path| !left_alone.contains(path)).collect();
        for folder in known.iter().filter_map(|path| git::git_folder(path)).collect::<BTreeSet<_>>() {
            let news = news(as_path(folder), began, &known);
            plan.mind_repository(self, folder, &news, is_chosen(folder), edited);
        }
        if edited == Edited::Skip {
            // A repository is put back whole or not at all.
            let skipped: BTreeSet<&[u8]> =
                plan.edited.iter().map(|path| git::git_folder(path).unwrap_or(path)).collect();
            plan.steps.retain(|step| !paths::ancestors(&step.path).any(|place| skipped.contains(place)));
        }
        Ok(plan)
    }
}

impl Plan {
    /// `news` are the files in a git folder that others have changed since the run began.
    fn mind_repository(
        &mut self,
        record: &Record,
        folder: &[u8],
        news: &[BString],
        is_chosen: bool,
        edited: Edited,
    ) {
        let (refs, packed) = (paths::attach(folder, b"refs"), paths::attach(folder, b"packed-refs"));
        // Once the run's refs have been packed, removing their files would not remove them.
        if news.contains(&packed)
            && (is_chosen || self.steps.iter().any(|step| paths::is_within(&step.path, &refs)))
            && record.before.keys().any(|path| paths::is_beneath(path, &refs))
            && !self.edited.contains(&packed)
        {
            self.lost.extend((edited == Edited::Overwrite).then(|| packed.clone()));
            self.edited.push(packed);
        }
        // The run's new objects go only if nothing that stays in their repository could refer to them.
        if !is_chosen || !news.is_empty() || self.edited.iter().any(|path| paths::is_within(path, folder)) {
            self.steps
                .retain(|step| !(record.is_new_object(&step.path) && paths::is_within(&step.path, folder)));
        }
    }
}
