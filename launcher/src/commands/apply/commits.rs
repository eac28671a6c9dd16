//! Plans how the run's commits reach one of the owner's repositories.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use warden_host::as_path;
use warden_layer::{Change, Repository, Snapshot};
use warden_policy::git::Index;
use warden_policy::paths;
use warden_protocol::text::{self, counted};

use super::git::{Difference, Git, ObjectId, Refs, Scratch};
use super::plan::Request;
use crate::masks::Masks;

const MAX_INDEX: u64 = 1 << 30;
const MAX_NAMED: usize = 5;

/// What the planning of each repository starts from.
pub struct History<'a> {
    pub request: &'a Request<'a>,
    pub base: &'a Snapshot,
    pub present: &'a Snapshot,
    pub apart: &'a [Change],
}

pub struct Update {
    pub name: BString,
    pub old: Option<ObjectId>,
    pub new: ObjectId,
    /// What it does, as the preview has it.
    pub words: String,
}

pub struct Commits {
    pub repository: Repository,
    pub real: Git,
    pub scratch: Scratch,
    /// What the real repository has now.
    pub ours: Refs,
    pub updates: Vec<Update>,
    /// The entries of the real index that move along with its branch.
    pub index: Vec<Difference>,
    /// Each with what it is about.
    pub conflicts: Vec<(String, String)>,
    pub notes: Vec<String>,
    /// Whether no work of the run's stays in its git folder alone.
    pub is_whole: bool,
    /// What comes before a branch's name, for a repository that is not the workspace's own.
    prefix: String,
}

impl Commits {
    pub fn new(history: &History<'_>, repository: &Repository) -> Result<Self> {
        let Request { layer, policy, .. } = *history.request;
        let real = Git::real(repository, policy)?;
        let is_main = layer.header.workspace() == Some(&repository.top);
        Ok(Self {
            scratch: Scratch::new(layer, repository, &real, history.present)?,
            ours: real.refs()?,
            real,
            repository: repository.clone(),
            updates: Vec::new(),
            index: Vec::new(),
            conflicts: Vec::new(),
            notes: Vec::new(),
            is_whole: true,
            prefix: if is_main {
                String::new()
            } else {
                format!("{}: ", layer.header.shown(&repository.top))
            },
        })
    }

    pub fn shown(&self, name: &[u8]) -> String {
        let short = name
            .strip_prefix(b"refs/heads/")
            .or(name.strip_prefix(b"refs/"));
        format!("{}{}", self.prefix, text::visible(short.unwrap_or(name)))
    }

    /// What git reads with `--stdin` as the commits that the updates bring, and the real repository lacks.
    pub fn new_revisions(&self) -> Vec<u8> {
        let tips = self
            .updates
            .iter()
            .map(|update| format!("{}\n", update.new));
        let known = self
            .ours
            .all
            .values()
            .chain(&self.ours.head)
            .map(|object| format!("^{object}\n"));
        tips.chain(known).collect::<String>().into()
    }

    /// How many commits `new` has that `old` lacks, or else that the real repository lacks.
    pub fn count(&self, old: Option<&ObjectId>, new: &str) -> Result<String> {
        let all = self.ours.all.values().filter(|_| old.is_none());
        let known: String = all
            .chain(old)
            .map(|object| format!("^{object}\n"))
            .collect();
        let count = self.scratch.git.feed(
            "rev-list --count --stdin",
            &[],
            format!("{new}\n{known}").as_bytes(),
        )?;
        Ok(counted(count.trim_ascii().to_str()?.parse()?, "commit"))
    }

    /// A commit in the owner's name, in the scratch repository.
    pub fn commit(&self, tree: &str, parents: &[&ObjectId], message: &str) -> Result<ObjectId> {
        let identity = self
            .real
            .line("var GIT_COMMITTER_IDENT", &[])
            .context("git does not know who you are, so it can make no commit")?;
        let parents: String = parents
            .iter()
            .map(|parent| format!("parent {parent}\n"))
            .collect();
        let commit =
            format!("tree {tree}\n{parents}author {identity}\ncommitter {identity}\n\n{message}\n");
        let made =
            self.scratch
                .git
                .feed("hash-object -w -t commit --stdin", &[], commit.as_bytes())?;
        Ok(made.trim_ascii().to_str_lossy().into())
    }

    fn merge(
        &self,
        ours: &ObjectId,
        theirs: &ObjectId,
        run: &str,
    ) -> Result<Result<ObjectId, String>> {
        let words = "merge-tree --write-tree --name-only --no-messages -z";
        let output = self
            .scratch
            .git
            .attempt(words, &[ours.as_bytes(), theirs.as_bytes()], b"")?;
        let mut fields = output
            .stdout
            .split_str("\0")
            .filter(|field| !field.is_empty());
        Ok(match (output.status.code(), fields.next()) {
            (Some(0), Some(tree)) => Ok(self.commit(tree.to_str()?, &[ours, theirs], &format!("Merge the work of run {run}"))?),
            (Some(1), Some(_)) => {
                let paths: Vec<String> = fields.map(text::visible).collect();
                Err(format!("your commits and the run's have both changed {}", text::some_of(&paths, MAX_NAMED)))
            }
            _ => Err("you and the run have both added commits, and git cannot merge them; that takes git 2.38 or later".into()),
        })
    }

