//! Reads the intent of a git command from its arguments. Whatever is not understood has none, and so asks.

use bstr::{BString, ByteSlice};

use super::view::View;
use crate::git::intent::{Discarding, Intent, Push, Target};
use crate::{Facts, paths};

/// Options that change neither which repository a command works on, nor what it does there.
const NEUTRAL: &str =
    "-C -q -P -- --no-optional-locks --progress --no-progress --no-recurse-submodules -v --verbose";
const NEUTRAL_SETTINGS: [&str; 6] = [
    "submodule.recurse=0",
    "color.",
    "advice.",
    "core.quotepath=",
    "core.pager=",
    "submodule.recurse=false",
];

struct Words<'a> {
    view: &'a View<'a>,
    /// Those after the subcommand.
    operands: Vec<BString>,
}

impl Words<'_> {
    fn has(&self, name: &str) -> bool {
        self.view
            .arguments
            .flags
            .iter()
            .any(|flag| flag.name == name)
    }

    fn has_only(&self, names: &str) -> bool {
        self.view.arguments.flags.iter().all(|flag| {
            let setting = flag
                .value
                .as_ref()
                .filter(|_| flag.name == "-c")
                .map(|setting| setting.to_ascii_lowercase());
            NEUTRAL
                .split(' ')
                .chain(names.split(' '))
                .any(|name| flag.name == name)
                || setting.is_some_and(|setting| {
                    NEUTRAL_SETTINGS
                        .iter()
                        .any(|start| setting.starts_with(start.as_bytes()))
                })
        })
    }

    fn checkout(&self, facts: &dyn Facts) -> Option<Target> {
        let after_mark = self
            .view
            .words
            .iter()
            .skip_while(|word| *word != "--")
            .skip(1)
            .count();
        let is_file = |word: &BString| {
            word.contains(&b'*') || facts.kind(&paths::join(&self.view.folder, word)).is_some()
        };
        let commits = match self.operands.first() {
            _ if after_mark > 0 => self.operands.len().checked_sub(after_mark)?,
            // With `-f`, a name alone may be both a branch and a file.
            Some(first)
                if is_file(first) && self.has("-f") && self.operands.len() == 1 && first != "." =>
            {
                return None;
            }
            Some(first) if !is_file(first) => 1,
            _ => 0,
        };
        let (commit, paths) = self.operands.split_at(commits);
        let commit = commit
            .first()
            .cloned()
            .or_else(|| paths.is_empty().then(|| "HEAD".into()));
        (commits <= 1).then(|| Target::Changes {
            paths: paths.to_vec(),
            commit,
            moves_branch: false,
        })
    }

    fn clean(&self) -> Target {
        let mut arguments: Vec<BString> = Vec::new();
        for flag in &self.view.arguments.flags {
            if ["-d", "-f", "-x", "-X", "-e"]
                .iter()
                .any(|name| flag.name == *name)
            {
                arguments.push(flag.name.clone());
                arguments.extend(flag.value.clone());
            }
        }
        arguments.push("--".into());
        arguments.extend(self.operands.iter().cloned());
        Target::Untracked(arguments)
    }

    fn target(&self, subcommand: &[u8], facts: &dyn Facts) -> Option<Target> {
        let head = || BString::from("HEAD");
        let changes = |paths: &[BString], commit| Target::Changes {
            paths: paths.to_vec(),
            commit,
            moves_branch: false,
        };
        Some(match (subcommand, &self.operands[..]) {
            (b"reset", [] | [_]) if self.has_only("--hard") => Target::Changes {
                paths: Vec::new(),
                commit: Some(self.operands.first().cloned().unwrap_or_else(head)),
                moves_branch: true,
            },
            (b"checkout", _) if self.has_only("-f") => self.checkout(facts)?,
            (b"switch", [branch]) if self.has_only("-f") => changes(&[], Some(branch.clone())),
            (b"restore", paths) if self.has_only("-S -W -s") => {
                let source = self.view.arguments.values("-s").last().cloned();
                changes(paths, source.or_else(|| self.has("-S").then(head)))
            }
            (b"rm", paths) if self.has_only("-f -r --ignore-unmatch") => {
                changes(paths, Some(head()))
            }
            (b"clean", _) if self.has_only("-d -f -x -X -e") => self.clean(),
            (b"branch", names) if self.has_only("-D -d -f") => Target::Branches(names.to_vec()),
            (b"stash", [verb]) if verb == "clear" && self.has_only("") => Target::Stashes(None),
            (b"stash", [verb, stash @ ..]) if verb == "drop" && self.has_only("") => {
                let name = stash.first().map_or(&b"0"[..], |name| name.as_slice());
                let is_number = name.iter().all(u8::is_ascii_digit);
                Target::Stashes(Some(if is_number {
                    [b"stash@{", name, b"}"].concat().into()
                } else {
                    name.into()
                }))
            }
            (b"worktree", [verb, path]) if verb == "remove" && self.has_only("-f") => {
                Target::Worktree(facts.resolve(&paths::attach(&self.view.folder, path)))
            }
            _ => return None,
        })
    }

    fn push(&self) -> Push {
        let (remote, refspecs) = match self.operands.split_first() {
            Some((remote, refspecs)) => (Some(remote.clone()), refspecs),
            None => (None, &[][..]),
        };
        let forces = ["-f", "--force-with-lease", "-d", "--mirror", "--prune"]
            .iter()
            .any(|name| self.has(name));
        let is_plain = self.has_only("-u --no-verify --porcelain --atomic")
            && refspecs
                .iter()
                .all(|name| name.find_byteset(b"+:*").is_none());
        let no_source: &[u8] = if self.has("-d") { b":" } else { b"" };
        Push {
            folder: self.view.folder.clone(),
            remote,
            refspecs: self
                .has_only("-u --no-verify --porcelain --atomic -f --force-with-lease --force-if-includes -d")
                .then(|| refspecs.iter().map(|name| [no_source, name].concat().into()).collect()),
            rewrites: forces
                || refspecs.iter().any(|name| {
                    name.starts_with(b"+") || (name.starts_with(b":") && name.len() > 1)
                }),
            branches: is_plain.then(|| refspecs.to_vec()),
        }
    }
}

