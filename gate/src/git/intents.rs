//! Answers the questions about a git command that a look at the repository can answer, and prepares for the command.

use warden_host::as_path;
use warden_host::marks::{Marks, Topic};
use warden_policy::git::intent::{Discarding, Intent, Push, Stakes};
use warden_policy::git::push::{PushLimit, PushPermit};
use warden_policy::grants::{Grant, Holder, ProcessId, Reason, Scope};
use warden_policy::{Category, Facts, Judgement, Policy, paths};
use warden_protocol::mask::masked;
use warden_protocol::text;
use warden_sys::{Pid, procfs};

use super::hook_stashes::HookStashes;
use crate::approvals::Approvals;
use crate::files::backend::FileBackend;
use crate::run::identity;
use crate::variables;

/// With one of these, git does not work on the repository around its folder, or has other settings.
const REDIRECTING: &str = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_NAMESPACE GIT_CONFIG* GIT_ICASE_PATHSPECS";

pub struct Intents {
    pub approvals: &'static Approvals,
    pub files: &'static dyn FileBackend,
    pub stashes: &'static HookStashes,
}

impl Intents {
    /// The `git commit` whose hook this process works for.
    fn committer(&self, policy: &Policy, pid: Pid) -> Option<ProcessId> {
        let is_commit = |pid: Pid| {
            let program = procfs::link(pid, "exe").ok()?;
            let mut words: Vec<_> = procfs::strings(pid, "cmdline")
                .ok()?
                .into_iter()
                .map(Into::into)
                .collect();
            *words.first_mut()? = paths::name(&program).into();
            Some(!policy.may_be_runs_own(&program) && policy.is_git_commit(&words))
        };
        let found = self
            .approvals
            .run
            .lineage(pid)
            .skip(1)
            .find(|process| is_commit(process.pid) == Some(true));
        found.as_ref().map(identity)
    }

    fn is_harmless(
        &self,
        policy: &Policy,
        pid: Pid,
        discarding: &Discarding,
        judgement: &mut Judgement,
    ) -> bool {
        let committer = if self.files.saves_changes() {
            self.committer(policy, pid)
        } else {
            None
        };
        // Git sets such variables for its hooks.
        if committer.is_none()
            && variables::has_changed(&self.approvals.run.setup, pid, REDIRECTING)
        {
            return false;
        }
        match self.approvals.view.facts().stakes(policy, discarding) {
            Stakes::Nothing => {
                judgement.irreversible = None;
                true
            }
            Stakes::RunsOwn => true,
            Stakes::Files(changes) => {
                committer.is_some_and(|commit| self.stashes.watch(commit, &changes))
            }
            Stakes::Other => false,
        }
    }

    fn permit_for(&self, policy: &Policy, push: Push, judgement: &mut Judgement) -> PushPermit {
        let facts = self.approvals.view.facts();
        let mut urls = policy.context().git_remotes.clone();
        let mut limit = if push.rewrites {
            PushLimit::None
        } else {
            PushLimit::Additions
        };
        let marks = Marks::new(as_path(&self.approvals.run.setup.state));
        let repository = policy.shared_git_folder().unwrap_or_default();
        let objections = &mut judgement.objections;
        if objections
            .iter()
            .any(|verdict| verdict.is_built_in_ask(&Category::Push))
            && let Some(branches) = policy.run_branches_of(&push, facts)
            && branches
                .iter()
                .all(|branch| marks.has(Topic::Branch, &[&repository, branch]))
        {
            objections.retain(|verdict| !verdict.is_built_in_ask(&Category::Push));
            limit = PushLimit::RunBranches(branches);
        }
        // Only a card that names it lets a push use the owner's keys for another place.
        if let Some(verdict) = objections
            .iter_mut()
            .find(|verdict| verdict.category == Category::Push)
        {
            for url in policy.push_urls(&push, facts) {
                if !urls.contains(&url) {
                    verdict.reason += &format!(
                        ", to {}, which is none of your remotes",
                        masked(&text::visible(&url))
                    );
                    verdict.allow_rule = None;
                    urls.push(url);
                }
            }
        }
        PushPermit {
            folder: push.folder,
            urls,
            limit,
        }
    }

    /// Drops the objections that turn out to be needless. This may wait for git. Gives what a push may then do.
    pub fn weigh(&self, pid: Pid, judgement: &mut Judgement) -> Option<PushPermit> {
        let policy = self.approvals.rules.policy();
        match judgement.intent.take()? {
            Intent::Discard(discarding) => {
                let asks = judgement
                    .objections
                    .iter()
                    .any(|verdict| verdict.is_built_in_ask(&Category::Git));
                if asks && self.is_harmless(&policy, pid, &discarding, judgement) {
                    judgement
                        .objections
                        .retain(|verdict| !verdict.is_built_in_ask(&Category::Git));
                }
            }
            Intent::Push(push) => return Some(self.permit_for(&policy, push, judgement)),
            Intent::AddWorktree { folder, path } => {
                let is_new_place = self.files.saves_changes()
                    && judgement.objections.is_empty()
                    && !policy.is_in_workspace(&path);
                if is_new_place
                    && policy.may_become_worktree(&folder, &path, self.approvals.view.facts())
                    && let Err(error) = self
                        .approvals
                        .rules
                        .extend(|context| context.worktrees.push(path))
                {
                    tracing::warn!(%error, "a worktree stays outside the workspace");
                }
            }
        }
        None
    }

    /// The push in this process goes ahead.
    pub fn grant(&self, pid: Pid, permit: PushPermit) {
        if let Ok(process) = procfs::stat(pid) {
            self.approvals.grants.add(Grant::new(
                Scope::Push(permit),
                Holder::Tree(identity(&process)),
                Reason::Command,
            ));
        }
    }
}
