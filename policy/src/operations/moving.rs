//! Renames and hard links, which give a file a name that other rules may be about.

use super::objection::FileObjection;
use super::request::{FileOp, FileRequest};
use crate::git::pointers;
use crate::{Policy, Verdict, paths};

/// How the names of pnpm's probes begin.
const PNPM_PROBE: &[u8] = b"_tmp_";

impl Policy {
    /// Why the file of this read may not get the name `to`: it could be read there.
    pub fn exposure(&self, read: FileRequest<'_>, to: &[u8]) -> Option<FileObjection> {
        let before = self.rule_on_file(read).objection()?;
        let Some(after) = self
            .rule_on_file(FileRequest { path: to, ..read })
            .objection()
        else {
            return Some(before);
        };
        let stays_closed = after.verdict.decision == before.verdict.decision
            && after.verdict.category == before.verdict.category
            && self.is_in_workspace(to);
        if stays_closed { None } else { Some(before) }
    }

    /// Whether any rule could treat what is beneath a folder differently after it is renamed.
    pub fn minds_rename(&self, from: &[u8], to: &[u8]) -> bool {
        // Rules that begin with `**` hold beneath both names alike.
        let is_ruled =
            |end: &[u8]| self.protected_parent(end).is_some() || self.protection(end).is_some();
        self.is_in_workspace(from) != self.is_in_workspace(to)
            || is_ruled(from)
            || is_ruled(to)
            || self.differ_in_exceptions(from, to)
    }

    /// Why the folder `moved` may not take along the `.git` file at `path`: it would lead git elsewhere.
    pub fn misdirection(&self, path: &[u8], content: &[u8], moved: &[u8]) -> Option<FileObjection> {
        if !pointers::is_misled_by_move(path, content, moved) {
            return None;
        }
        let reason = "a `.git` file in it would lead git to other settings and hooks".into();
        let verdict = Verdict {
            reason,
            ..self.protection(path)?.verdict
        };
        Some(FileObjection::new(path, FileOp::Write, verdict).for_tree(moved))
    }

    /// Before each command pnpm links an empty file to the folder of its store, to see whether it can. A copy does as well.
    pub fn is_pnpm_probe(&self, from: &[u8], to: &[u8], size: u64) -> bool {
        size == 0
            && [from, to]
                .iter()
                .all(|path| paths::name(path).starts_with(PNPM_PROBE))
    }
}
