//! Puts what a call has been found to mean before the policy, and looks for a grant where that objects.

use crate::run::identity;
use rustix::fs::{Access as Rights, FileType, OFlags};
use warden_host::Pinned;
use warden_host::marks::Marks;
use warden_policy::draft::{Need, Use};
use warden_policy::operations::Actor;
use warden_policy::operations::{
    Extent, FileFacts, FileObjection, FileOp, FileRequest, FileRuling,
};
use warden_policy::{Access, Category, Exception, Policy, Rule, Verdict};
use warden_sys::procfs;

use super::floor::{Floor, is_in_dev};
use super::history::History;
use super::search::Search;
use super::shared_memory::SharedMemory;
use super::whole_file;
use crate::approvals::Approvals;
use crate::files::caller::Caller;
use crate::files::calls::Request;
use crate::files::outcome::{Halt, fail, unless_impossible};
use crate::files::place::{Place, has_rights};

/// The operation that gives a name to a file of this kind.
pub fn making(kind: FileType) -> FileOp {
    match kind {
        FileType::Directory => FileOp::MakeFolder,
        FileType::Symlink => FileOp::CreateLink,
        _ => FileOp::Create,
    }
}

pub fn removing(kind: FileType) -> FileOp {
    if kind == FileType::Directory {
        FileOp::RemoveFolder
    } else {
        FileOp::Remove
    }
}

/// Judges one attempt at one call.
pub struct FileJudge<'a> {
    pub policy: &'a Policy,
    pub caller: Caller<'a>,
    pub request: &'a Request,
    pub approvals: &'a Approvals,
    pub floor: &'a Floor,
    pub history: &'a History,
    pub shared_memory: &'a SharedMemory,
    pub marks: &'a Marks,
}

/// What the gate knows of the file at hand.
struct Known<'a> {
    judge: &'a FileJudge<'a>,
    file: Option<&'a Pinned>,
}

impl FileFacts for Known<'_> {
    fn is_folder(&self) -> bool {
        self.file.is_some_and(|file| file.kind().is_dir())
    }

    fn content(&self) -> Option<Vec<u8>> {
        whole_file::content(self.file?).ok()
    }

    fn link_target(&self) -> Option<&[u8]> {
        self.judge.request.link_target()
    }

    fn is_born_in_run(&self) -> bool {
        let began = self.judge.approvals.run.began;
        self.file
            .is_some_and(|file| (file.stat.stx_btime.tv_sec, file.stat.stx_btime.tv_nsec) >= began)
    }

    fn is_launched(&self, path: &[u8]) -> bool {
        self.judge.floor.is_launched(path)
    }

    fn was_made_by_run(&self, path: &[u8]) -> bool {
        self.judge.history.was_made(path)
    }
}

