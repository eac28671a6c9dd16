//! A plan, and what came of it, as people are shown them.

use std::io;

use bstr::{BString, ByteSlice};
use warden_host::as_path;
use warden_policy::git::git_folder;
use warden_protocol::{
    Edited, Effect, HeldFile, Holder, PlannedStep, Preview, Remark, Restored, StepAction, text,
};

use crate::doubt::Doubt;
use crate::holders::Held;
use crate::open_databases;
use crate::plan::{Plan, Step};
use crate::record::Record;

fn describe(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::Edited => "was edited outside the run",
        Doubt::OpenedByOthers => {
            "may have been edited outside the run: another program had it open for writing meanwhile"
        }
        Doubt::Unwatched => {
            "may have been edited outside the run: warden could not watch it all the time"
        }
    }
}

fn held_file(record: &Record, held: &Held) -> HeldFile {
    let holder = |(pid, name): &(i32, BString)| Holder {
        pid: *pid,
        name: text::visible(name),
    };
    HeldFile {
        path: record.shown(&held.path),
        programs: held.programs.iter().map(holder).collect(),
    }
}

fn planned_step(record: &Record, step: &Step) -> PlannedStep {
    PlannedStep {
        path: record.shown(&step.path),
        action: match step.effect {
            Effect::Created => StepAction::Remove,
            _ => StepAction::Restore,
        },
        repository: git_folder(&step.path).map(|folder| record.shown(folder)),
    }
}

impl Plan {
    fn obstacle(&self, record: &Record, edited: Edited) -> Option<String> {
        if let Some(held) = self.first_held() {
            return Some(format!(
                "{}. Close it there, and try again",
                held_file(record, held)
            ));
        }
        if edited != Edited::Refuse {
            return None;
        }
        let (path, doubt) = self.edited.first_key_value()?;
        Some(format!(
            "{} {}. --skip-edited leaves such paths, and --force overwrites them",
            record.shown(path),
            describe(*doubt)
        ))
    }

    fn warnings(&self, record: &Record) -> Vec<String> {
        let mut warnings = Vec::new();
        let of_git: Vec<_> = self
            .edited
            .keys()
            .filter(|path| git_folder(path).is_some())
            .collect();
        if !of_git.is_empty() {
            warnings.push("git's state goes back whole or not at all: --skip-edited leaves the run's commits and branches".into());
        }
        if of_git.iter().any(|path| path.contains_str("/refs/")) {
            warnings.push(
                "a branch was moved outside the run: --force takes those commits off it too".into(),
            );
        }
        if let Some(top) = record.header.workspace()
            && self.edited.contains_key(top)
            && !as_path(top).exists()
        {
            warnings.push(format!(
                "{} is gone: if you moved it, move it back first",
                text::visible(top)
            ));
        }
        warnings
    }

    pub fn preview(&self, record: &Record, only: &[BString], edited: Edited) -> Preview {
        let shown = |paths: &[BString]| paths.iter().map(|path| record.shown(path)).collect();
        let remark = |(path, doubt): (&BString, &Doubt)| Remark {
            path: record.shown(path),
            text: describe(*doubt).into(),
        };
        let is_taken = |held: &&Held| {
            let is_database = || {
                record
                    .tree()
                    .and_then(|mut tree| open_databases::main_file(&held.path, &mut tree))
            };
            self.step(&held.path).is_some_and(|step| {
                step.wanted.is_none()
                    || (step.changes_content() && !is_database().is_ok_and(|main| main.is_some()))
            })
        };
        let has_remarks =
            !self.edited.is_empty() || !self.lost.is_empty() || !self.strays.is_empty();
        let changes_files = !self.emptied.is_empty() || self.steps.iter().any(Step::is_work);
        Preview {
            has_work: has_remarks || changes_files,
            changes_files,
            steps: self
                .steps
                .iter()
                .filter(|step| step.is_notable)
                .map(|step| planned_step(record, step))
                .collect(),
            edited: self.edited.iter().map(remark).collect(),
            held: self
                .held
                .iter()
                .map(|held| held_file(record, held))
                .collect(),
            taken: self
                .open_in_run
                .iter()
                .filter(is_taken)
                .map(|held| held_file(record, held))
                .collect(),
            lost: shown(&self.lost),
            strays: shown(&self.strays),
            unsaved: record.unsaved_places(only),
            warnings: self.warnings(record),
            obstacle: self.obstacle(record, edited),
        }
    }
}

impl Record {
    /// `failures` are those of a plan for this record.
    pub fn restored(&self, failures: &[(BString, io::Error)]) -> Restored {
        let mut restored = Restored::default();
        for (path, error) in failures {
            if error.kind() == io::ErrorKind::DirectoryNotEmpty && self.before(path).is_none() {
                if git_folder(path).is_none() {
                    restored.kept.push(self.shown(path));
                }
                continue;
            }
            restored.lacks_room |= matches!(
                error.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            );
            restored.failed.push(Remark {
                path: self.shown(path),
                text: error.to_string(),
            });
        }
        restored
    }
}
