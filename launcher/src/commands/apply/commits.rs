//! What an apply does to one of the owner's repositories.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use warden_host::as_path;
use warden_layer::{Change, Repository, Snapshot};
use warden_policy::git::Index;
use warden_policy::paths;
use warden_protocol::text::{self, counted};

use super::git::{Difference, Git, ObjectId, Refs, Scratch};
use super::request::Request;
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

/// What becomes of the owner's checkout.
#[derive(PartialEq)]
pub enum Checkout {
    /// It stays on its branch, and gets the run's files.
    Stays,
    /// It goes to the branch that the run has ended on, or with `HEAD` to its commit.
    Switches(BString, ObjectId),
    /// The run's files are those of another branch, so only refs are taken.
    IsLeftAlone,
}

pub struct Commits {
    pub repository: Repository,
    pub real: Git,
    pub scratch: Scratch,
    /// What the real repository has now.
    pub ours: Refs,
    pub updates: Vec<Update>,
    pub checkout: Checkout,
    /// The run's own, oldest first, each with its message.
    pub stashes: Vec<(ObjectId, BString)>,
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
            checkout: Checkout::Stays,
            stashes: Vec::new(),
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

    /// The objects that the real repository must have for all this.
    pub fn tips(&self) -> Vec<&ObjectId> {
        let mut tips: Vec<&ObjectId> = self.updates.iter().map(|update| &update.new).collect();
        tips.extend(self.stashes.iter().map(|(stash, _)| stash));
        if let Checkout::Switches(_, commit) = &self.checkout {
            tips.push(commit);
        }
        tips
    }

    pub fn has_work(&self) -> bool {
        !self.tips().is_empty()
    }

    /// A line for each thing that it does.
    pub fn describe(&self) -> Vec<String> {
        let updates = self
            .updates
            .iter()
            .map(|update| format!("{}: {}", self.shown(&update.name), update.words));
        let stashes = self
            .stashes
            .iter()
            .map(|(_, message)| format!("{}: {}", self.shown(b"stash"), text::visible(message)));
        let switch = match &self.checkout {
            Checkout::Switches(name, commit) if name == "HEAD" => Some(format!(
                "{} is detached at {commit}, as the run left it",
                self.shown(name)
            )),
            Checkout::Switches(name, _) => Some(format!(
                "{} is checked out, as the run left it",
                self.shown(name)
            )),
            _ => None,
        };
        updates.chain(stashes).chain(switch).collect()
    }

    /// What git reads with `--stdin` as the commits that those bring, and the real repository lacks.
    pub fn new_revisions(&self) -> Vec<u8> {
        let tips = self.tips().into_iter().map(|tip| format!("{tip}\n"));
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
    pub fn integrate(
        &mut self,
        name: &BString,
        [base, ours]: [Option<&ObjectId>; 2],
        theirs: &ObjectId,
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
            Some(ours) if is_rewritten && base == Some(ours) => {
                let lost = self.count(Some(theirs), ours)?;
                Ok((
                    theirs.clone(),
                    format!("rewritten: it loses {lost}, and gains {gained}"),
                ))
            }
            Some(_) if is_rewritten => {
                Err("the run has rewritten it, and you have moved it too".into())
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
    pub fn plan_index(&mut self, history: &History<'_>) -> Result<()> {
        let moved = self
            .updates
            .iter()
            .find(|update| update.name == self.ours.current);
        let new = match (&self.checkout, moved) {
            (Checkout::Switches(_, new), _) | (_, Some(Update { new, .. })) => new,
            _ => return Ok(()),
        };
        let old = self.scratch.git.or_empty(self.ours.head.as_ref())?;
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
        if !self.has_work() {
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

    pub fn leave(&mut self, name: &[u8], why: &str) {
        self.is_whole = false;
        self.notes
            .push(format!("{} stays in the layer: {why}", self.shown(name)));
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
        }
        let moves_head = self
            .updates
            .iter()
            .any(|update| update.name == self.ours.current);
        if moves_head || matches!(self.checkout, Checkout::Switches(..)) {
            for way in ["HEAD", "logs/HEAD", "index"] {
                add(own, way.as_bytes());
            }
        }
        if !self.stashes.is_empty() {
            add(shared, b"refs/stash");
            add(shared, b"logs/refs/stash");
        }
        let tables = std::fs::read_dir(as_path(shared).join("reftable"))
            .into_iter()
            .flatten()
            .flatten();
        files.extend(tables.map(|entry| warden_host::bytes_of(entry.path())));
        files
    }
}
