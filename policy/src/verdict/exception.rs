//! The built-in exceptions to the file rules, which keep everyday tools working.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Exception {
    LaunchedProgram,
    SshSettings,
    TestFixture,
    GitRereading,
    GitLinkProbe,
    GitModeProbe,
    GitWorktree,
    HarmlessContent,
    HarmlessRemoval,
    HuskyHooks,
    PnpmProbe,
    EmptyFolder,
    FreshCopy,
    LockFile,
}

impl Exception {
    pub const ALL: [Self; 14] = [
        Self::LaunchedProgram,
        Self::SshSettings,
        Self::TestFixture,
        Self::GitRereading,
        Self::GitLinkProbe,
        Self::GitModeProbe,
        Self::GitWorktree,
        Self::HarmlessContent,
        Self::HarmlessRemoval,
        Self::HuskyHooks,
        Self::PnpmProbe,
        Self::EmptyFolder,
        Self::FreshCopy,
        Self::LockFile,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LaunchedProgram => "launched-program",
            Self::SshSettings => "ssh-settings",
            Self::TestFixture => "test-fixture",
            Self::GitRereading => "git-rereading",
            Self::GitLinkProbe => "git-link-probe",
            Self::GitModeProbe => "git-mode-probe",
            Self::GitWorktree => "git-worktree",
            Self::HarmlessContent => "harmless-content",
            Self::HarmlessRemoval => "harmless-removal",
            Self::HuskyHooks => "husky-hooks",
            Self::PnpmProbe => "pnpm-probe",
            Self::EmptyFolder => "empty-folder",
            Self::FreshCopy => "fresh-copy",
            Self::LockFile => "lock-file",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::LaunchedProgram => "the program that a run was started with may be read",
            Self::SshSettings => "/usr/bin/ssh may read its config, known hosts and public keys",
            Self::TestFixture => "a secret that the run made outside your work may be read",
            Self::GitRereading => "git may read a secret that is unchanged from its index",
            Self::GitLinkProbe => "git may make the link with which it tests a new repository",
            Self::GitModeProbe => "git may turn the execute bit of its config on and off",
            Self::GitWorktree => "a run in a linked worktree may add worktrees, and change those",
            Self::HarmlessContent => {
                "git's and harnesses' settings may change if that adds nothing that runs"
            }
            Self::HarmlessRemoval => {
                "settings that the run made, or a nested repository's, may be removed"
            }
            Self::HuskyHooks => "husky may write its hooks again as they were",
            Self::PnpmProbe => "the empty file that pnpm links to try its store is copied instead",
            Self::EmptyFolder => {
                "an empty folder may come and go at a protected path, or above a granted one"
            }
            Self::FreshCopy => {
                "a protected file that the run has just made may get its mode and times"
            }
            Self::LockFile => "NAME.lock counts as the file NAME beside it",
        }
    }
}
