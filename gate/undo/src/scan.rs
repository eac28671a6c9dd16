//! Looks at each path of a record, to find how it differs from before the run.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use bstr::BString;
use warden_host::{Inode, Pinned};
use warden_policy::git;
use warden_protocol::Effect;

use crate::doubt::Doubt;
use crate::folder::{self, AFTER, CHECKPOINTS, SUMMARY};
use crate::header::Header;
use crate::outcome::{Outcome, Summary};
use crate::record::{Record, Span};
use crate::stamp::{self, Time};
use crate::state::{self, Kind, State};
use crate::tree::Tree;
use crate::{content, database, log, writers};

/// How many files, of at most what size, are hashed at the end of a run. Of the others, times tell whether they were edited.
const HASHED: usize = 100;
const MAX_HASHED: u64 = 1 << 20;
/// So is any file up to this size that was written too late for its times to tell.
const MAX_HASHED_IF_RACY: u64 = 16 << 20;
/// A change this many seconds after a dead gate's last entry is not surely the run's.
const LAST_WRITES: i64 = 2;

/// Whether a file that a dead gate had not finished with may have been written by someone else since.
pub(crate) fn is_unexplained(file: &Pinned, last_entry: Time) -> bool {
    let is_late = file.stat.stx_ctime.tv_sec > last_entry.0.saturating_add(LAST_WRITES);
    is_late || (file.kind().is_file() && writers::has_writer(file).unwrap_or(false))
}

/// One look at every path of a record.
struct Scan<'a> {
    record: &'a Record,
    tree: &'a mut Tree,
    /// The time of the last entry, if the gate died.
    interrupted: Option<Time>,
    /// How many more files may be hashed.
    budget: usize,
}

impl Scan<'_> {
    fn digest(&mut self, path: &[u8], file: &Pinned) -> io::Result<Option<String>> {
        let size = file.stat.stx_size;
        let is_wanted = git::is_index(path)
            || (self.budget > 0 && size <= MAX_HASHED)
            || (size <= MAX_HASHED_IF_RACY && stamp::is_racy(file));
        if !file.kind().is_file() || !is_wanted {
            return Ok(None);
        }
        self.budget = self.budget.saturating_sub(1);
        content::digest(path, state::read(file)?).map(Some)
    }

    fn doubt(&self, path: &BString, found: Option<&Pinned>) -> Option<Doubt> {
        if let Some(doubt) = self.record.doubts.get(path) {
            return Some(*doubt);
        }
        match self.record.left.get(path) {
            Some(left) => (!stamp::fits(left.as_ref(), found)).then_some(Doubt::Edited),
            None => is_unexplained(found?, self.interrupted?).then_some(Doubt::Unwatched),
        }
    }

    fn look(&mut self, path: &BString) -> io::Result<Option<Outcome>> {
        let mut found = self.tree.pin(path)?;
        let state_of = if self.record.before(path).is_some() {
            State::of
        } else {
            State::without_attributes
        };
        let after = found.as_ref().map(state_of).transpose()?;
        // These are listed though unchanged, since they go back with what is in them, with their other names, or with
        // the rest of their database.
        let is_listed = |after: &State| {
            after.is_folder() || after.shared().is_some() || self.record.is_database_part(path)
        };
        let effect = match self.record.compare(
            path,
            found.as_ref().zip(after.as_ref()),
            Identity::ByInode,
        )? {
            Some(effect) => effect,
            None if after.as_ref().is_some_and(is_listed) => Effect::Touched,
            None => return Ok(None),
        };
        let changed = found
            .as_ref()
            .map(|file| stamp::time(file.stat.stx_ctime))
            .unwrap_or_default();
        let mut digest = None;
        if let Some(file) = &mut found {
            digest = self.digest(path, file)?;
            // So that an edit while it was being read shows too.
            if digest.is_some() {
                *file = stamp::current(&*file)?;
            }
        }
        let doubt = self.doubt(path, found.as_ref());
        Ok(Some(Outcome {
            after,
            digest,
            changed,
            is_in_doubt: doubt.is_some(),
            doubt,
            first_time: self.record.retimed.get(path).copied(),
            ..Outcome::unseen(path, effect)
        }))
    }

    fn look_or_doubt(&mut self, path: &BString) -> Option<Outcome> {
        self.look(path)
            .unwrap_or_else(|_| Some(Outcome::unseen(path, Effect::Modified)))
    }
}

/// How a file whose content was not saved is known to be the one that was there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Identity {
    ByInode,
    /// The run did not replace it, though the undo of a later run may have.
    Assumed,
}

impl Record {
    /// These are many and never edited, so they are not looked at until an undo.
    pub(crate) fn is_new_object(&self, path: &BString) -> bool {
        git::is_object(path) && self.before(path).is_none()
    }

    pub fn is_as_before(&self, path: &BString, found: Option<&Pinned>) -> io::Result<bool> {
        let now = found.map(State::of).transpose()?;
        let effect = self.compare(path, found.zip(now.as_ref()), Identity::ByInode)?;
        Ok(matches!(effect, None | Some(Effect::Touched)))
    }

