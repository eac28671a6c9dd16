//! What a yes is bound to: the commits and content that a question concerns, as one digest.
//!
//! A yes can come hours after its question. If the agent has committed more since, it must not publish that too.

use bstr::{BString, ByteSlice};
use sha2::{Digest, Sha256};
use warden_protocol::{Check, Consultation};

use crate::git::{self, Index, WorkTree};
use crate::{Access, Category, Facts, FileKind, Policy, Subject, Verdict, Word, paths};

/// No more files than this are looked at for one question, which takes about a second.
const MAX_FILES: usize = 200_000;
/// With one of these a push sends more than the branches that it names.
const PUSHES_MANY: [&str; 6] = [
    "--all",
    "--branches",
    "--mirror",
    "--tags",
    "--follow-tags",
    ":",
];

/// When a question is asked.
#[derive(Clone, Copy)]
pub enum Asked<'a> {
    /// As the thing is about to be done.
    Now,
    /// Before a tool call, which may do more on its way there.
    Ahead(&'a Consultation),
}

struct Binder<'a> {
    policy: &'a Policy,
    facts: &'a dyn Facts,
    digest: Sha256,
    files_left: usize,
}

/// Whether one of a command's words names this ref, alone or as the source of a refspec.
fn is_named(name: &[u8], words: &[&[u8]]) -> bool {
    let short = name
        .strip_prefix(b"refs/heads/")
        .or(name.strip_prefix(b"refs/tags/"));
    words.iter().any(|word| {
        let source = word
            .strip_prefix(b"+")
            .unwrap_or(word)
            .split(|byte| b":~^".contains(byte))
            .next();
        source == Some(name) || (source.is_some() && source == short)
    })
}

/// The paths that a `git clean` keeps to, if it names any and they are beyond doubt.
fn cleaned_paths(words: &[Word]) -> Option<Vec<&[u8]>> {
    let known: Vec<&[u8]> = words
        .iter()
        .map(|word| Some(word.exact()?.as_bytes()))
        .collect::<Option<_>>()?;
    let [_, b"clean", arguments @ ..] = &known[..] else {
        return None;
    };
    let (options, paths): (Vec<&[u8]>, Vec<&[u8]>) =
        arguments.iter().partition(|word| word.starts_with(b"-"));
    let is_flag = |option: &&[u8]| {
        *option == b"--force" || option.iter().all(|letter| b"-dfqxX".contains(letter))
    };
    let is_plain = |path: &&[u8]| path.find_byteset(b"*?[:\\").is_none();
    (!paths.is_empty() && options.iter().all(is_flag) && paths.iter().all(is_plain))
        .then_some(paths)
}

fn is_git_push(words: &[Word]) -> bool {
    matches!(words, [Word::Exact(program), Word::Exact(action), ..] if program == "git" && action == "push")
}