    /// Moves `name` from `ours` to where it has the run's commits. `base` is where the run found its own.
    fn integrate(
        &mut self,
        name: &BString,
        [base, ours]: [Option<&ObjectId>; 2],
        theirs: &ObjectId,
        may_rewrite: bool,
        run: &str,
    ) -> Result<()> {
        let git = &self.scratch.git;
        let is_rewritten =
            base.map(|base| git.is_ancestor(base, theirs)).transpose()? == Some(false);
        let gained = self.count(ours, theirs)?;
        let result = match ours {
            None => Ok((theirs.clone(), format!("new, with {gained}"))),
            Some(ours) if ours == theirs => return Ok(()),
            Some(ours) if git.is_ancestor(ours, theirs)? => Ok((theirs.clone(), gained)),
            Some(ours) if is_rewritten && may_rewrite && base == Some(ours) => {
                let lost = self.count(Some(theirs), ours)?;
                Ok((
                    theirs.clone(),
                    format!("rewritten: it loses {lost}, and gains {gained}"),
                ))
            }
            Some(_) if is_rewritten && may_rewrite => {
                Err("the run has rewritten it, and you have moved it too".into())
            }
            Some(_) if is_rewritten => {
                Err("the run has checked out a commit that does not follow from this branch".into())
            }
            Some(ours) if git.is_ancestor(theirs, ours)? => return Ok(()),
            Some(ours) => self
                .merge(ours, theirs, run)?
                .map(|merge| (merge, format!("{gained}, and a merge with yours"))),
        };
        match result {
            Ok((new, words)) => self.updates.push(Update {
                name: name.clone(),
                old: ours.cloned(),
                new,
                words,
            }),
            Err(why) => self.conflicts.push((self.shown(name), why)),
        }
        Ok(())
    }

    /// The index follows its branch, unless that would drop something that the owner has staged since the run began.
    fn plan_index(&mut self, history: &History<'_>) -> Result<()> {
        let Some(Update { old, new, .. }) = self
            .updates
            .iter()
            .find(|update| update.name == self.ours.current)
        else {
            return Ok(());
        };
        let old = self.scratch.git.or_empty(old.as_ref())?;
        self.index =
            self.scratch
                .git
                .differences("diff-tree -r", &[old.as_bytes(), new.as_bytes()], b"")?;
        let mut at_start = BTreeMap::new();
        let index = history
            .base
            .get(&paths::attach(&self.repository.own, b"index"));
        let bytes = index
            .map(|node| history.request.layer.bytes(node, MAX_INDEX))
            .transpose()?
            .flatten();
        if let Some(index) = bytes.as_deref().and_then(Index::parse) {
            index.for_each(|entry| {
                drop(at_start.insert(BString::from(entry.path), hex::encode(entry.object)))
            });
        }
        let coming: BTreeMap<&BString, &ObjectId> = self
            .index
            .iter()
            .map(|entry| (&entry.path, &entry.object))
            .collect();
        for staged in self
            .real
            .differences("diff-index --cached", &[old.as_bytes()], b"")?
        {
            let is_lost = coming
                .get(&staged.path)
                .is_some_and(|object| **object != staged.object)
                && at_start.get(&staged.path) != Some(&staged.object)
                && staged.object.contains(|digit| digit != '0');
            if is_lost {
                let subject = format!("{}{}", self.prefix, text::visible(&staged.path));
                self.conflicts.push((subject, "the run has committed it, and you have staged other changes to it; commit or unstage those".into()));
            }
        }
        Ok(())
    }

    /// Looks at what the new commits hold.
    pub fn inspect(&mut self, history: &History<'_>, masks: &Masks<'_>) -> Result<()> {
        let Request {
            layer,
            policy,
            is_forced,
            ..
        } = *history.request;
        if self.updates.is_empty() {
            return Ok(());
        }
        let apart: BTreeSet<&BString> = history.apart.iter().map(|change| &change.path).collect();
        let (mut protected, mut masked) = (BTreeSet::new(), BTreeSet::new());
        let git = &self.scratch.git;
        for entry in git.differences(
            "log --format= --root -m --stdin",
            &[],
            &self.new_revisions(),
        )? {
            let path = paths::attach(&self.repository.top, &entry.path);
            protected.extend(apart.contains(&path).then(|| layer.header.shown(&path)));
            if policy.is_masked(&path)
                && let Ok(content) = git.feed("cat-file blob", &[entry.object.as_bytes()], b"")
                && !masks.vault.placeholders_in(&content).is_empty()
            {
                masked.insert(layer.header.shown(&path));
            }
        }
        if !protected.is_empty() {
            let names = text::some_of(&Vec::from_iter(protected), MAX_NAMED);
            self.notes.push(format!(
                "the commits have the run's {names}, which a checkout would bring into your files"
            ));
        }
        for path in masked.into_iter().filter(|_| !is_forced) {
            let why = "the run has committed it with placeholders, which a checkout would put in the place of your secrets; --force takes that";
            self.conflicts.push((path, why.into()));
        }
        Ok(())
    }

