//! Finds what a git command that discards work would lose, and whose that is. Whatever is in doubt is the owner's.

use bstr::{BString, ByteSlice};
use warden_policy::git::intent::{Discarding, OwnersChange, Stakes, Target};
use warden_policy::git::{Index, WorkTree, names_blob};
use warden_policy::{Facts, FileKind, PolicyView, paths};

use crate::git::Git;

const MAX_FILES: usize = 200_000;
const MAX_COMPARED: u64 = 256 << 20;

/// What a path held when the run first changed it.
pub enum First {
    /// The run has not changed it, or someone else has too, or an older file has been moved there.
    Owners,
    Absent,
    Content(Vec<u8>),
}

/// What undo knows of a run's changes.
pub trait RunRecord: Send + Sync {
    fn first(&self, path: &[u8]) -> First;

    /// Whether nothing had this name until the run made it.
    fn has_made(&self, path: &[u8]) -> bool;

    fn is_build_folder(&self, path: &[u8]) -> bool;

    /// In seconds since 1970.
    fn began(&self) -> i64;
}

/// One tracked file that differs from `HEAD`, by its blobs.
struct Changed {
    path: BString,
    committed: BString,
    staged: BString,
    has_unstaged: bool,
}

impl Changed {
    /// Reads one entry of `git status --porcelain=v2`.
    fn parse(entry: &[u8]) -> Option<Self> {
        let fields: Vec<&[u8]> = entry
            .splitn_str(if entry.starts_with(b"u") { 11 } else { 9 }, " ")
            .collect();
        let (committed, staged, state) = match fields[..] {
            [b"1", [_, state], _, _, _, _, committed, staged, _] => (committed, staged, *state),
            [b"u", .., ours, _, _] => (ours, ours, b'M'),
            _ => return None,
        };
        let path = BString::from(*fields.last()?);
        Some(Self {
            path,
            committed: committed.into(),
            staged: staged.into(),
            has_unstaged: !b".D".contains(&state),
        })
    }
}

fn is_object(name: &[u8]) -> bool {
    name.iter().any(|digit| *digit != b'0')
}

struct Assessment<'a> {
    policy: &'a dyn PolicyView,
    facts: &'a dyn Facts,
    record: Option<&'a dyn RunRecord>,
    folder: &'a [u8],
    tree: WorkTree,
    git: Git<'a>,
    loses_runs_work: bool,
    owners: Vec<OwnersChange>,
}