impl Binder<'_> {
    fn add(&mut self, part: &[u8]) {
        self.digest.update(part.len().to_le_bytes());
        self.digest.update(part);
    }

    fn add_file(&mut self, path: &[u8]) {
        if self.files_left == 0 {
            return;
        }
        self.files_left -= 1;
        if let Some(version) = self.facts.version(path) {
            self.add(path);
            self.add(&version);
        }
    }

    /// All beneath `top`, without git's own files and dependencies.
    fn add_tree(&mut self, top: &[u8]) {
        self.add_file(top);
        let mut pending = vec![BString::from(top)];
        while self.files_left > 0
            && let Some(folder) = pending.pop()
        {
            let mut entries = self.facts.list(&folder);
            entries.sort_by(|one, other| one.0.cmp(&other.0));
            for (name, kind) in entries {
                let path = paths::attach(&folder, &name);
                self.add_file(&path);
                if kind == FileKind::Folder
                    && name != ".git"
                    && self.policy.build_folder(&path).is_none()
                {
                    pending.push(path);
                }
            }
        }
    }

    /// What is staged, and each tracked file.
    fn add_tracked(&mut self, tree: &WorkTree) {
        let bytes = tree.index(self.facts).unwrap_or_default();
        match Index::parse(&bytes) {
            Some(index) if index.shared_file().is_none() => {
                self.add(git::staged(&bytes).unwrap_or_default().as_bytes());
                index.for_each(|entry| self.add_file(&paths::attach(&tree.top, entry.path)));
            }
            _ => self.add_tree(&tree.top),
        }
    }

    /// The branches and tags that the words name, and `HEAD` unless a push names only others.
    fn add_commits(&mut self, tree: &WorkTree, words: &[Word], is_push: bool) {
        let known: Vec<&[u8]> = words
            .iter()
            .filter_map(Word::exact)
            .map(|word| word.as_bytes())
            .collect();
        let takes_many = known.len() < words.len()
            || known.iter().any(|word| {
                word.contains(&b'*') || PUSHES_MANY.iter().any(|many| many.as_bytes() == *word)
            });
        let refs = tree.refs(self.facts);
        let mut names_one = false;
        for (name, commit) in refs
            .iter()
            .filter(|(name, _)| !name.starts_with(b"refs/remotes/"))
        {
            let is_named = is_named(name, &known);
            names_one |= is_named;
            if is_named || takes_many || (!is_push && name == "refs/stash") {
                self.add(name);
                self.add(commit);
            }
        }
        if !is_push || !names_one || is_named(b"HEAD", &known) || is_named(b"@", &known) {
            self.add(&tree.head(&refs, self.facts));
        }
        if is_push {
            self.add(&git::remotes_of(
                &self
                    .facts
                    .read(&paths::attach(&tree.shared, b"config"))
                    .unwrap_or_default(),
            ));
        }
    }

    fn add_command(
        &mut self,
        words: &[Word],
        folder: &[u8],
        category: &Category,
        commits_first: bool,
    ) {
        if *category == Category::Git
            && let Some(cleaned) = cleaned_paths(words)
        {
            for path in cleaned {
                self.add_tree(&paths::join(folder, path));
            }
            return;
        }
        for word in words.iter().skip(1) {
            let place = match word.exact() {
                Some(word) => Some(paths::join(folder, word)),
                None => word
                    .listed_folder()
                    .map(|listed| paths::join(folder, &listed)),
            };
            match place {
                Some(place) if *category == Category::Deletion => self.add_tree(&place),
                Some(place) => self.add_file(&place),
                None => {}
            }
        }
        let is_from_workspace = matches!(
            category,
            Category::Git
                | Category::Push
                | Category::Publishing
                | Category::Cloud
                | Category::Command
        );
        if !is_from_workspace {
            return;
        }
        let Some(tree) = WorkTree::around(folder, self.facts) else {
            if self.policy.is_in_workspace(folder) {
                self.add_tree(folder);
            }
            return;
        };
        self.add_commits(&tree, words, *category == Category::Push);
        let cleans = words
            .iter()
            .any(|word| word.exact().is_some_and(|word| word == b"clean"));
        match category {
            Category::Push if !commits_first => {}
            Category::Push | Category::Publishing | Category::Cloud => self.add_tree(&tree.top),
            Category::Git if cleans => self.add_tree(&tree.top),
            _ => self.add_tracked(&tree),
        }
    }
}

impl Policy {
    /// `None` where the objections concern no content.
    pub fn binding(
        &self,
        objections: &[Verdict],
        asked: Asked<'_>,
        facts: &dyn Facts,
    ) -> Option<String> {
        let mut binder = Binder {
            policy: self,
            facts,
            digest: Sha256::new(),
            files_left: MAX_FILES,
        };
        let mut commits_first = false;
        if let Asked::Ahead(consultation) = asked {
            let commits = |check: &Check| matches!(check, Check::Shell { text, .. } if text.contains_str("commit"));
            commits_first = consultation.checks.iter().any(commits);
            if let Some(content) = consultation
                .call
                .as_ref()
                .and_then(|call| call.content.as_ref())
            {
                binder.add(content.as_bytes());
            }
        }
        let mut is_bound = false;
        for objection in objections {
            match &objection.subject {
                Subject::Command { words, folder } => {
                    let folder = folder
                        .exact()
                        .map_or(self.context.project().as_bytes(), |folder| {
                            folder.as_bytes()
                        });
                    // A person's rule about a push names no category, and is still about the commits alone.
                    let is_push = |other: &Verdict| {
                        other.category == Category::Push && other.subject == objection.subject
                    };
                    let category = match &objection.category {
                        Category::Command
                            if objections.iter().any(is_push) || is_git_push(words) =>
                        {
                            &Category::Push
                        }
                        category => category,
                    };
                    binder.add_command(words, folder, category, commits_first);
                }
                Subject::File {
                    path: Word::Exact(path),
                    access: Access::Write,
                } => binder.add_file(path),
                _ => continue,
            }
            is_bound = true;
        }
        is_bound.then(|| hex::encode(binder.digest.finalize()))
    }
}
