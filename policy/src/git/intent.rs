//! What a git command sets out to do, where warden has to look at the repository to judge it.

use bstr::BString;

#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    Discard(Discarding),
    Push(Push),
    /// `git worktree add`, started in `folder`.
    AddWorktree {
        folder: BString,
        path: BString,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Discarding {
    pub folder: BString,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// The changes to the tracked files that match `paths`, or to all. They are set to `commit`, or else to the index.
    Changes {
        paths: Vec<BString>,
        commit: Option<BString>,
        moves_branch: bool,
    },
    /// What `git clean` removes with these arguments.
    Untracked(Vec<BString>),
    Branches(Vec<BString>),
    /// One stash, or all.
    Stashes(Option<BString>),
    Worktree(BString),
}

/// What a discarding command would lose.
#[derive(Clone, Debug, PartialEq)]
pub enum Stakes {
    Nothing,
    RunsOwn,
    /// The owner's changes to these files.
    Files(Vec<OwnersChange>),
    /// The owner's commits or stashes, or something that warden cannot tell.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnersChange {
    /// The top of its work tree, and the way from there.
    pub top: BString,
    pub path: BString,
    /// The stash that holds the change, if the work tree does not.
    pub stash: Option<BString>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Push {
    pub folder: BString,
    /// The remote's name or URL, if the command gives one.
    pub remote: Option<BString>,
    /// As they are written, and as `:NAME` for `--delete`. It is `None` if options make it push more than these.
    pub refspecs: Option<Vec<BString>>,
    /// Whether its words force or delete.
    pub rewrites: bool,
    /// The branches that it names, if it is a plain push of those under their own names. None named means `HEAD`.
    pub branches: Option<Vec<BString>>,
}
