//! What a git command that discards work would lose.

use bstr::{BString, ByteSlice};
use warden_host::git::Git;
use warden_policy::git::intent::{Discarding, Target};
use warden_policy::paths;
use warden_protocol::text::{self, counted};

use crate::files::Size;
use crate::tally::{Tally, commit_named, commits};

const NUMSTAT: &str =
    "diff --numstat -z --no-renames --no-ext-diff --no-textconv --ignore-submodules=dirty";

/// What `git diff` has found.
#[derive(Default)]
struct Changed {
    /// A line for each.
    files: Vec<String>,
    lines: usize,
    binary_files: usize,
}

impl Changed {
    fn find(git: &Git<'_>, arguments: &[BString]) -> Option<Self> {
        let mut changed = Self::default();
        let output = git.output(NUMSTAT, arguments)?;
        for entry in output.split_str("\0").filter(|entry| !entry.is_empty()) {
            let [added, removed, path] = entry.splitn_str(3, "\t").collect::<Vec<_>>()[..] else {
                return None;
            };
            let count = |digits: &[u8]| digits.to_str().ok()?.parse::<usize>().ok();
            let path = text::visible(path);
            if let Some((added, removed)) = count(added).zip(count(removed)) {
                changed.lines += added + removed;
                changed.files.push(format!("{path}  +{added} −{removed}"));
            } else {
                changed.binary_files += 1;
                changed.files.push(format!("{path}  (binary)"));
            }
        }
        Some(changed)
    }

    /// `line` and `file` are what to call them.
    fn report(self, tally: &mut Tally<'_>, line: &str, file: &str) {
        let text_files = self.files.len() - self.binary_files;
        let lines = format!(
            "{} in {}",
            counted(self.lines, line),
            counted(text_files, file)
        );
        let binaries = format!(
            "the changes to {}",
            counted(self.binary_files, "binary file")
        );
        let heading = match (text_files, self.binary_files) {
            (_, 0) => format!("Loses {lines}"),
            (0, _) => format!("Loses {binaries}"),
            _ => format!("Loses {lines}, and {binaries}"),
        };
        tally.list(heading, self.files);
    }
}

/// `base` is empty for the changes since the index.
fn uncommitted(
    tally: &mut Tally<'_>,
    git: &Git<'_>,
    base: &[BString],
    pathspecs: &[BString],
) -> Option<()> {
    let changed = Changed::find(git, &[base, &["--".into()], pathspecs].concat())?;
    if changed.files.is_empty() {
        tally.say("No tracked file loses an uncommitted change".into());
    } else {
        changed.report(tally, "uncommitted line", "file");
    }
    Some(())
}

fn untracked(
    tally: &mut Tally<'_>,
    git: &Git<'_>,
    folder: &[u8],
    arguments: &[BString],
) -> Option<()> {
    let listed = git.output("clean --dry-run", arguments)?;
    let names: Vec<&[u8]> = listed
        .lines()
        .filter_map(|line| line.strip_prefix(b"Would remove "))
        .collect();
    let mut size = Size::default();
    let result = names
        .iter()
        .try_for_each(|name| size.add_tree(tally, paths::join(folder, name)));
    let heading = format!(
        "Deletes what git does not track: {}",
        size.describe(result.is_some())
    );
    tally.list(heading, names.iter().map(text::visible).collect());
    result
}

fn branches(tally: &mut Tally<'_>, git: &Git<'_>, names: &[BString]) -> Option<()> {
    let tips = names
        .iter()
        .map(|name| commit_named(git, &[b"refs/heads/", name.as_slice()].concat()));
    let mut range: Vec<BString> = tips.collect::<Option<_>>()?;
    range.push("--not".into());
    range.extend(
        names
            .iter()
            .map(|name| [b"--exclude=", name.as_slice()].concat().into()),
    );
    range.extend(["--branches", "--tags", "--remotes"].map(BString::from));
    let lost = commits(git, &range)?;
    tally.list(
        format!(
            "Loses {} that no other branch or tag has",
            counted(lost.len(), "commit")
        ),
        lost,
    );
    Some(())
}

fn stashes(tally: &mut Tally<'_>, git: &Git<'_>, name: Option<&BString>) -> Option<()> {
    let Some(name) = name else {
        let all = commits(
            git,
            &["-g", "--ignore-missing", "refs/stash"].map(BString::from),
        )?;
        tally.list(format!("Loses every stash, {} in all", all.len()), all);
        return Some(());
    };
    let stash = commit_named(git, name)?;
    Changed::find(git, &[format!("{stash}^1").into(), stash, "--".into()])?.report(
        tally,
        "stashed line",
        "tracked file",
    );
    Some(())
}

pub fn measure(tally: &mut Tally<'_>, Discarding { folder, target }: &Discarding) -> Option<()> {
    let git = tally.git(folder)?;
    let head = [BString::from("HEAD")];
    match target {
        Target::Changes {
            paths,
            commit: None,
            ..
        } => uncommitted(tally, &git, &[], paths),
        Target::Changes {
            paths,
            commit: Some(name),
            moves_branch,
        } => {
            uncommitted(tally, &git, &head, paths)?;
            if *moves_branch {
                let dropped = commits(
                    &git,
                    &[format!("{}..HEAD", commit_named(&git, name)?).into()],
                )?;
                if !dropped.is_empty() {
                    tally.list(
                        format!("Takes {} off the branch", counted(dropped.len(), "commit")),
                        dropped,
                    );
                }
            }
            Some(())
        }
        Target::Untracked(arguments) => untracked(tally, &git, folder, arguments),
        Target::Branches(names) => branches(tally, &git, names),
        Target::Stashes(name) => stashes(tally, &git, name.as_ref()),
        Target::Worktree(top) => {
            let git = tally.git(top)?;
            uncommitted(tally, &git, &head, &[])?;
            untracked(tally, &git, top, &["-d", "-x", "-ff"].map(BString::from))
        }
    }
}