impl FileJudge<'_> {
    fn with_request<T>(
        &self,
        op: FileOp,
        path: &[u8],
        file: Option<&Pinned>,
        ask: impl FnOnce(FileRequest<'_>) -> T,
    ) -> T {
        let known = Known { judge: self, file };
        ask(FileRequest {
            op,
            path,
            actor: &self.caller,
            file: &known,
            facts: self.approvals.view.facts(),
        })
    }

    /// What the policy says, before any grant.
    pub fn rule_on(&self, op: FileOp, path: &[u8], file: Option<&Pinned>) -> FileRuling {
        self.with_request(op, path, file, |request| self.policy.rule_on_file(request))
    }

    /// Why `file` may not be read, if it could be under its new name.
    pub fn exposure(&self, from: &[u8], to: &[u8], file: &Pinned) -> Option<FileObjection> {
        if file.kind() != FileType::RegularFile {
            return None;
        }
        self.with_request(FileOp::Read, from, Some(file), |read| {
            self.policy.exposure(read, to)
        })
    }

    /// Whether the owner has said yes to this.
    pub fn is_covered(&self, objection: &FileObjection) -> bool {
        let Approvals {
            run, view, grants, ..
        } = *self.approvals;
        grants.lock().covers_file(
            objection,
            &run.lineage_test(self.caller.call.tid),
            view.facts(),
        )
    }

    /// Whether a rule gives the caller's program the real file at `path`.
    pub fn is_given_to_caller(&self, path: &[u8]) -> bool {
        let Approvals {
            confidants, view, ..
        } = *self.approvals;
        let is_named = || {
            self.caller
                .program()
                .is_some_and(|program| self.policy.unmasks_for(&program, Some(path), view.facts()))
        };
        self.policy.unmasks_for_programs()
            && is_named()
            && procfs::status(self.caller.call.tid)
                .is_ok_and(|status| confidants.is_trusted(status.process))
    }

    /// Finds git's uncommitted secrets, before the run's first use of the repository.
    pub fn survey_repository(&self, path: &[u8]) -> Result<(), Halt> {
        let uncommitted = &self.approvals.secrets.uncommitted;
        if uncommitted.is_due_for(self.policy, path) {
            self.caller.need_to_wait()?;
            uncommitted.survey(self.policy);
        }
        Ok(())
    }

    /// What must be on record before a change that has been allowed.
    fn prepare_change(&self, path: &[u8]) -> Result<(), Halt> {
        self.survey_repository(path)?;
        Ok(self.marks.note_writing(self.policy.context(), path)?)
    }

    /// The same, where a folder that is moved, or a link, brings all beneath `path` with it.
    pub fn prepare_replacing(&self, path: &[u8]) -> Result<(), Halt> {
        self.prepare_change(path)?;
        Ok(self.marks.note_replacing(self.policy.context(), path)?)
    }

    /// Goes on only if there is no objection, if the owner has already said yes, or in learn mode.
    pub fn require(&self, objection: Option<FileObjection>) -> Result<(), Halt> {
        let Some(objection) = objection else {
            return Ok(());
        };
        if self.is_covered(&objection) {
            if objection.verdict.category == Category::Secret {
                self.approvals
                    .confidants
                    .note_told(identity(&procfs::process_of(self.caller.call.tid)?));
            }
            return Ok(());
        }
        if self
            .approvals
            .learns(&objection.verdict, Some(self.caller.call), || {
                self.need(&objection)
            })
        {
            return Ok(());
        }
        Err(Halt::Objects(objection.into()))
    }

    /// Judges reading the real file. Gives the exception under which that goes ahead, if any.
    pub fn may_read(&self, place: &Place) -> Result<Option<Exception>, Halt> {
        let file = place.file()?;
        let op = if file.kind().is_dir() {
            FileOp::List
        } else {
            FileOp::Read
        };
        let objection_to = |ruling, path: &[u8]| match ruling {
            FileRuling::Masked(_) if self.is_given_to_caller(path) => None,
            // Such a name is often a link to `/dev/null`.
            FileRuling::Masked(_) if file.kind() == FileType::CharacterDevice => None,
            ruling => ruling.objection(),
        };
        let judge = || {
            self.survey_repository(&place.path)?;
            let ruling = self.rule_on(op, &place.path, Some(file));
            let exception = if let FileRuling::Excepted(exception) = ruling {
                Some(exception)
            } else {
                None
            };
            self.require(objection_to(ruling, &place.path))?;
            // Another name for it counts only where a rule is about that name.
            for alias in &place.aliases {
                let objection = objection_to(self.rule_on(op, alias, Some(file)), alias);
                self.require(objection.filter(|objection| objection.verdict.layer().is_some()))?;
            }
            Ok(exception)
        };
        unless_impossible(judge(), || has_rights(file, Rights::READ_OK))
    }

    /// Judges a change to a file that stays where it is.
    pub fn may_change(&self, place: &Place, op: FileOp) -> Result<(), Halt> {
        self.shared_memory
            .check(self.policy, place, OFlags::empty())?;
        self.require(
            self.rule_on(op, &place.path, Some(place.file()?))
                .objection(),
        )?;
        self.prepare_change(&place.path)
    }

    /// Judges making, removing or replacing a name. Gives the exception under which that goes ahead, if any.
    pub fn may_change_name(&self, place: &Place, op: FileOp) -> Result<Option<Exception>, Halt> {
        let (folder, _) = place.entry()?;
        // Devices are granted for their use. Root could otherwise remove them.
        if is_in_dev(&place.path) {
            return fail(libc::EACCES);
        }
        self.shared_memory
            .check(self.policy, place, OFlags::empty())?;
        if place.is_in_deleted_folder() {
            return fail(libc::ENOENT);
        }
        let objection = match self.rule_on(op, &place.path, place.found.as_ref()) {
            FileRuling::Excepted(exception) => return Ok(Some(exception)),
            ruling => ruling.objection(),
        };
        unless_impossible(self.require(objection), || {
            has_rights(folder, Rights::WRITE_OK | Rights::EXEC_OK)
        })?;
        match op {
            // An empty folder names nothing.
            FileOp::MakeFolder => {}
            FileOp::CreateLink => self.prepare_replacing(&place.path)?,
            _ => self.prepare_change(&place.path)?,
        }
        Ok(None)
    }

    fn is_searching(&self, path: &[u8]) -> bool {
        let Approvals { run, view, .. } = *self.approvals;
        let Ok(caller) = procfs::status(self.caller.call.tid) else {
            return false;
        };
        Search::around(run, caller.process, path, self.policy, view.facts()).is_some()
    }

    /// What learn mode notes of an objection.
    fn need(&self, objection: &FileObjection) -> Need {
        let FileObjection { path, verdict, .. } = objection;
        let access = objection.access();
        let ungrantable = |verdict| {
            let operation = if access == Access::Read {
                "read"
            } else {
                "write"
            };
            Need::other(operation, &self.policy.token_form(path), verdict)
        };
        if verdict.category == Category::Secret && self.is_searching(path) {
            return ungrantable(&Verdict {
                reason: "a search passes over secrets".into(),
                ..verdict.clone()
            });
        }
        let is_another_paths_rule =
            verdict.layer().is_some() && self.policy.file(path, access).rule != verdict.rule;
        if matches!(verdict.category, Category::Setting | Category::Unsaved)
            || verdict.rule == Rule::Fixed
            || is_another_paths_rule
        {
            return ungrantable(verdict);
        }
        let used = match (objection.op, self.request) {
            (FileOp::Read | FileOp::List, _) if objection.extent == Extent::Tree => Use::List,
            (FileOp::Read | FileOp::List, _) => Use::Read,
            (FileOp::Create | FileOp::CreateLink, _) => Use::Create,
            (_, Request::Rename(..)) => Use::Move,
            (FileOp::Remove | FileOp::RemoveFolder, _) => Use::Remove,
            (FileOp::MakeFolder, _) => Use::MakeFolder,
            (FileOp::Write | FileOp::SetAttributes | FileOp::ToggleExecute, _) => Use::Change,
        };
        Need::File(path.clone(), used)
    }
}