pub(super) fn intent(view: &View<'_>, facts: &dyn Facts) -> Option<Intent> {
    let mut operands = view
        .arguments
        .operands
        .iter()
        .map(|operand| operand.text.clone());
    let subcommand = operands.next().filter(|_| view.canonical == b"git")?;
    let words = Words {
        view,
        operands: operands.collect(),
    };
    let folder = view.folder.clone();
    match (subcommand.as_slice(), &words.operands[..]) {
        (b"push", _) => Some(Intent::Push(words.push())),
        (b"worktree", [verb, path, ..]) if verb == "add" && !words.has("--git-dir") => {
            Some(Intent::AddWorktree {
                path: facts.resolve(&paths::attach(&folder, path)),
                folder,
            })
        }
        _ => Some(Intent::Discard(Discarding {
            target: words.target(&subcommand, facts)?,
            folder,
        })),
    }
}

/// Whether this command would put the file at `path` into a repository, if it has changed.
pub(super) fn stores(view: &View<'_>, path: &[u8]) -> bool {
    let has = |names: &[&str]| {
        view.arguments
            .flags
            .iter()
            .any(|flag| names.iter().any(|name| flag.name == *name))
    };
    let mut operands = view.arguments.operands.iter().map(|operand| &operand.text);
    let Some(subcommand) = operands.next().filter(|_| view.canonical == b"git") else {
        return view.canonical == b"jj";
    };
    let pathspecs: Vec<&BString> = operands.collect();
    let may_match = |pathspec: &&BString| {
        pathspec.find_byteset(b"*?[:").is_some()
            || paths::is_within(path, &paths::join(&view.folder, pathspec))
    };
    let is_named = pathspecs.iter().any(may_match)
        || has(&["--pathspec-from-file", "--stdin", "--stdin-paths"]);
    match subcommand.as_slice() {
        b"add" | b"stage" => is_named || pathspecs.is_empty(),
        b"commit" => is_named || has(&["-a", "-p", "--interactive"]),
        b"update-index" => is_named,
        b"hash-object" => is_named && has(&["-w"]),
        b"stash" => !pathspecs.first().is_some_and(|verb| {
            ["apply", "pop", "show", "list", "drop"]
                .iter()
                .any(|other| *verb == other)
        }),
        _ => false,
    }
}