    fn leave(&mut self, name: &[u8], why: &str) {
        self.is_whole = false;
        self.notes
            .push(format!("{} stays in the layer: {why}", self.shown(name)));
    }

    fn plan_head(&mut self, [base, theirs]: [&Refs; 2], run: &str) -> Result<()> {
        let (current, ours) = (self.ours.current.clone(), self.ours.head.clone());
        let Some(head) = theirs
            .head
            .as_ref()
            .filter(|head| base.head.as_ref() != Some(head))
        else {
            return Ok(());
        };
        if current != base.current && current != theirs.current {
            let why = format!(
                "the run worked on {}, and you have checked this out since; switch back",
                self.shown(&base.current)
            );
            self.conflicts.push((self.shown(&current), why));
            return Ok(());
        }
        let found = base.all.get(&current).or(base.head.as_ref());
        self.integrate(
            &current,
            [found, ours.as_ref()],
            head,
            current == theirs.current,
            run,
        )
    }

    fn plan(&mut self, history: &History<'_>) -> Result<()> {
        let layer = history.request.layer;
        let run = layer.name();
        let base = self
            .scratch
            .with_refs(layer, &self.repository, history.base, "base")?
            .refs()?;
        let Ok(theirs) = self.scratch.git.refs() else {
            self.leave(
                b"git's state",
                "the run has removed or broken its copy of the repository",
            );
            return Ok(());
        };
        self.plan_head([&base, &theirs], &run)?;
        let worktrees = self.real.feed("worktree list --porcelain", &[], b"")?;
        let checked_out: Vec<&[u8]> = worktrees
            .lines()
            .filter_map(|line| line.strip_prefix(b"branch "))
            .collect();
        for (name, object) in theirs
            .all
            .iter()
            .filter(|(name, object)| base.all.get(*name) != Some(object))
        {
            let ours = self.ours.all.get(name).cloned();
            let is_in_head = || {
                theirs
                    .head
                    .as_ref()
                    .map_or(Ok(false), |head| self.scratch.git.is_ancestor(object, head))
            };
            match name.split_str("/").nth(1).unwrap_or_default() {
                _ if ours.as_ref() == Some(object) => {}
                b"heads" if *name == self.ours.current && is_in_head()? => {}
                b"heads" if checked_out.contains(&name.as_slice()) => self.leave(
                    name,
                    "you have it checked out, and the run's files are of another commit",
                ),
                b"heads" => self.integrate(
                    name,
                    [base.all.get(name), ours.as_ref()],
                    object,
                    true,
                    &run,
                )?,
                b"tags" if ours.is_none() => self.updates.push(Update {
                    name: name.clone(),
                    old: None,
                    new: object.clone(),
                    words: "new".into(),
                }),
                b"tags" => self.leave(name, "you have a tag of that name"),
                b"stash" | b"notes" => self.leave(name, "only branches and tags are applied"),
                _ => {}
            }
        }
        for name in base
            .all
            .keys()
            .filter(|name| name.starts_with(b"refs/heads/") && !theirs.all.contains_key(*name))
        {
            self.notes.push(format!(
                "the run has deleted its branch {}, and yours stays",
                self.shown(name)
            ));
        }
        self.plan_index(history)
    }

    /// The files of the real repository that git is about to change, each after the folders above it.
    pub fn touched_files(&self) -> BTreeSet<BString> {
        let Repository { own, shared, .. } = &self.repository;
        let mut files = BTreeSet::new();
        let mut add = |top: &[u8], way: &[u8]| {
            let file = paths::attach(top, way);
            files.extend(
                paths::ancestors(&file)
                    .take_while(|above| *above != top)
                    .map(BString::from),
            );
        };
        for Update { name, .. } in &self.updates {
            let top = if name == "HEAD" { own } else { shared };
            add(top, name);
            add(top, &[b"logs/", name.as_slice()].concat());
            if *name == self.ours.current {
                add(own, b"logs/HEAD");
                add(own, b"index");
            }
        }
        let tables = std::fs::read_dir(as_path(shared).join("reftable"))
            .into_iter()
            .flatten()
            .flatten();
        files.extend(tables.map(|entry| warden_host::bytes_of(entry.path())));
        files
    }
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
            commits.plan(history)?;
            commits.inspect(history, masks)?;
            all.push(commits);
        }
    }
    Ok(all)
}
