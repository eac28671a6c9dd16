//! The answer to an operation on a file.

use bstr::BString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use warden_protocol::{Decision, Proposal, Risk};

use super::request::FileOp;
use crate::{Access, Category, Exception, Rule, Verdict};

#[derive(Debug)]
#[must_use]
pub enum FileRuling {
    Granted,
    Excepted(Exception),
    /// A masked copy may be read. Who cannot make one is left with the objection to the real file.
    Masked(Box<FileObjection>),
    Objection(Box<FileObjection>),
}

impl FileRuling {
    pub(super) fn object(path: &[u8], op: FileOp, verdict: Verdict) -> Self {
        Self::Objection(FileObjection::new(path, op, verdict).into())
    }

    pub fn objection(self) -> Option<FileObjection> {
        match self {
            Self::Granted | Self::Excepted(_) => None,
            Self::Masked(objection) | Self::Objection(objection) => Some(*objection),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Extent {
    File,
    /// A folder and all that is beneath it.
    Tree,
}

/// Why something asks. An approval applies only to the reason for which it was asked: a yes to a folder does not
/// open the secrets in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Basis {
    Category(Category),
    /// A rule that a person wrote.
    Rule(Rule),
    /// New content for a file, by its SHA-256 digest.
    Content(String),
}

#[derive(Clone, Debug)]
pub struct FileObjection {
    /// What a yes would be to, with `extent`.
    pub path: BString,
    pub extent: Extent,
    pub op: FileOp,
    pub basis: Basis,
    pub verdict: Verdict,
    /// What the file would hold, where that is known.
    pub proposal: Option<Proposal>,
}

impl FileObjection {
    pub fn new(path: &[u8], op: FileOp, verdict: Verdict) -> Self {
        let basis = if verdict.category == Category::Guarded || verdict.decision == Decision::Deny {
            Basis::Rule(verdict.rule.clone())
        } else {
            Basis::Category(verdict.category.clone())
        };
        let extent = if op.is_on_folder() {
            Extent::Tree
        } else {
            Extent::File
        };
        Self {
            path: path.into(),
            extent,
            op,
            basis,
            verdict,
            proposal: None,
        }
    }

    /// An objection to which a yes is for this content alone.
    pub fn to_content(path: &[u8], content: &[u8], verdict: Verdict) -> Self {
        let verdict = Verdict {
            risk: Risk::High,
            category: Category::Setting,
            allow_rule: None,
            ..verdict
        };
        Self {
            basis: Basis::Content(hex::encode(Sha256::digest(content))),
            proposal: Some(Proposal::of_content(content)),
            ..Self::new(path, FileOp::Write, verdict)
        }
    }

    /// The same objection, where a yes would be to all beneath `folder`.
    pub fn for_tree(self, folder: &[u8]) -> Self {
        Self {
            path: folder.into(),
            extent: Extent::Tree,
            ..self
        }
    }

    pub fn access(&self) -> Access {
        self.op.access()
    }
}
