//! What a run left at each path, and how that differs from before.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::time::{Duration, SystemTime};

use bstr::BString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use warden_host::Pinned;

use crate::record::{self, LOG, Record};
use crate::state::{self, Bytes, Kind, State};
use crate::tree::Tree;
use crate::{git, store};

const AFTER: &str = "after.jsonl";
/// Written last, so it shows that the record is complete.
pub(crate) const SUMMARY: &str = "summary.json";
/// How many files, of at most what size, are hashed at the end of a run. Of the others, times tell whether they were edited.
const HASHED: usize = 100;
const MAX_HASHED: u64 = 1 << 20;
/// In a record that its gate did not complete, a change this long after the last entry is not surely the run's.
const DOUBT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Created,
    Deleted,
    /// Its content, its target or its type.
    Modified,
    /// Its mode, group or extended attributes alone.
    Attributes,
    /// No more than its time.
    Touched,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    path: Bytes,
    pub effect: Effect,
    pub after: Option<State>,
    digest: Option<String>,
    /// When its inode last changed, which no program can set.
    changed: (i64, u32),
    is_in_doubt: bool,
}

/// Git's own files count as one change, and folders only where they are empty or have a new mode.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub created: usize,
    pub modified: usize,
    pub deleted: usize,
    pub has_git: bool,
    pub has_unsaved: bool,
    pub(crate) bytes: u64,
}

pub(crate) fn digest(path: &[u8], mut file: File) -> io::Result<String> {
    if git::is_index(path) {
        let mut index = Vec::new();
        file.read_to_end(&mut index)?;
        return Ok(git::staged(&index).unwrap_or_else(|| hex::encode(Sha256::digest(index))));
    }
    let (mut digest, mut buffer) = (Sha256::new(), [0; 16 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(digest.finalize())),
            length => digest.update(&buffer[..length]),
        }
    }
}

fn change_time(file: &Pinned) -> (i64, u32) {
    (file.stat.stx_ctime.tv_sec, file.stat.stx_ctime.tv_nsec)
}

impl Outcome {
    fn unseen(path: &BString, effect: Effect) -> Self {
        Self {
            path: Bytes(path.clone()),
            effect,
            after: None,
            digest: None,
            changed: (0, 0),
            is_in_doubt: true,
        }
    }

    pub fn path(&self) -> &BString {
        &self.path.0
    }

    /// Whether the path is still as the run left it.
    pub fn stands(&self, found: Option<&Pinned>) -> io::Result<bool> {
        let (Some(after), Some(file)) = (&self.after, found) else {
            return Ok(self.after.is_none() && found.is_none());
        };
        let now = State::of(file)?;
        Ok(!self.is_in_doubt
            && now.mode == after.mode
            && match (&after.kind, &now.kind, &self.digest) {
                (_, Kind::File(_), Some(left)) => *left == digest(self.path(), state::read(file)?)?,
                (Kind::File(size), Kind::File(new), None) => {
                    let was_rewritten = (after.inode, after.links) == (now.inode, now.links)
                        && self.changed != change_time(file);
                    size == new && after.modified == now.modified && !was_rewritten
                }
                (left, kind, _) => left == kind,
            })
    }
}

impl Record {
    pub fn before(&self, path: &BString) -> Option<&State> {
        self.before.get(path)?.as_ref()
    }

    /// These are many and never edited, so they are not looked at until an undo.
    pub(crate) fn is_new_object(&self, path: &BString) -> bool {
        git::is_object(path) && self.before(path).is_none()
    }

    pub fn is_as_before(&self, path: &BString, found: Option<&Pinned>) -> io::Result<bool> {
        let now = found.map(State::of).transpose()?;
        Ok(matches!(self.compare(path, found.zip(now.as_ref()))?, None | Some(Effect::Touched)))
    }

