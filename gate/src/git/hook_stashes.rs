//! A commit's hook may put the owner's changes aside while it works. This reports those that are not back at the end.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use bstr::{BString, ByteSlice};
use warden_host::git::Git;
use warden_policy::git::intent::OwnersChange;
use warden_policy::grants::ProcessId;
use warden_policy::{Facts, paths};
use warden_protocol::{Details, Event, EventName, Status, text};
use warden_sys::{poll, process, procfs, readable};

use crate::approvals::Approvals;
use crate::support::lock;

const MAX_COMPARED: u64 = 64 << 20;

/// One file as it was when a hook put it aside.
struct Expected {
    path: BString,
    work: Vec<u8>,
    staged: Vec<u8>,
    committed: Vec<u8>,
}

impl Expected {
    /// A hook may reformat what is staged, so only the unstaged lines must be there again.
    fn is_back(&self, now: &[u8]) -> bool {
        let lines = |content| {
            <[u8]>::lines(content)
                .map(<[u8]>::trim_ascii)
                .collect::<HashSet<_>>()
        };
        let is_reverted = now == self.committed && self.work != self.committed;
        !is_reverted && (&lines(&self.work) - &lines(&self.staged)).is_subset(&lines(now))
    }
}

struct Commit {
    process: ProcessId,
    /// While it is held, whoever reads git's errors waits for the report.
    stderr: Option<File>,
    files: Vec<Expected>,
}

pub struct HookStashes {
    approvals: &'static Approvals,
    commits: Mutex<Vec<Commit>>,
}

impl HookStashes {
    pub fn new(approvals: &'static Approvals) -> Self {
        Self {
            approvals,
            commits: Mutex::default(),
        }
    }

    fn remember(
        &self,
        OwnersChange {
            top,
            path: way,
            stash,
        }: &OwnersChange,
    ) -> Expected {
        let (policy, facts) = (self.approvals.rules.policy(), self.approvals.view.facts());
        let git = Git::at(top, &*policy, facts);
        let blob = |commit: &str| git.blob([commit.as_bytes(), b":", way].concat());
        let path = paths::attach(top, way);
        let (work, staged) = match stash {
            Some(stash) => (
                blob(&stash.to_string()).or_else(|| blob(&format!("{stash}^3"))),
                blob(&format!("{stash}^2")),
            ),
            None => (facts.read_up_to(&path, MAX_COMPARED), blob("")),
        };
        Expected {
            path,
            work: work.unwrap_or_default(),
            staged: staged.unwrap_or_default(),
            committed: blob("HEAD").unwrap_or_default(),
        }
    }

    /// A hook of the `git commit` in `process` is about to take these changes out. Returns whether they are watched.
    pub fn watch(&'static self, process: ProcessId, changes: &[OwnersChange]) -> bool {
        let mut files: Vec<Expected> = changes.iter().map(|change| self.remember(change)).collect();
        let mut commits = lock(&self.commits);
        if let Some(commit) = commits.iter_mut().find(|commit| commit.process == process) {
            files.retain(|file| !commit.files.iter().any(|known| known.path == file.path));
            commit.files.append(&mut files);
            return true;
        }
        let Ok(exit) = process::open(process.pid) else {
            return false;
        };
        let stderr = process::descriptor(process.pid, libc::STDERR_FILENO)
            .ok()
            .map(File::from);
        commits.push(Commit {
            process,
            stderr,
            files,
        });
        let await_end = move || {
            while poll([readable(&exit)], None).is_ok_and(|[ended]| ended.is_empty()) {}
            self.flush();
        };
        std::thread::Builder::new().spawn(await_end).is_ok()
    }

    /// Reports on each commit that has ended.
    pub fn flush(&self) {
        let has_ended = |commit: &mut Commit| {
            !procfs::stat(commit.process.pid)
                .is_ok_and(|now| now.started == commit.process.started && !now.is_zombie)
        };
        let mut lines = Vec::new();
        for commit in lock(&self.commits).extract_if(.., has_ended) {
            let facts = self.approvals.view.facts();
            let lost = commit.files.iter().filter(|file| {
                !file.is_back(
                    &facts
                        .read_up_to(&file.path, MAX_COMPARED)
                        .unwrap_or_default(),
                )
            });
            let text: String = lost.map(|file| self.report(&file.path)).collect();
            lines.extend(commit.stderr.map(|stderr| (stderr, text)));
        }
        for (mut stderr, text) in lines {
            let _ = stderr.write_all(text.as_bytes());
        }
    }

    fn report(&self, path: &[u8]) -> String {
        let file = text::visible(path);
        let reason = "a commit's hook took the owner's uncommitted changes out, and they are not back. \
            `warden checkpoint list` shows the checkpoint from before, for `warden undo --to`";
        let details = Details {
            what: Some(file.clone()),
            reason: Some(reason.into()),
            ..Details::default()
        };
        self.approvals
            .link
            .record(Event::now(EventName::NotRestored, Status::Failed, details));
        self.approvals
            .inbox
            .add(format!("{file}: {reason}."), false);
        format!("warden: {file}: {reason}.\n")
    }
}
