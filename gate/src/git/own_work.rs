//! Tells the run's own work from the owner's, by undo's record.

use std::io::Read;

use rustix::fs::OFlags;
use warden_host::Pinned;
use warden_host::stakes::{First, RunRecord};
use warden_policy::build_folders::Marks;
use warden_policy::{Facts, paths};
use warden_undo::Saver;

use crate::approvals::Approvals;
use crate::files::backend::FileBackend;

/// A larger file that the run has changed counts as the owner's.
const MAX_CONTENT: u64 = 256 << 20;

pub struct OwnWork {
    pub approvals: &'static Approvals,
    pub files: &'static dyn FileBackend,
}

impl OwnWork {
    fn is_older_than_run(&self, file: &Pinned) -> bool {
        let birth = (file.stat.stx_btime.tv_sec, file.stat.stx_btime.tv_nsec);
        birth.0 != 0 && birth < self.approvals.run.began
    }

    fn look_up(&self, log: &mut Saver, path: &[u8]) -> Option<First> {
        let found = self.approvals.view.tree().ok()?.pin(path).ok()?;
        if !log.has_noted(path) || log.is_edited_by_others(path, found.as_ref()) {
            return None;
        }
        if log.is_new(path) {
            return (!found.is_some_and(|file| self.is_older_than_run(&file)))
                .then_some(First::Absent);
        }
        let first = log
            .first_content(path)
            .filter(|file| file.stat.stx_size <= MAX_CONTENT)?;
        let mut content = Vec::new();
        first
            .open(OFlags::RDONLY | OFlags::NONBLOCK)
            .ok()?
            .read_to_end(&mut content)
            .ok()?;
        Some(First::Content(content))
    }
}

impl RunRecord for OwnWork {
    fn first(&self, path: &[u8]) -> First {
        let mut first = None;
        self.files
            .with_log(&mut |log| first = self.look_up(log, path));
        first.unwrap_or(First::Owners)
    }

    fn has_made(&self, path: &[u8]) -> bool {
        let mut is_new = false;
        self.files.with_log(&mut |log| is_new = log.is_new(path));
        is_new
    }

    /// It has a build tool's name and mark, and undo has not found it to be the owner's.
    fn is_build_folder(&self, path: &[u8]) -> bool {
        let facts = self.approvals.view.facts();
        let Some(kind) = self.approvals.rules.policy().build_folder(path) else {
            return false;
        };
        let is_marked = match kind.marks {
            Marks::AnyOf(ways) => {
                ways.is_empty()
                    || ways
                        .iter()
                        .any(|way| facts.kind(&paths::join(path, way.as_bytes())).is_some())
            }
            Marks::OnlyBytecode => true,
        };
        let mut is_saved = false;
        self.files.with_log(&mut |log| {
            is_saved = log.paths().any(|noted| paths::is_beneath(noted, path))
        });
        is_marked && !is_saved
    }

    fn began(&self) -> i64 {
        self.approvals.run.began.0
    }
}
