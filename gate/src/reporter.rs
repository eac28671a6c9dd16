//! Explains refusals: in the journal, and on the standard error of the run's process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use warden_policy::{Subject, Verdict};
use warden_protocol::mask::masked;
use warden_protocol::{Details, Event, KeeperMail, Kind, Status, text};
use warden_sys::{Pid, process, procfs};

use crate::attempt::Attempt;
use crate::keeper;
use crate::link::Link;
use crate::run::Run;
use crate::support::lock;
use crate::workers::Workers;

/// How much of its subject and of its remedy a refusal's line shows, in bytes.
const MAX_SHOWN_SUBJECT: usize = 300;
const MAX_SHOWN_REMEDY: usize = 500;
/// How long a refusal waits for its line to be taken.
const WRITE_TIMEOUT: Duration = Duration::from_millis(200);

/// Has the keeper write a line, and waits until it has.
fn write_through(keeper: Pid, target: &File, line: &str) -> io::Result<()> {
    let (mut done, keepers_end) = UnixStream::pair()?;
    keeper::post(
        keeper,
        &KeeperMail::Line(line.into()),
        &[target.as_fd(), keepers_end.as_fd()],
    )?;
    drop(keepers_end);
    let _ = done.read(&mut [0]);
    Ok(())
}

fn write(keeper: Pid, mut target: File, line: &str) {
    // A socket's reader can see who wrote. journald would file the gate's line under the gate's unit, and drop it.
    let is_socket = target
        .metadata()
        .is_ok_and(|file| file.file_type().is_socket());
    if !is_socket || write_through(keeper, &target, line).is_err() {
        let _ = target.write_all(line.as_bytes());
    }
}

pub struct Reporter {
    run: &'static Run,
    link: &'static Link,
    workers: &'static Workers,
    /// The last refusal of a call that programs tend to repeat.
    last_refusal: Mutex<Option<(Pid, Subject)>>,
}

impl Reporter {
    pub fn new(run: &'static Run, link: &'static Link, workers: &'static Workers) -> Self {
        Self {
            run,
            link,
            workers,
            last_refusal: Mutex::default(),
        }
    }

    /// How to allow what `verdict` refuses.
    pub fn remedy(&self, verdict: &Verdict) -> String {
        verdict.remedy(&self.run.setup.user_policy)
    }

    /// Journals a refusal, and tells the process. Returns that line.
    pub fn refuse(
        &self,
        attempt: &Attempt,
        verdict: &Verdict,
        remedy: String,
        card: Option<String>,
    ) -> String {
        let details = Details {
            remedy: Some(remedy.clone()),
            card,
            allow: verdict.storable_rule(),
            muted: verdict.muted.then_some(true),
            ..attempt.details(verdict)
        };
        let what = text::shortened(masked(&attempt.what), MAX_SHOWN_SUBJECT);
        let what = if attempt.kind == Kind::Command {
            format!("`{what}`")
        } else {
            what
        };
        let reason = details.reason.as_deref().unwrap_or_default();
        tracing::debug!(pid = attempt.pid, what, reason, rule = %verdict.rule, "refused");
        let remedy = text::shortened(masked(&remedy), MAX_SHOWN_REMEDY);
        let line = format!(
            "warden: refused {what}: {reason} ({}). {remedy}\n",
            verdict.rule
        );
        self.link
            .record(Event::now(attempt.kind.into(), Status::Denied, details));
        if !verdict.muted {
            self.tell(attempt.pid, line.clone());
        }
        line
    }

    /// The same, for a refusal that had no card.
    pub fn explain_with(&self, pid: Pid, verdict: &Verdict, remedy: impl Into<String>) -> String {
        self.refuse(
            &Attempt::by(pid, verdict.clone()),
            verdict,
            remedy.into(),
            None,
        )
    }

    /// The same, with the verdict's own remedy.
    pub fn explain(&self, pid: Pid, verdict: &Verdict) -> String {
        self.explain_with(pid, verdict, self.remedy(verdict))
    }

    /// The same, unless it is muted or the process has just been told.
    pub fn explain_once(&self, pid: Pid, verdict: &Verdict) {
        if verdict.muted {
            return;
        }
        let refusal = (pid, verdict.subject.clone());
        let previous = lock(&self.last_refusal).replace(refusal.clone());
        if previous != Some(refusal) {
            self.explain(pid, verdict);
        }
    }

    /// Writes to a process's standard error. Whoever reads that may be waiting for the gate.
    pub fn tell(&self, pid: Pid, line: String) {
        let stderr_of = |pid| process::descriptor(pid, libc::STDERR_FILENO);
        let stderr = match stderr_of(pid) {
            // The kernel closes a process to the gate once it runs a program that its user cannot read.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                procfs::stat(pid).and_then(|process| stderr_of(process.parent))
            }
            other => other,
        };
        let Ok(stderr) = stderr else {
            return;
        };
        let (writing, written) = mpsc::channel::<()>();
        let keeper = self.run.keeper;
        self.workers.run(move || {
            write(keeper, stderr.into(), &line);
            drop(writing);
        });
        let _ = written.recv_timeout(WRITE_TIMEOUT);
    }
}
