//! What the policy objects to in a file call, and the yeses that overrule it.

use std::cell::LazyCell;

use bstr::BString;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use warden_policy::draft::{Need, Use};
use warden_policy::{Access, Verdict, category, paths};
use warden_protocol::Decision;
use warden_sys::{Pid, procfs};

use super::calls::Request;
use super::judge::Deed;
use super::{Files, Halt, Job};
use crate::notes::Note;
use crate::{Gate, lock};

/// A process, by id and start time, with all that it starts.
pub type Holder = (Pid, u64);

#[derive(Clone)]
pub struct Objection {
    pub path: BString,
    pub access: Access,
    /// Whether a yes would be to all beneath the path.
    pub is_tree: bool,
    /// A yes on one ground is none on another: to a folder, say, and to the secrets in it.
    pub ground: String,
    pub deed: Deed,
    pub verdict: Verdict,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pass {
    pub path: BString,
    pub access: Access,
    pub is_tree: bool,
    pub ground: String,
    /// A yes to deleting is none to writing.
    only_removes: bool,
    /// Absent if it holds for the whole run.
    pub holder: Option<Holder>,
}

pub struct Passes(Vec<Pass>);

impl Objection {
    pub fn new(path: &[u8], access: Access, is_tree: bool, verdict: Verdict) -> Self {
        let is_written =
            verdict.category == category::GUARDED || verdict.decision == Decision::Deny;
        let ground = if is_written {
            verdict.rule.clone()
        } else {
            verdict.category.clone()
        };
        Self {
            path: path.into(),
            access,
            is_tree,
            ground,
            deed: Deed::Change,
            verdict,
        }
    }

    pub fn pass(&self, holder: Option<Holder>) -> Pass {
        let Self {
            path,
            access,
            is_tree,
            ground,
            ..
        } = self.clone();
        Pass {
            path,
            access,
            is_tree,
            ground,
            only_removes: false,
            holder,
        }
    }
}

impl Pass {
    /// Whether it is about this, whoever holds it.
    pub fn fits(&self, objection: &Objection) -> bool {
        let is_there = if self.is_tree {
            paths::is_within(&objection.path, &self.path)
        } else {
            objection.path == self.path && !objection.is_tree
        };
        is_there
            && self.ground == objection.ground
            && ((self.access == Access::Write
                && (matches!(objection.deed, Deed::Folder | Deed::Remove) || !self.only_removes))
                || objection.access == Access::Read)
    }
}

impl Passes {
    pub fn from_notes(notes: &[Note]) -> Self {
        Self(
            notes
                .iter()
                .filter_map(|note| {
                    if let Note::Pass(pass) = note {
                        Some(pass.clone())
                    } else {
                        None
                    }
                })
                .collect(),
        )
    }
}

impl Files {
    pub(super) fn add_passes(&self, gate: &Gate, new: Vec<Pass>) {
        // A successor that lacks them only asks again.
        new.iter()
            .for_each(|pass| _ = gate.notes.add(&Note::Pass(pass.clone())));
        let Passes(passes) = &mut *lock(&self.passes);
        passes.retain(|pass| {
            pass.holder
                .is_none_or(|(pid, started)| procfs::is_same(pid, started))
        });
        passes.extend(new);
    }

    /// A yes to a command that deletes is a yes to its deleting those paths.
    pub(crate) fn allow_deleting(&self, gate: &Gate, pid: Pid, doomed: &[BString]) {
        let Ok(process) = procfs::stat(pid) else {
            return;
        };
        let mut passes = Vec::new();
        for path in doomed {
            // `find` names what it deletes with wildcards.
            let fixed = paths::ancestors(path).find(|above| {
                warden_policy::Facts::kind(&gate.machine, above).is_some()
                    || !above.iter().any(|byte| b"*?[\0".contains(byte))
            });
            for ground in [category::UNGRANTED, category::PROTECTED] {
                let (path, holder) = (fixed.unwrap_or(path).into(), Some((pid, process.started)));
                passes.push(Pass {
                    path,
                    access: Access::Write,
                    is_tree: true,
                    ground: ground.into(),
                    only_removes: true,
                    holder,
                });
            }
        }
        self.add_passes(gate, passes);
    }
}

impl Job<'_> {
    /// Whether the caller holds one of these, and it fits.
    pub(super) fn holds<'p>(
        &self,
        passes: impl Iterator<Item = &'p Pass>,
        objection: &Objection,
    ) -> bool {
        let lineage = LazyCell::new(|| {
            let process =
                procfs::status(self.call.tid).map_or(self.call.tid, |status| status.process);
            self.gate.holders(process)
        });
        passes
            .filter(|pass| pass.fits(objection))
            .any(|pass| pass.holder.is_none_or(|holder| lineage.contains(&holder)))
    }

    fn need(
        &self,
        Objection {
            path,
            access,
            is_tree,
            deed,
            verdict,
            ..
        }: &Objection,
    ) -> Need {
        let used = match (access, deed, self.request) {
            (Access::Read, ..) if *is_tree => Use::List,
            (Access::Read, ..) => Use::Read,
            (_, Deed::Create | Deed::Link, _) => Use::Create,
            (.., Request::Rename(..)) => Use::Move,
            (.., Request::Remove(..)) => Use::Remove,
            (_, Deed::Folder, _) => Use::MakeFolder,
            (.., Request::Open(open)) if open.flags.contains(OFlags::TMPFILE) => Use::Create,
            _ => Use::Change,
        };
        let other = |verdict| {
            Need::other(
                if *access == Access::Read {
                    "read"
                } else {
                    "write"
                },
                &self.policy.token_form(path),
                verdict,
            )
        };
        match verdict.category.as_str() {
            category::SECRET if self.is_searching(path) => other(&Verdict {
                reason: "a search passes over secrets".into(),
                ..verdict.clone()
            }),
            category::SETTING | category::UNSAVED => other(verdict),
            // It is not the file's own rule that objects.
            _ if verdict.layer.is_some()
                && self.policy.file(path, *access).rule != verdict.rule =>
            {
                other(verdict)
            }
            _ if verdict.layer.is_none() && verdict.rule == "built in" => other(verdict),
            _ => Need::File(path.clone(), used),
        }
    }

    /// Goes on only if the owner has already said yes, or in learn mode.
    pub(super) fn require(&self, objection: Objection) -> Result<(), Halt> {
        let has_pass = objection.verdict.decision == Decision::Ask
            && (self.holds(lock(&self.files.passes).0.iter().rev(), &objection)
                || self.gate.preapprovals.covers_file(
                    &objection.verdict,
                    objection.deed == Deed::Folder,
                    &self.gate.machine,
                ));
        let is_learned = || {
            self.gate.learns(&objection.verdict, Some(self.call), || {
                self.need(&objection)
            })
        };
        if has_pass || is_learned() {
            Ok(())
        } else {
            Err(Halt::Objects(objection.into()))
        }
    }
}