    /// How what is at `path` differs from before, if it does.
    pub(crate) fn compare(
        &self,
        path: &BString,
        found: Option<(&Pinned, &State)>,
        identity: Identity,
    ) -> io::Result<Option<Effect>> {
        let (before, (file, now)) = match (self.before(path), found) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return Ok(Some(Effect::Created)),
            (Some(_), None) => return Ok(Some(Effect::Deleted)),
            (Some(before), Some(found)) => (before, found),
        };
        let has_same_content = match (&before.kind, &now.kind) {
            (Kind::File(size), Kind::File(new)) if size != new && !git::is_index(path) => false,
            (Kind::File(_), Kind::File(_)) => match self.saved_content(before)? {
                Some(saved) => content::is_same(path, saved, state::read(file)?)?,
                None if self.unsaved.contains(path) || self.forgone.contains(&before.inode) => {
                    false
                }
                None => identity == Identity::Assumed || before.inode.is_like(now.inode),
            },
            (old, new) => old == new,
        };
        if !has_same_content {
            Ok(Some(Effect::Modified))
        } else if !before.has_attributes_of(now) {
            Ok(Some(Effect::Attributes))
        } else {
            Ok((before != now).then_some(Effect::Touched))
        }
    }

    /// The files that have left their paths with their content as it was, and of which the record has no copy.
    pub(crate) fn missing_content(&self, outcomes: &[Outcome]) -> impl Iterator<Item = Inode> {
        let changed = outcomes
            .iter()
            .filter(|outcome| outcome.effect.changes_content());
        let states = changed.filter_map(|outcome| self.before(outcome.path()));
        states
            .filter(|state| {
                matches!(state.kind, Kind::File(_)) && !self.forgone.contains(&state.inode)
            })
            .filter(|state| !self.content_file(state.inode).exists())
            .map(|state| state.inode)
    }

    /// Leaves out each database that the run has only read, though that writes to its shared memory.
    fn drop_read_databases(&self, outcomes: &mut Vec<Outcome>) {
        let is_write = |outcome: &&Outcome| {
            let is_empty = outcome
                .after
                .as_ref()
                .is_some_and(|after| after.kind == Kind::File(0));
            outcome.effect.changes_content()
                && !database::is_shared_memory(outcome.path())
                && !(outcome.effect == Effect::Created && is_empty)
        };
        let written: BTreeSet<BString> = outcomes
            .iter()
            .filter(is_write)
            .map(|outcome| database::main_file(outcome.path()).into())
            .collect();
        outcomes.retain(|outcome| {
            let path = outcome.path();
            let is_trace = match outcome.effect {
                Effect::Touched | Effect::Modified if database::is_shared_memory(path) => true,
                Effect::Touched => {
                    self.before(path) == outcome.after.as_ref() && !self.has_other_role(path)
                }
                _ => false,
            };
            !is_trace
                || !self.is_database_part(path)
                || written.contains(bstr::BStr::new(database::main_file(path)))
        });
    }

    fn has_other_role(&self, path: &BString) -> bool {
        self.before(path)
            .is_some_and(|state| state.is_folder() || state.shared().is_some())
    }

    /// `interrupted` is the time of the last entry of a gate that died.
    pub(crate) fn scan(
        &self,
        tree: &mut Tree,
        interrupted: Option<Time>,
    ) -> io::Result<Vec<Outcome>> {
        let mut scan = Scan {
            record: self,
            tree,
            interrupted,
            budget: HASHED,
        };
        let mut outcomes = Vec::new();
        let (objects, others): (Vec<_>, Vec<_>) = self
            .before
            .keys()
            .partition(|path| self.is_new_object(path));
        outcomes.extend(
            others
                .into_iter()
                .filter_map(|path| scan.look_or_doubt(path)),
        );
        // A repository that was renamed has its objects' content only under their new names.
        if self.missing_content(&outcomes).next().is_some() {
            outcomes.extend(
                objects
                    .into_iter()
                    .filter_map(|path| scan.look_or_doubt(path)),
            );
        } else {
            outcomes.extend(
                objects
                    .into_iter()
                    .map(|path| Outcome::unseen(path, Effect::Created)),
            );
        }
        outcomes.sort_by(|one, other| one.path().cmp(other.path()));
        self.drop_read_databases(&mut outcomes);
        Ok(outcomes)
    }

    /// An undo of a later run leaves a file with other times than this run did, and that is no edit.
    fn add_restorations(&self, outcomes: &mut [Outcome]) {
        let Ok(records) = fs::read_dir(self.folder.join("..")) else {
            return;
        };
        for folder in records.flatten().map(|entry| entry.path()) {
            let is_later_undo = Header::read(&folder)
                .is_ok_and(|header| header.undoes.is_some() && header.began > self.header.began);
            if !is_later_undo {
                continue;
            }
            for later in log::lines::<Outcome>(&folder.join(AFTER)).unwrap_or_default() {
                if let Ok(at) =
                    outcomes.binary_search_by(|outcome| outcome.path().cmp(later.path()))
                    && later.restores(&outcomes[at])
                {
                    outcomes[at].restorations.push(later);
                }
            }
        }
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.folder.join(SUMMARY).exists()
    }

    /// In the order of their paths. Of a run that is going on, as they stand now.
    pub fn outcomes(&self, is_live: bool) -> io::Result<Vec<Outcome>> {
        if matches!(self.span, Span::Since { .. }) {
            return self.scan(&mut self.tree()?, None);
        }
        if !self.is_sealed() {
            let interrupted = (!is_live).then(|| log::last_entry(&self.folder));
            return self.scan(&mut self.tree()?, interrupted);
        }
        let mut outcomes = log::lines(&self.folder.join(AFTER))?;
        self.add_restorations(&mut outcomes);
        Ok(outcomes)
    }

    /// Whether a change is worth a line: not a time alone, nor a folder that comes and goes with its files.
    pub fn is_notable(&self, outcome: &Outcome) -> bool {
        let inside: BString = [outcome.path().as_slice(), b"/"].concat().into();
        let has_entries = || {
            self.before
                .range(inside.clone()..)
                .next()
                .is_some_and(|(path, _)| path.starts_with(&inside))
        };
        match outcome.effect {
            Effect::Touched => false,
            _ if self.is_new_object(outcome.path()) => false,
            Effect::Created | Effect::Deleted => !has_entries(),
            Effect::Modified | Effect::Attributes => true,
        }
    }

    fn count(&self, outcomes: &[Outcome]) -> Summary {
        let mut summary = Summary {
            has_unsaved: !self.unsaved.is_empty(),
            ..Summary::default()
        };
        for outcome in outcomes {
            match outcome.effect {
                Effect::Touched => {}
                _ if self.is_new_object(outcome.path()) => {}
                _ if git::git_folder(outcome.path()).is_some() => summary.has_git = true,
                _ if !self.is_notable(outcome) => {}
                Effect::Created => summary.created += 1,
                Effect::Deleted => summary.deleted += 1,
                Effect::Modified | Effect::Attributes => summary.modified += 1,
            }
        }
        summary
    }

    /// The changes that the summary counts, and each git folder that has any.
    pub fn changed_files(&self) -> io::Result<BTreeMap<String, Effect>> {
        let mut files = BTreeMap::new();
        for outcome in self
            .outcomes(false)?
            .iter()
            .filter(|outcome| outcome.effect != Effect::Touched)
        {
            match git::git_folder(outcome.path()) {
                Some(folder) => _ = files.insert(self.shown(folder), Effect::Modified),
                None if self.is_notable(outcome) => {
                    _ = files.insert(self.shown(outcome.path()), outcome.effect)
                }
                None => {}
            }
        }
        Ok(files)
    }

    /// What a run that is going on has changed until now.
    pub fn summary_so_far(&self) -> io::Result<Summary> {
        Ok(self.count(&self.outcomes(true)?))
    }

    /// Removes the copies of files that were opened for writing and are as they were.
    fn release_unchanged(&self, outcomes: &[Outcome]) {
        let mut needed = HashSet::new();
        for outcome in outcomes {
            let path = outcome.path();
            let Some(before) = self.before(path) else {
                continue;
            };
            let is_replaced = outcome
                .after
                .as_ref()
                .is_none_or(|after| after.inode != before.inode);
            if is_replaced
                || outcome.effect.changes_content()
                || git::is_index(path)
                || self.is_database_part(path)
            {
                needed.insert(before.inode);
            }
        }
        for state in self.before.values().flatten() {
            if matches!(state.kind, Kind::File(_)) && !needed.contains(&state.inode) {
                // Most have no copy.
                let _ = fs::remove_file(self.content_file(state.inode));
            }
        }
    }

    /// Completes the record of a gate that died.
    pub(crate) fn seal_late(&self, tree: &mut Tree) -> io::Result<Summary> {
        self.complete(&self.scan(tree, Some(log::last_entry(&self.folder)))?)
    }

    /// Writes down what the run left, or removes the record if that is nothing.
    pub(crate) fn complete(&self, outcomes: &[Outcome]) -> io::Result<Summary> {
        let mut summary = self.count(outcomes);
        let has_changes = !outcomes.iter().all(Outcome::is_passing);
        let has_checkpoints = self.folder.join(CHECKPOINTS).exists();
        if !has_changes && !summary.has_unsaved && !has_checkpoints {
            return folder::remove(&self.folder).map(|()| summary);
        }
        let mut after = BufWriter::new(File::create(self.folder.join(AFTER))?);
        for outcome in outcomes {
            serde_json::to_writer(&mut after, outcome)?;
            after.write_all(b"\n")?;
        }
        after.flush()?;
        // A summary that outlasted these would pass for that of a run with no change.
        if has_changes {
            after.get_ref().sync_data()?;
        }
        // Going back to a checkpoint may change such a file after all.
        if !has_checkpoints {
            self.release_unchanged(outcomes);
        }
        summary.bytes = folder::size(&self.folder);
        fs::write(self.folder.join(SUMMARY), serde_json::to_vec(&summary)?)?;
        Ok(summary)
    }
}
