//! The built-in exceptions to the file rules, which keep everyday tools working.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Exception {
    LaunchedProgram,
    SshSettings,
    TestFixture,
    MaskedCopy,
    NoSecret,
    GitInclude,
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
    NewCache,
    WorktreeCheckout,
    IsolatedView,
}

impl Exception {
    pub const ALL: [Self; 19] = [
        Self::LaunchedProgram,
        Self::SshSettings,
        Self::TestFixture,
        Self::MaskedCopy,
        Self::NoSecret,
        Self::GitInclude,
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
        Self::NewCache,
        Self::WorktreeCheckout,
        Self::IsolatedView,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LaunchedProgram => "launched-program",
            Self::SshSettings => "ssh-settings",
            Self::TestFixture => "test-fixture",
            Self::MaskedCopy => "masked-copy",
            Self::NoSecret => "no-secret",
            Self::GitInclude => "git-include",
            Self::NewCache => "new-cache",
            Self::IsolatedView => "isolated-view",
            Self::WorktreeCheckout => "worktree-checkout",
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
            Self::SshSettings => {
                "your installed ssh may read its config and known hosts, and anyone the public keys"
            }
            Self::TestFixture => "a secret that the run made in a scratch folder may be read",
            Self::IsolatedView => {
                "an isolated run may read what its view has, and change its own layer"
            }
            Self::MaskedCopy => "a run reads it with a placeholder for each secret",
            Self::NoSecret => "a file that would be masked may be read if it holds no secret",
            Self::GitInclude => {
                "git reads as blank what the repository includes from outside the grants"
            }
            Self::NewCache => "a tool may make a folder for itself in the cache folder",
            Self::WorktreeCheckout => {
                "git may check out a worktree that the run adds, and what it made there may be removed"
            }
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