    /// How what is at `path` differs from before, if it does.
    pub(crate) fn compare(
        &self,
        path: &BString,
        found: Option<(&Pinned, &State)>,
    ) -> io::Result<Option<Effect>> {
        let (before, (file, now)) = match (self.before(path), found) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return Ok(Some(Effect::Created)),
            (Some(_), None) => return Ok(Some(Effect::Deleted)),
            (Some(before), Some(found)) => (before, found),
        };
        let is_same = match (&before.kind, &now.kind) {
            (Kind::File(size), Kind::File(new)) if size != new && !git::is_index(path) => false,
            (Kind::File(_), Kind::File(_)) => match self.content(before)? {
                Some(saved) => digest(path, saved)? == digest(path, state::read(file)?)?,
                None => !self.unsaved.contains(path),
            },
            (old, new) => old == new,
        };
        Ok(match () {
            _ if !is_same => Some(Effect::Modified),
            _ if !before.has_attributes_of(now) => Some(Effect::Attributes),
            _ => (before != now).then_some(Effect::Touched),
        })
    }

    fn scan(&self, tree: &mut Tree, is_late: bool) -> io::Result<Vec<Outcome>> {
        let last_entry =
            fs::metadata(self.folder.join(LOG))?.modified()?.duration_since(SystemTime::UNIX_EPOCH);
        let doubted = (last_entry.unwrap_or_default() + DOUBT).as_secs() as i64;
        let (mut outcomes, mut budget) = (Vec::new(), HASHED);
        let mut look = |path: &BString| -> io::Result<Option<Outcome>> {
            if self.is_new_object(path) {
                return Ok(Some(Outcome::unseen(path, Effect::Created)));
            }
            let found = tree.pin(path)?;
            let after = found
                .as_ref()
                .map(if self.before(path).is_some() { State::of } else { State::without_attributes })
                .transpose()?;
            // A folder is listed even so, since undoing what is in it changes its time; so is a file with other names.
            let unchanged = after
                .as_ref()
                .filter(|after| after.is_folder() || after.shared().is_some())
                .map(|_| Effect::Touched);
            let Some(effect) = self.compare(path, found.as_ref().zip(after.as_ref()))?.or(unchanged) else {
                return Ok(None);
            };
            let changed = found.as_ref().map(change_time).unwrap_or_default();
            let is_hashed = |file: &&Pinned| {
                file.kind().is_file()
                    && (git::is_index(path) || (budget > 0 && file.stat.stx_size <= MAX_HASHED))
            };
            let digest =
                found.as_ref().filter(is_hashed).map(|file| digest(path, state::read(file)?)).transpose()?;
            budget = budget.saturating_sub(digest.iter().count());
            Ok(Some(Outcome {
                path: Bytes(path.clone()),
                effect,
                after,
                digest,
                changed,
                is_in_doubt: (is_late && changed.0 > doubted) || self.edited.contains(path),
            }))
        };
        for path in self.before.keys() {
            outcomes.extend(look(path).unwrap_or_else(|_| Some(Outcome::unseen(path, Effect::Modified))));
        }
        Ok(outcomes)
    }

    /// In the order of their paths. Of a run that is going on, as they stand now.
    pub fn outcomes(&self, is_live: bool) -> io::Result<Vec<Outcome>> {
        match self.folder.join(SUMMARY).exists() {
            true => record::lines(&self.folder.join(AFTER)),
            false => self.scan(&mut Tree::new()?, !is_live),
        }
    }

    /// Whether a change is worth a line: not a time alone, nor a folder that comes and goes with its files.
    pub fn is_notable(&self, outcome: &Outcome) -> bool {
        let inside: BString = [outcome.path().as_slice(), b"/"].concat().into();
        let has_entries =
            || self.before.range(inside.clone()..).next().is_some_and(|(path, _)| path.starts_with(&inside));
        match outcome.effect {
            Effect::Touched => false,
            _ if self.is_new_object(outcome.path()) => false,
            Effect::Created | Effect::Deleted => !has_entries(),
            Effect::Modified | Effect::Attributes => true,
        }
    }

    fn count(&self, outcomes: &[Outcome]) -> Summary {
        let mut summary = Summary { has_unsaved: !self.unsaved.is_empty(), ..Summary::default() };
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

    /// What a run that is going on has changed until now.
    pub fn summary_so_far(&self) -> io::Result<Summary> {
        Ok(self.count(&self.outcomes(true)?))
    }

    pub(crate) fn seal(&self, tree: &mut Tree, is_late: bool) -> io::Result<Summary> {
        let outcomes = self.scan(tree, is_late)?;
        let mut summary = self.count(&outcomes);
        let is_passing = |outcome: &Outcome| {
            outcome.effect == Effect::Touched
                && (outcome.after.as_ref().is_some_and(State::is_folder) || git::is_index(outcome.path()))
        };
        if outcomes.iter().all(is_passing) && !summary.has_unsaved {
            return store::remove(&self.folder).map(|()| summary);
        }
        let mut after = BufWriter::new(File::create(self.folder.join(AFTER))?);
        for outcome in &outcomes {
            serde_json::to_writer(&mut after, outcome)?;
            after.write_all(b"\n")?;
        }
        after.flush()?;
        summary.bytes = store::size(&self.folder);
        fs::write(self.folder.join(SUMMARY), serde_json::to_vec(&summary)?)?;
        Ok(summary)
    }
}
