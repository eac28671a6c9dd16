//! One yes: what it is to, who holds it, why it was given and when it ends.

use crate::git::push::PushPermit;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::hosts::{Endpoint, LOCALHOST};
use crate::operations::{Basis, Extent, FileObjection, FileOp};
use crate::{Access, Facts, FileKind, Subject, Verdict, Word, paths};

/// A process for good: ids are used again, but not with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Hash)]
pub struct ProcessId {
    pub pid: i32,
    pub started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Holder {
    /// Every process of the run.
    Run,
    /// One process, with all that it starts.
    Tree(ProcessId),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    /// The owner answered a card about this.
    Card,
    /// It follows from the yes to its holder's command.
    Command,
    /// The owner answered the card of a hook or a check, before anything was done.
    Hook,
    /// The owner approved the run's contract.
    Contract,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// The same question again, by its key.
    Question(String),
    /// A command, socket or trace, and whatever else its rule covers.
    Verdict(Verdict),
    Files(FileScope),
    Push(PushPermit),
    /// The secret behind this placeholder may go to this host.
    Secret(BString, Endpoint),
    /// A host and port as a whole.
    Host(Endpoint),
    /// One request, address or protocol, and nothing else of its host.
    PartOfHost(Subject),
    /// One use of what was announced. `made` are the names that were made on the way to its file.
    Announced {
        verdict: Verdict,
        made: Vec<BString>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub scope: Scope,
    pub holder: Holder,
    pub reason: Reason,
    /// By the store's clock. Without it, the grant lasts as long as its holder.
    pub expiry: Option<Duration>,
}

impl Grant {
    /// A grant that lasts as long as its holder.
    pub fn new(scope: Scope, holder: Holder, reason: Reason) -> Self {
        Self {
            scope,
            holder,
            reason,
            expiry: None,
        }
    }

    /// Whether it answers this verdict about the host `to`, whoever holds it.
    pub fn covers_host(&self, to: &Endpoint, verdict: &Verdict) -> bool {
        match &self.scope {
            // Git may go on to the same host's web port, for large files.
            Scope::Host(host) if self.reason == Reason::Command => {
                host == to || (host.host == to.host && to.is_web() && to.host != LOCALHOST)
            }
            // A yes to a name does not cover a private address that it leads to.
            Scope::Host(host) => host == to && !matches!(verdict.subject, Subject::Address { .. }),
            Scope::PartOfHost(part) => {
                !matches!(verdict.subject, Subject::Host(_)) && part.includes(&verdict.subject)
            }
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileScope {
    pub path: BString,
    pub extent: Extent,
    pub access: Access,
    pub basis: Basis,
    /// A yes to deleting does not cover writing.
    pub only_removes: bool,
}

impl FileScope {
    /// Exactly what was objected to.
    pub fn of(objection: &FileObjection) -> Self {
        Self {
            path: objection.path.clone(),
            extent: objection.extent,
            access: objection.access(),
            basis: objection.basis.clone(),
            only_removes: false,
        }
    }

    pub fn covers(&self, objection: &FileObjection) -> bool {
        let is_there = match self.extent {
            Extent::Tree => paths::is_within(&objection.path, &self.path),
            Extent::File => {
                objection.path == self.path
                    && (objection.extent == Extent::File || objection.op == FileOp::MakeFolder)
            }
        };
        if !is_there || self.basis != objection.basis {
            return false;
        }
        match objection.op {
            FileOp::Read | FileOp::List => true,
            FileOp::Remove | FileOp::RemoveFolder | FileOp::MakeFolder => {
                self.access == Access::Write
            }
            _ => self.access == Access::Write && !self.only_removes,
        }
    }
}

/// Whether `actual` is the very thing that was announced, and asks for the same reason.
pub(super) fn is_as_announced(announced: &Verdict, actual: &Verdict) -> bool {
    announced.rule == actual.rule
        && announced.category == actual.category
        && announced.subject.includes(&actual.subject)
}

/// A shell lists a folder to find the files that an announced wildcard stands for.
pub(super) fn is_expansion_of(announced: &Verdict, actual: &Verdict, facts: &dyn Facts) -> bool {
    let Subject::File { path, .. } = &announced.subject else {
        return false;
    };
    let Some(folder) = path.listed_folder() else {
        return false;
    };
    actual.subject == Subject::file(&folder, Access::Read)
        && actual.rule == announced.rule
        && facts.kind(&folder) == Some(FileKind::Folder)
}

/// A tool writes a file through a temporary one beside it, and makes the folders above it.
pub(super) fn is_on_the_way_to(announced: &Verdict, path: &[u8], op: FileOp) -> bool {
    let Subject::File {
        path: Word::Exact(approved),
        access: Access::Write,
    } = &announced.subject
    else {
        return false;
    };
    if op == FileOp::MakeFolder {
        return paths::is_beneath(approved, path);
    }
    let suffix = path.strip_prefix(approved.as_slice()).unwrap_or_default();
    suffix.contains_str("tmp") && !suffix.contains(&b'/')
}
