//! Making, removing and changing files.

use warden_protocol::{Decision, Risk, text};

use super::objection::{FileObjection, FileRuling};
use super::request::{FileOp, FileRequest};
use super::settings::Protection;
use crate::content::Role;
use crate::{Access, Category, Exception, FileKind, Policy, Rule, Subject, Verdict, git, paths};

impl Policy {
    /// The one way in for every operation on a file.
    pub fn rule_on_file(&self, mut request: FileRequest<'_>) -> FileRuling {
        if request.op.access() == Access::Read {
            return self.rule_on_reading(request);
        }
        let is_probe = |target| git::is_link_probe(request.path, target, &self.context);
        if request.op != FileOp::CreateLink || !request.file.link_target().is_some_and(is_probe) {
            return self.rule_on_change(request);
        }
        request.op = FileOp::Create;
        match self.rule_on_change(request) {
            FileRuling::Granted => FileRuling::Excepted(Exception::GitLinkProbe),
            ruling => ruling,
        }
    }

    fn rule_on_change(&self, request: FileRequest<'_>) -> FileRuling {
        let FileRequest {
            op,
            path,
            actor,
            file,
            ..
        } = request;
        let Some(protection) = self.protection_from(actor, path) else {
            return self.rule_on_redirecting(request);
        };
        let verdict = &protection.verdict;
        // Only replacing a `.git` folder asks.
        let stays = matches!(
            op,
            FileOp::Write | FileOp::SetAttributes | FileOp::ToggleExecute
        );
        if stays
            && verdict.decision == Decision::Ask
            && file.is_folder()
            && self.is_granted(path, Access::Write)
        {
            return FileRuling::Granted;
        }
        let exception = match verdict.category {
            Category::Protected => self.protected_exception(request, protection.role),
            Category::Ungranted if verdict.layer().is_none() => {
                self.ungranted_exception(request, verdict)
            }
            _ => None,
        };
        if let Some(exception) = exception {
            return FileRuling::Excepted(exception);
        }
        if verdict.category == Category::Ungranted && verdict.layer().is_none() {
            if let objection @ FileRuling::Objection(_) = self.rule_on_redirecting(request) {
                return objection;
            }
            if let Some(locked) = locked_file(request) {
                return match self.protection(locked) {
                    Some(Protection { verdict, .. }) => FileRuling::object(locked, op, verdict),
                    None => FileRuling::Excepted(Exception::LockFile),
                };
            }
        }
        FileRuling::object(path, op, protection.verdict)
    }

    /// A symbolic link must not stand where rules name places beneath it.
    fn rule_on_redirecting(&self, FileRequest { op, path, .. }: FileRequest<'_>) -> FileRuling {
        if op != FileOp::CreateLink {
            return FileRuling::Granted;
        }
        match self.protected_parent(path) {
            Some(verdict) => FileRuling::object(path, op, verdict),
            None => FileRuling::Granted,
        }
    }

    fn protected_exception(
        &self,
        request: FileRequest<'_>,
        role: Option<Role>,
    ) -> Option<Exception> {
        let FileRequest { op, path, file, .. } = request;
        if self.is_worktree_checkout(request) {
            return Some(Exception::WorktreeCheckout);
        }
        match op {
            FileOp::MakeFolder | FileOp::RemoveFolder => {
                let is_harmless =
                    self.is_in_project(path) || (role.is_none() && self.is_cache(path));
                is_harmless.then_some(Exception::EmptyFolder)
            }
            FileOp::Remove => match role? {
                // Husky removes this one first. A hook that needs it fails without it.
                Role::HuskyHook if paths::name(path) == b"husky.sh" => Some(Exception::HuskyHooks),
                _ if file.was_made_by_run(path) => Some(Exception::HarmlessRemoval),
                Role::Settings | Role::Pointer if !self.steers_own_repository(path) => {
                    Some(Exception::HarmlessRemoval)
                }
                _ => None,
            },
            FileOp::ToggleExecute if role.is_some() => Some(Exception::GitModeProbe),
            // Copying or unpacking a repository sets these on what it has just been allowed to make.
            FileOp::SetAttributes | FileOp::ToggleExecute => {
                let is_runs_own =
                    file.was_made_by_run(path) || !self.is_work(path) || self.may_be_unsaved(path);
                (is_runs_own && file.is_born_in_run()).then_some(Exception::FreshCopy)
            }
            _ => None,
        }
    }

    fn ungranted_exception(
        &self,
        request: FileRequest<'_>,
        verdict: &Verdict,
    ) -> Option<Exception> {
        let FileRequest { op, path, file, .. } = request;
        // No rule can say "only those that the run makes", and the others may be other agents'.
        if verdict.decision == Decision::Ask
            && op != FileOp::CreateLink
            && let Some(worktree) = git::worktree_of(path, &self.context)
        {
            let is_runs_own = if worktree == path {
                op.is_on_folder()
            } else {
                file.was_made_by_run(worktree)
            };
            if is_runs_own {
                return Some(Exception::GitWorktree);
            }
        }
        if verdict.decision == Decision::Ask
            && op == FileOp::MakeFolder
            && self.may_become_cache(path)
        {
            return Some(Exception::NewCache);
        }
        let is_on_the_way = self.leads_to_grant(path, Access::Write) || self.cache_folder() == path;
        if op.is_on_folder() && is_on_the_way {
            return Some(Exception::EmptyFolder);
        }
        None
    }

    /// The objection to a change that undo cannot save. A yes is to every such change.
    pub fn object_to_unsaved(&self, path: &[u8], problem: &str) -> FileObjection {
        let reason = format!("it cannot be saved for undo: {}", text::visible(problem));
        let verdict = Verdict {
            category: Category::Unsaved,
            risk: Risk::High,
            ..Verdict::new(Decision::Ask, Subject::file(path, Access::Write), reason).by(Rule::Undo)
        };
        FileObjection::new(path, FileOp::Write, verdict).for_tree(b"/")
    }

    /// Whether a ruling may come to depend on who made `path`. A gate remembers that of no other.
    pub fn minds_maker_of(&self, path: &[u8]) -> bool {
        self.protection(path).is_some_and(|protection| {
            protection.verdict.category == Category::Protected
                || git::worktree_of(path, &self.context) == Some(path)
        })
    }
}

/// The file that is replaced through this lock file, if it is one.
fn locked_file(request: FileRequest<'_>) -> Option<&[u8]> {
    if !matches!(request.op, FileOp::Create | FileOp::Remove) {
        return None;
    }
    let file = request.path.strip_suffix(b".lock")?;
    (request.facts.kind(file) == Some(FileKind::Other)).then_some(file)
}
