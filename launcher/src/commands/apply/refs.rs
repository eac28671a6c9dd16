//! Plans how the run's branches, tags and stashes reach each of the owner's repositories.

use anyhow::Result;
use bstr::{BString, ByteSlice};
use warden_host::as_path;
use warden_layer::{Change, Snapshot};
use warden_policy::paths;

use super::commits::{Checkout, Commits, History, Update};
use super::git::{ObjectId, Refs};
use crate::masks::Masks;

const MAX_LOG: u64 = 64 << 20;
/// What git keeps in its folder while it is in the middle of something.
const UNFINISHED: [(&str, &str); 5] = [
    ("rebase-merge", "a rebase"),
    ("rebase-apply", "a rebase"),
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
];

/// One line of a reflog.
#[derive(PartialEq)]
struct LogEntry {
    old: ObjectId,
    new: ObjectId,
    message: BString,
}

fn parse_log(log: &[u8]) -> Vec<LogEntry> {
    let entry = |line: &[u8]| {
        let (head, message) = line.split_once_str("\t")?;
        let mut objects = head
            .split_str(" ")
            .filter(|word| word.iter().all(u8::is_ascii_hexdigit));
        let mut next = || Some(objects.next()?.to_str().ok()?.to_owned());
        Some(LogEntry {
            old: next()?,
            new: next()?,
            message: message.into(),
        })
    };
    log.lines().filter_map(entry).collect()
}

struct Planner<'a> {
    history: &'a History<'a>,
    commits: &'a mut Commits,
    run: String,
    /// What the run found, and what it has left.
    base: Refs,
    theirs: Refs,
    /// The branches that the owner has checked out in any worktree.
    checked_out: Vec<BString>,
}

