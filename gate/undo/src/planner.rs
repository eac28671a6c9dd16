//! Works out what an undo would do, and what is in its way.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::{BStr, BString};
use warden_host::{Pinned, as_path, bytes_of};
use warden_policy::git;
use warden_policy::paths;
use warden_protocol::{Edited, Effect};

use crate::doubt::Doubt;
use crate::outcome::Outcome;
use crate::plan::{Plan, Step};
use crate::record::Record;
use crate::renamed::Renamed;
use crate::scan::Identity;
use crate::stamp::{Stamp, nanoseconds};
use crate::state::{self, Kind, State};
use crate::tree::Tree;
use crate::{builds, database, holders};

/// How far a file's times can lag behind the clock, in nanoseconds.
const TICK: i64 = 10_000_000;

/// The files beneath `folder` that have changed since `time`, other than objects and those that are `known`.
fn news(folder: &Path, time: i64, known: &BTreeSet<&BString>) -> Vec<BString> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = bytes_of(entry.path());
        match entry.metadata() {
            _ if git::is_object(&path) => {}
            Ok(file) if file.is_dir() => found.extend(news(&entry.path(), time, known)),
            Ok(file) if nanoseconds(file.ctime(), file.ctime_nsec()) < time => {}
            _ => found.extend((!known.contains(&path)).then_some(path)),
        }
    }
    found
}

struct Planner<'a> {
    record: &'a Record,
    outcomes: &'a [Outcome],
    renamed: Renamed,
    /// The paths to keep to, if any.
    only: Vec<BString>,
    edited: Edited,
    /// The record of an undo that was cut short.
    begun: Option<&'a Record>,
    /// When the time to undo began, in nanoseconds.
    began: i64,
    tree: Tree,
    plan: Plan,
    /// Paths that others have changed, and that need no undoing.
    left_alone: BTreeSet<&'a BString>,
    /// The main files of the SQLite databases that the run changed.
    databases: BTreeSet<BString>,
}

impl Record {
    /// `only` are the paths to keep to, if any. `begun` is the record of an undo that was cut short.
    pub fn plan(
        &self,
        only: &[BString],
        edited: Edited,
        begun: Option<&Record>,
    ) -> io::Result<Plan> {
        let outcomes = self.outcomes(false)?;
        let mut planner = Planner {
            record: self,
            outcomes: &outcomes,
            renamed: Renamed::new(self.missing_content(&outcomes), &outcomes),
            only: only.to_vec(),
            edited,
            begun,
            began: self.start(),
            tree: self.tree()?,
            plan: Plan::default(),
            left_alone: BTreeSet::new(),
            databases: BTreeSet::new(),
        };
        planner.find_databases()?;
        for outcome in &outcomes {
            planner.consider(outcome)?;
        }
        planner.mind_databases()?;
        planner.mind_repositories();
        planner.drop_blocked_steps();
        planner.find_uncopied()?;
        planner.find_held()?;
        let mut plan = planner.plan;
        plan.has_stale_outputs = builds::has_stale_outputs(self, &plan);
        Ok(plan)
    }
}

impl<'a> Planner<'a> {
    fn is_chosen(&self, path: &[u8]) -> bool {
        self.only.is_empty() || self.only.iter().any(|place| paths::is_within(path, place))
    }