impl Assessment<'_> {
    fn full_path(&self, path: &[u8]) -> BString {
        paths::attach(&self.tree.top, path)
    }

    fn first(&self, path: &[u8]) -> First {
        self.record
            .map_or(First::Owners, |record| record.first(path))
    }

    fn count(&mut self, path: &[u8], is_runs: bool, stash: Option<&BString>) {
        self.loses_runs_work |= is_runs;
        if !is_runs {
            self.owners.push(OwnersChange {
                top: self.tree.top.clone(),
                path: path.into(),
                stash: stash.cloned(),
            });
        }
    }

    fn holds(&self, path: &[u8], blob: &[u8]) -> bool {
        self.facts
            .read_up_to(&self.full_path(path), MAX_COMPARED)
            .is_some_and(|content| names_blob(blob, &content))
    }

    /// Whether all of the owner's that the run found at `path` is in a commit, or in one of the blobs that are `kept`.
    fn is_runs_change(&self, path: &[u8], committed: &[u8], kept: &[&BString]) -> bool {
        let content = match self.first(&self.full_path(path)) {
            First::Owners => return false,
            First::Absent => return true,
            First::Content(content) => content,
        };
        if names_blob(committed, &content) || kept.iter().any(|blob| names_blob(blob, &content)) {
            return true;
        }
        let Some(start) = &self.policy.context().git_head else {
            return false;
        };
        let at_start = self
            .git
            .object([start.as_bytes(), b":", path].concat())
            .unwrap_or_default();
        let is_as_found = self
            .facts
            .read_up_to(&self.full_path(path), MAX_COMPARED)
            .is_some_and(|now| now == content);
        let is_committed_since = at_start != committed
            && is_object(committed)
            && !self.was_staged(path, committed)
            && self.has_made_object(committed);
        names_blob(&at_start, &content) || (is_committed_since && !is_as_found)
    }

    /// Whether the index had this blob before the run changed that.
    fn was_staged(&self, path: &[u8], blob: &[u8]) -> bool {
        let bytes = match self.first(&paths::attach(&self.tree.own, b"index")) {
            First::Absent => return false,
            First::Content(bytes) => bytes,
            First::Owners => self.tree.index(self.facts).unwrap_or_default(),
        };
        let Some(index) = Index::parse(&bytes).filter(|index| index.shared_file().is_none()) else {
            return true;
        };
        let mut is_there = false;
        index.for_each(|entry| {
            is_there |= entry.path == path && hex::encode(entry.object).as_bytes() == blob
        });
        is_there && !self.has_made_object(blob)
    }

    fn has_made_object(&self, name: &[u8]) -> bool {
        let Some((folder, file)) = name.split_at_checked(2) else {
            return false;
        };
        let path = [&self.tree.shared[..], b"/objects/", folder, b"/", file].concat();
        self.record.is_some_and(|record| record.has_made(&path))
    }

    /// A file or a folder that git does not track.
    fn add_untracked(&mut self, top: BString) -> Option<()> {
        let mut pending = vec![top];
        for _ in 0..MAX_FILES {
            let Some(path) = pending.pop() else {
                return Some(());
            };
            match self.facts.kind(&path) {
                None => {}
                Some(FileKind::Folder)
                    if self
                        .record
                        .is_some_and(|record| record.is_build_folder(&path)) =>
                {
                    self.loses_runs_work = true
                }
                Some(FileKind::Folder) => pending.extend(
                    self.facts
                        .list(&path)
                        .iter()
                        .map(|(name, _)| paths::attach(&path, name)),
                ),
                Some(_) if matches!(self.first(&path), First::Absent) => {
                    self.loses_runs_work = true
                }
                Some(_) => return None,
            }
        }
        None
    }

    fn add_cleaned(&mut self, arguments: &[BString]) -> Option<()> {
        let listed = self.git.output("clean --dry-run", arguments)?;
        for path in listed
            .lines()
            .filter_map(|line| line.strip_prefix(b"Would remove "))
        {
            // Git quotes an odd name.
            let path = Some(paths::join(self.folder, path))
                .filter(|path| self.facts.kind(path).is_some())?;
            self.add_untracked(path)?;
        }
        Some(())
    }

    fn add_changes(&mut self, pathspecs: &[BString], commit: Option<&BString>) -> Option<()> {
        // `git status` does not look at a file that is assumed to be unchanged.
        let everything = [BString::from(":/")];
        let listed = self.git.output(
            "ls-files -v -z --",
            if pathspecs.is_empty() {
                &everything
            } else {
                pathspecs
            },
        )?;
        if listed
            .split_str("\0")
            .any(|entry| entry.first().is_some_and(u8::is_ascii_lowercase))
        {
            return None;
        }
        let status = self.git.output("status --porcelain=v2 -z --untracked-files=no --no-renames --ignore-submodules=dirty --", pathspecs)?;
        for entry in status
            .split_str("\0")
            .filter(|entry| !entry.is_empty() && !entry.starts_with(b"#"))
        {
            let Changed {
                path,
                committed,
                staged,
                has_unstaged,
            } = Changed::parse(entry)?;
            let loses_staged = commit.is_some() && staged != committed && is_object(&staged);
            if loses_staged {
                let is_runs =
                    !self.was_staged(&path, &staged) && self.is_runs_change(&path, &committed, &[]);
                self.count(&path, is_runs, None);
            } else if has_unstaged {
                self.count(
                    &path,
                    self.is_runs_change(&path, &committed, &[&staged]),
                    None,
                );
            }
        }
        // What the commit has and the index lacks overwrites any untracked file of its name.
        if let Some(commit) = commit {
            let arguments = [&[commit.clone(), "--".into()], pathspecs].concat();
            for [_, _, path] in self
                .git
                .raw_changes("diff-index --cached --diff-filter=D", &arguments)?
            {
                self.add_untracked(self.full_path(&path))?;
            }
        }
        Some(())
    }

    /// The commits that only these branches, or this `tip`, lead to. A rebase keeps the time at which the owner wrote one.
    fn add_commits(
        &mut self,
        tips: Vec<BString>,
        branches: &[BString],
        kept: BString,
    ) -> Option<()> {
        let excluded = branches
            .iter()
            .map(|name| BString::from([b"--exclude=", name.as_slice()].concat()));
        let others = ["--branches", "--tags", "--remotes"].map(BString::from);
        let arguments: Vec<BString> = tips
            .into_iter()
            .chain(["--not".into(), kept])
            .chain(excluded)
            .chain(others)
            .chain(["--".into()])
            .collect();
        for line in self.git.output("log --format=%H:%at", &arguments)?.lines() {
            let (commit, time) = line.split_once_str(":")?;
            let is_runs = self.has_made_object(commit)
                && time.to_str().ok()?.parse::<i64>().ok()? >= self.record?.began();
            self.loses_runs_work = true;
            is_runs.then_some(())?;
        }
        let changes = self.git.raw_changes("log --format=", &arguments)?;
        (!changes.iter().any(|change| self.has_owners_edit(change))).then_some(())
    }

    /// Whether the run has committed, with this change, an edit that the owner had left uncommitted.
    fn has_owners_edit(&self, [before, after, path]: &[BString; 3]) -> bool {
        let found = match self.first(&self.full_path(path)) {
            First::Absent => return false,
            First::Owners if !self.holds(path, after) => return false,
            First::Owners => self
                .facts
                .read_up_to(&self.full_path(path), MAX_COMPARED)
                .unwrap_or_default(),
            First::Content(content) => content,
        };
        let at_start = || {
            let start = self.policy.context().git_head.as_ref()?;
            self.git.object([start.as_bytes(), b":", path].concat())
        };
        !names_blob(before, &found) && !at_start().is_some_and(|blob| names_blob(&blob, &found))
    }

    fn add_stash(&mut self, stash: &BString) -> Option<()> {
        self.has_made_object(stash).then_some(())?;
        self.loses_runs_work = true;
        let parent = |number: u8| self.git.object(format!("{stash}^{number}"));
        let (base, staged, untracked) = (parent(1)?, parent(2)?, parent(3));
        let mut changes = self
            .git
            .raw_changes("diff-tree -r", &[base.clone(), stash.clone()])?;
        let in_index = self.git.raw_changes("diff-tree -r", &[base, staged])?;
        let only_staged = in_index
            .into_iter()
            .filter(|[.., path]| !changes.iter().any(|[.., known]| known == path));
        changes.extend(Vec::from_iter(only_staged));
        if let Some(untracked) = untracked {
            changes.extend(
                self.git
                    .raw_changes("diff-tree -r --root --no-commit-id", &[untracked])?,
            );
        }
        for [before, after, path] in changes {
            if is_object(&after) && !self.holds(&path, &after) {
                self.count(&path, self.is_runs_change(&path, &before, &[]), Some(stash));
            }
        }
        Some(())
    }

    fn commit_named(&self, name: &[u8]) -> Option<BString> {
        self.git.object([name, b"^{commit}"].concat())
    }

    fn add(&mut self, target: &Target) -> Option<()> {
        match target {
            Target::Changes {
                paths,
                commit: None,
                ..
            } => self.add_changes(paths, None),
            Target::Changes {
                paths,
                commit: Some(name),
                moves_branch,
            } => {
                let commit = self.commit_named(name)?;
                if *moves_branch {
                    let branch = self.tree.branch(self.facts).map(|name| {
                        BString::from(name.strip_prefix(b"refs/heads/").unwrap_or(&name))
                    });
                    self.add_commits(vec!["HEAD".into()], branch.as_slice(), commit.clone())?;
                }
                self.add_changes(paths, Some(&commit))
            }
            Target::Untracked(arguments) => self.add_cleaned(arguments),
            Target::Branches(names) => {
                let tips = names
                    .iter()
                    .map(|name| self.commit_named(&[b"refs/heads/", name.as_slice()].concat()));
                self.add_commits(tips.collect::<Option<_>>()?, names, "HEAD".into())
            }
            Target::Stashes(Some(name)) => self.add_stash(&self.commit_named(name)?),
            Target::Stashes(None) => {
                let stashes = self
                    .git
                    .output("log -g --format=%H --ignore-missing refs/stash --", &[])?;
                stashes
                    .lines()
                    .try_for_each(|stash| self.add_stash(&stash.into()))
            }
            Target::Worktree(top) => {
                (self.tree.top == *top).then_some(())?;
                self.add_changes(&[], Some(&self.commit_named(b"HEAD")?))?;
                self.add_cleaned(&["-d".into(), "-x".into(), "-ff".into()])
            }
        }
    }
}

/// With no `record` nothing is known to be a run's own.
pub fn assess(
    discarding: &Discarding,
    policy: &dyn PolicyView,
    facts: &dyn Facts,
    record: Option<&dyn RunRecord>,
) -> Stakes {
    let folder = &match &discarding.target {
        Target::Worktree(top) => top.clone(),
        _ => facts.resolve(&discarding.folder),
    };
    let git = Git::at(folder, policy, facts);
    // A setting or a bare repository could put the work tree elsewhere.
    let is_gits = |tree: &WorkTree| {
        git.line("rev-parse --show-toplevel", &[])
            .is_some_and(|top| top == tree.top)
    };
    let Some(tree) = WorkTree::around(folder, facts).filter(is_gits) else {
        return Stakes::Other;
    };
    let mut assessment = Assessment {
        policy,
        facts,
        record,
        folder,
        tree,
        git,
        loses_runs_work: false,
        owners: Vec::new(),
    };
    match assessment.add(&discarding.target) {
        None => Stakes::Other,
        Some(()) if !assessment.owners.is_empty() => Stakes::Files(assessment.owners),
        Some(()) if assessment.loses_runs_work => Stakes::RunsOwn,
        Some(()) => Stakes::Nothing,
    }
}