impl Planner<'_> {
    fn log_in(&self, snapshot: &Snapshot, file: &BString) -> Result<Vec<LogEntry>> {
        let bytes = snapshot
            .get(file)
            .map(|node| self.history.request.layer.bytes(node, MAX_LOG));
        Ok(parse_log(&bytes.transpose()?.flatten().unwrap_or_default()))
    }

    fn refuse_unfinished(&mut self) {
        let is_new = |name: &str| {
            let path = paths::attach(&self.commits.repository.own, name.as_bytes());
            self.history.present.contains_key(&path) && !self.history.base.contains_key(&path)
        };
        if let Some((_, what)) = UNFINISHED.iter().find(|(name, _)| is_new(name)) {
            let why = format!(
                "the run is in the middle of {what}; finish or abort that with `warden run --resume {} -- bash`",
                self.run
            );
            self.commits
                .conflicts
                .push((self.commits.shown(b"HEAD"), why));
        }
    }

    /// The checkout follows the run to another branch only if the owner has left it as the run found it.
    fn choose_checkout(&self) -> Checkout {
        let (base, ours, theirs) = (&self.base, &self.commits.ours, &self.theirs);
        let Some(head) = theirs
            .head
            .as_ref()
            .filter(|_| ours.current != theirs.current)
        else {
            return Checkout::Stays;
        };
        let name = &theirs.current;
        let is_as_found = (&ours.current, &ours.head) == (&base.current, &base.head);
        let is_free = !self.checked_out.contains(name)
            && [base.all.get(name), Some(head)].contains(&ours.all.get(name));
        if is_as_found && is_free {
            Checkout::Switches(name.clone(), head.clone())
        } else if base.head.as_ref() == Some(head) {
            Checkout::Stays
        } else {
            Checkout::IsLeftAlone
        }
    }

    fn plan_checkout(&mut self) -> Result<()> {
        let checkout = self.choose_checkout();
        let (current, ours) = (
            self.commits.ours.current.clone(),
            self.commits.ours.head.clone(),
        );
        match (&checkout, &self.theirs.head) {
            (Checkout::Stays, Some(head))
                if current == self.theirs.current && self.base.head.as_ref() != Some(head) =>
            {
                let found = self.base.all.get(&current).or(self.base.head.as_ref());
                self.commits
                    .integrate(&current, [found, ours.as_ref()], head, &self.run)?;
            }
            (Checkout::Switches(..), _) => self.checked_out.retain(|name| *name != current),
            (Checkout::IsLeftAlone, _) => {
                self.commits.is_whole = false;
                self.commits.notes.push(format!(
                    "the run has ended on {}, and you have moved on to {}, so your files stay as they are. \
                     `warden apply --branch NAME {}` takes what it left uncommitted too",
                    self.commits.shown(&self.theirs.current),
                    self.commits.shown(&current),
                    self.run
                ));
            }
            _ => {}
        }
        self.commits.checkout = checkout;
        Ok(())
    }

    fn plan_names(&mut self) -> Result<()> {
        let Self {
            commits,
            base,
            theirs,
            checked_out,
            run,
            ..
        } = self;
        for (name, object) in theirs
            .all
            .iter()
            .filter(|(name, object)| base.all.get(*name) != Some(object))
        {
            let ours = commits.ours.all.get(name).cloned();
            match name.split_str("/").nth(1).unwrap_or_default() {
                _ if ours.as_ref() == Some(object) => {}
                b"heads" if *name == commits.ours.current && *name == theirs.current => {}
                b"heads" if checked_out.contains(name) => commits.leave(
                    name,
                    "you have it checked out, and the run's files are of another branch",
                ),
                b"heads" => {
                    commits.integrate(name, [base.all.get(name), ours.as_ref()], object, run)?
                }
                b"tags" if ours.is_none() => commits.updates.push(Update {
                    name: name.clone(),
                    old: None,
                    new: object.clone(),
                    words: "new".into(),
                }),
                b"tags" => commits.leave(name, "you have a tag of that name"),
                b"notes" => commits.leave(name, "notes are not applied"),
                _ => {}
            }
        }
        for name in base
            .all
            .keys()
            .filter(|name| name.starts_with(b"refs/heads/") && !theirs.all.contains_key(*name))
        {
            commits.notes.push(format!(
                "the run has deleted its branch {}, and yours stays",
                commits.shown(name)
            ));
        }
        Ok(())
    }

    /// A stash may hold the owner's own work, which the run's files then lack.
    fn plan_stashes(&mut self) -> Result<()> {
        let file = paths::attach(&self.commits.repository.shared, b"logs/refs/stash");
        let mut known = self.log_in(self.history.base, &file)?;
        known.extend(parse_log(
            &std::fs::read(as_path(&file)).unwrap_or_default(),
        ));
        let made = self.log_in(self.history.present, &file)?.into_iter();
        let made = made.filter(|entry| known.iter().all(|other| other.new != entry.new));
        self.commits.stashes = made.map(|entry| (entry.new, entry.message)).collect();
        let name = BString::from("refs/stash");
        let is_moved = self
            .theirs
            .all
            .get(&name)
            .is_some_and(|top| self.base.all.get(&name) != Some(top));
        if is_moved && !self.history.present.contains_key(&file) {
            self.commits.leave(&name, "its log cannot be read");
        }
        Ok(())
    }

    /// Unguarded, the reflog would keep these.
    fn note_abandoned_commits(&mut self) -> Result<()> {
        let file = paths::attach(&self.commits.repository.own, b"logs/HEAD");
        let known = self.log_in(self.history.base, &file)?;
        for entry in self.log_in(self.history.present, &file)? {
            let was_detached = entry
                .message
                .starts_with(format!("checkout: moving from {} ", entry.old).as_bytes());
            let words = "for-each-ref --count=1 --contains";
            if was_detached
                && !known.contains(&entry)
                && self
                    .commits
                    .scratch
                    .git
                    .line(words, &[entry.old.as_bytes()])
                    .is_ok_and(|name| name.is_empty())
            {
                let why = format!(
                    "it is on no branch; give it one with `warden run --resume {} -- git branch NAME {}`",
                    self.run, entry.old
                );
                self.commits
                    .leave(format!("the commit {}", entry.old).as_bytes(), &why);
            }
        }
        Ok(())
    }
}

fn plan(history: &History<'_>, commits: &mut Commits) -> Result<()> {
    let layer = history.request.layer;
    let Ok(theirs) = commits.scratch.git.refs() else {
        commits.leave(
            b"git's state",
            "the run has removed or broken its copy of the repository",
        );
        return Ok(());
    };
    let worktrees = commits.real.feed("worktree list --porcelain", &[], b"")?;
    let mut planner = Planner {
        history,
        run: layer.name(),
        base: commits
            .scratch
            .with_refs(layer, &commits.repository, history.base, "base")?
            .refs()?,
        theirs,
        checked_out: worktrees
            .lines()
            .filter_map(|line| line.strip_prefix(b"branch "))
            .map(BString::from)
            .collect(),
        commits,
    };
    planner.refuse_unfinished();
    planner.plan_checkout()?;
    planner.plan_names()?;
    planner.plan_stashes()?;
    planner.note_abandoned_commits()?;
    commits.plan_index(history)
}

/// For each repository in whose git folder something has changed.
pub fn plan_all(
    history: &History<'_>,
    changes: &[Change],
    masks: &Masks<'_>,
) -> Result<Vec<Commits>> {
    let mut all = Vec::new();
    for repository in &history.request.layer.header.repositories {
        let is_here = |change: &Change| paths::is_within(&change.path, &repository.shared);
        if changes.iter().any(is_here) && as_path(&repository.own).exists() {
            let mut commits = Commits::new(history, repository)?;
            plan(history, &mut commits)?;
            commits.inspect(history, masks)?;
            all.push(commits);
        }
    }
    Ok(all)
}