    fn outcome(&self, path: &BString) -> Option<&'a Outcome> {
        self.outcomes
            .binary_search_by(|outcome| outcome.path().cmp(path))
            .ok()
            .map(|at| &self.outcomes[at])
    }

    fn is_in_database(&self, path: &[u8]) -> bool {
        self.databases
            .contains(BStr::new(database::main_file(path)))
    }

    /// Whether `main` is a database now, or was one before the run.
    fn is_database(&mut self, main: &BString) -> io::Result<bool> {
        if let Some(file) = self.tree.pin(main)?.filter(|file| file.kind().is_file())
            && state::read(&file)
                .and_then(database::is_main_file)
                .unwrap_or(false)
        {
            return Ok(true);
        }
        let saved = self
            .record
            .before(main)
            .map(|before| self.record.saved_content(before))
            .transpose()?;
        saved.flatten().map_or(Ok(false), database::is_main_file)
    }

    /// Choosing one part of a database chooses them all.
    fn find_databases(&mut self) -> io::Result<()> {
        for outcome in self.outcomes {
            let path = outcome.path();
            let is_file = |state: &State| matches!(state.kind, Kind::File(_));
            if !outcome
                .after
                .iter()
                .chain(self.record.before(path))
                .any(is_file)
                || git::is_object(path)
            {
                continue;
            }
            let main = BString::from(database::main_file(path));
            if !self.databases.contains(&main) && self.is_database(&main)? {
                self.databases.insert(main);
            }
        }
        let chosen = self.only.iter().filter(|path| self.is_in_database(path));
        let parts: Vec<_> = chosen.flat_map(|path| database::parts(path)).collect();
        self.only.extend(parts);
        Ok(())
    }

    /// Whether this is an index that someone else changed during the run, in a repository where the run did no more than look.
    fn has_only_refreshed(&self, path: &BString) -> bool {
        let is_work = |other: &Outcome| {
            other.effect != Effect::Touched
                && other.path() != path
                && git::git_folder(other.path()) == git::git_folder(path)
        };
        git::is_index(path)
            && self.record.doubts.contains_key(path)
            && !self.outcomes.iter().any(is_work)
    }

    /// Whether no work of the run's is left in place by leaving a path that someone else has changed.
    fn may_leave(&self, outcome: &Outcome, effect: Effect, is_same_kind: bool) -> bool {
        let path = outcome.path();
        let is_idle =
            outcome.effect == Effect::Touched && is_same_kind && !self.is_in_database(path);
        effect == Effect::Touched
            || is_idle
            || self.has_only_refreshed(path)
            || git::is_object(path)
            || paths::name(path) == b"FETCH_HEAD"
    }

    /// Whether this is a file from before the run that came from a place that is not saved.
    fn is_stray(&self, now: &State) -> bool {
        matches!(now.kind, Kind::File(_))
            && self.record.header.undoes.is_none()
            && now.links == 1
            && now
                .inode
                .birth()
                .is_some_and(|birth| birth < self.record.header.began.as_nanosecond() as i64 - TICK)
            && !self.record.content_file(now.inode).exists()
            && self.renamed.places(now.inode).is_empty()
    }

    fn consider(&mut self, outcome: &'a Outcome) -> io::Result<()> {
        let path = outcome.path();
        let found = self.tree.pin(path)?;
        let now = found.as_ref().map(State::of).transpose()?;
        let wanted = self.record.before(path);
        let was_folder = wanted.is_some_and(State::is_folder);
        let is_folder = now.as_ref().is_some_and(State::is_folder);
        let is_same_file = wanted
            .zip(now.as_ref())
            .is_some_and(|(old, new)| old.inode == new.inode);

        let identity = match outcome.effect {
            Effect::Touched | Effect::Attributes => Identity::Assumed,
            _ => Identity::ByInode,
        };
        let effect = self
            .record
            .compare(path, found.as_ref().zip(now.as_ref()), identity)?;
        // These are the states through which an undo takes a path.
        let is_midway = self
            .begun
            .is_some_and(|undo| undo.before.contains_key(path))
            && (found.is_none() || is_folder || is_same_file);
        let stands =
            is_midway || self.record.is_new_object(path) || outcome.stands(found.as_ref())?;

        // A name that keeps other content than its first cannot lend that to another name.
        let gets_its_content = effect != Some(Effect::Modified)
            || (self.is_chosen(path) && (stands || self.edited == Edited::Overwrite));
        if let Some(inode) = wanted.and_then(State::shared)
            && is_same_file
            && gets_its_content
        {
            self.plan.shared.insert(inode, path.clone());
        }

        let is_on_the_way =
            was_folder && !is_folder && self.only.iter().any(|place| paths::is_within(place, path));
        let Some(effect) = effect.or(is_folder.then_some(Effect::Touched)) else {
            return Ok(());
        };
        if !self.is_chosen(path) && !is_on_the_way {
            return Ok(());
        }
        if !stands {
            if self.may_leave(outcome, effect, was_folder == is_folder) {
                self.left_alone.insert(path);
                return Ok(());
            }
            self.plan.edited.insert(path.clone(), outcome.doubt());
        }
        if wanted.is_none() && now.as_ref().is_some_and(|now| self.is_stray(now)) {
            self.plan.strays.push(path.clone());
            return Ok(());
        }
        let step = Step {
            path: path.clone(),
            effect,
            is_notable: effect != Effect::Touched && self.record.is_notable(outcome),
            wanted: wanted.cloned(),
            seen: found
                .as_ref()
                .map(|file| Stamp::of(file).without_change_time()),
            source: None,
        };
        match wanted {
            Some(file) if step.needs_content() && self.record.lacks_content(file) => {
                self.add_renamed(step, file)
            }
            _ => {
                self.plan.steps.push(step);
                Ok(())
            }
        }
    }

    /// Adds the step for a file of which the record has no copy.
    fn add_renamed(&mut self, step: Step, file: &State) -> io::Result<()> {
        if let Some((source, _)) = self.renamed.find_intact(file.inode, &mut self.tree)? {
            self.plan.steps.push(Step {
                source: Some(source.clone()),
                ..step
            });
            return Ok(());
        }
        let mut is_edited_elsewhere = false;
        for place in self.renamed.places(file.inode) {
            if self
                .tree
                .pin(place.path())?
                .is_some_and(|found| found.kind().is_file())
            {
                // It is all that is left of the file.
                self.plan.strays.push(place.path().clone());
                self.plan.edited.insert(place.path().clone(), place.doubt());
                is_edited_elsewhere = true;
            }
        }
        let is_skipped = self.edited != Edited::Overwrite
            && (is_edited_elsewhere || self.plan.edited.contains_key(&step.path));
        if is_skipped {
            self.plan.edited.entry(step.path).or_insert(Doubt::Edited);
        } else {
            self.plan.lost.push(step.path);
        }
        Ok(())
    }

    /// Finds the parts of each database that others have written since, and that the run had not.
    fn mind_databases(&mut self) -> io::Result<()> {
        for main in self.databases.clone() {
            if !database::parts(&main)
                .any(|part| self.plan.step(&part).is_some_and(Step::changes_content))
            {
                continue;
            }
            for part in database::parts(&main) {
                let Some(file) = self.tree.pin(&part)? else {
                    continue;
                };
                let changed = file.stat.stx_ctime;
                let is_news = self.outcome(&part).is_none()
                    && nanoseconds(changed.tv_sec, changed.tv_nsec.into()) >= self.began - TICK
                    && database::holds_data(&part, &file)?;
                if is_news {
                    self.add_foreign_part(part, &file, &main);
                }
            }
        }
        Ok(())
    }

    fn add_foreign_part(&mut self, part: BString, file: &Pinned, main: &BString) {
        self.plan.edited.insert(part.clone(), Doubt::Edited);
        if self.edited != Edited::Overwrite {
            return;
        }
        if part == *main {
            return self.plan.lost.push(part);
        }
        let at = self.plan.steps.partition_point(|step| step.path < part);
        let seen = Some(Stamp::of(file).without_change_time());
        let step = Step {
            path: part,
            effect: Effect::Created,
            is_notable: true,
            wanted: None,
            seen,
            source: None,
        };
        self.plan.steps.insert(at, step);
    }

    fn mind_repositories(&mut self) {
        let paths = self.outcomes.iter().map(Outcome::path);
        let known: BTreeSet<_> = paths
            .filter(|path| !self.left_alone.contains(path))
            .collect();
        for folder in known
            .iter()
            .filter_map(|path| git::git_folder(path))
            .collect::<BTreeSet<_>>()
        {
            self.mind_repository(folder, &news(as_path(folder), self.began, &known));
        }
    }

    /// `news` are the files in a git folder that others have changed since the run began.
    fn mind_repository(&mut self, folder: &[u8], news: &[BString]) {
        let is_chosen = self.is_chosen(folder);
        let Self { record, plan, .. } = self;
        let refs = paths::attach(folder, b"refs");
        let packed = paths::attach(folder, b"packed-refs");
        // Once the run's refs have been packed, removing their files would not remove them.
        if news.contains(&packed)
            && (is_chosen
                || plan
                    .steps
                    .iter()
                    .any(|step| paths::is_within(&step.path, &refs)))
            && record
                .before
                .keys()
                .any(|path| paths::is_beneath(path, &refs))
            && plan.edited.insert(packed.clone(), Doubt::Edited).is_none()
            && self.edited == Edited::Overwrite
        {
            plan.lost.push(packed);
        }
        // The run's new objects go only if nothing that stays in their repository could refer to them.
        if !is_chosen
            || !news.is_empty()
            || plan
                .edited
                .keys()
                .any(|path| paths::is_within(path, folder))
        {
            plan.steps.retain(|step| {
                !(record.is_new_object(&step.path) && paths::is_within(&step.path, folder))
            });
        }
    }

    /// The paths that go back together with this one, or not at all. Each stands for what is beneath it too.
    fn unit(&self, path: &BString) -> Vec<BString> {
        if let Some(folder) = git::git_folder(path) {
            vec![folder.into()]
        } else if self.is_in_database(path) {
            database::parts(path).collect()
        } else {
            vec![path.clone()]
        }
    }

    /// A folder cannot become a file again while it holds a path that stays.
    fn spread_to_former_files(&mut self) {
        let mut former_files = Vec::new();
        for (path, doubt) in &self.plan.edited {
            let above = paths::ancestors(path)
                .skip(1)
                .filter_map(|place| self.plan.step(place));
            let was_file =
                |step: &&Step| step.wanted.as_ref().is_some_and(|state| !state.is_folder());
            former_files.extend(
                above
                    .filter(was_file)
                    .map(|step| (step.path.clone(), *doubt)),
            );
        }
        for (path, doubt) in former_files {
            self.plan.edited.entry(path).or_insert(doubt);
        }
    }

    fn drop_blocked_steps(&mut self) {
        let mut trees: HashSet<BString> = HashSet::new();
        let mut single: HashSet<BString> = self.plan.strays.iter().cloned().collect();
        for path in self
            .plan
            .lost
            .iter()
            .filter(|path| self.is_in_database(path))
        {
            trees.extend(database::parts(path));
        }
        if self.edited != Edited::Overwrite {
            self.spread_to_former_files();
            for path in self.plan.edited.keys() {
                // Of a folder that stays a folder, only its mode can have been edited.
                if self
                    .plan
                    .step(path)
                    .is_some_and(|step| !step.changes_content())
                    && git::git_folder(path).is_none()
                {
                    single.insert(path.clone());
                } else {
                    trees.extend(self.unit(path));
                }
            }
        }
        let is_blocked = |path: &BString| {
            single.contains(path)
                || paths::ancestors(path).any(|place| trees.contains(BStr::new(place)))
        };
        self.plan.steps.retain(|step| !is_blocked(&step.path));
        self.plan.strays.retain(|path| {
            self.edited == Edited::Overwrite || !self.plan.edited.contains_key(path)
        });
    }

    fn find_uncopied(&mut self) -> io::Result<()> {
        let mut uncopied = Vec::new();
        for inode in self
            .record
            .missing_content(self.outcomes)
            .collect::<HashSet<_>>()
        {
            let is_going = |place: &Outcome| {
                self.plan
                    .step(place.path())
                    .is_some_and(Step::changes_content)
            };
            if self.renamed.places(inode).iter().any(is_going)
                && let Some((source, _)) = self.renamed.find_intact(inode, &mut self.tree)?
            {
                uncopied.push((inode, source.clone()));
            }
        }
        self.plan.uncopied = uncopied;
        Ok(())
    }

    fn find_held(&mut self) -> io::Result<()> {
        let mut in_the_way = BTreeSet::new();
        for step in self
            .plan
            .steps
            .iter()
            .filter(|step| step.changes_content() && !git::is_object(&step.path))
        {
            if self.is_in_database(&step.path) {
                in_the_way.extend(database::parts(&step.path));
            } else {
                in_the_way.insert(step.path.clone());
            }
        }
        let edited = self
            .plan
            .edited
            .keys()
            .filter(|path| !in_the_way.contains(*path));
        let paths = in_the_way
            .iter()
            .map(|path| (path, true))
            .chain(edited.map(|path| (path, false)));
        self.plan.held = holders::find(paths, &mut self.tree)?;
        Ok(())
    }
}
