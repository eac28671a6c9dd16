//! The programs that a traced process starts. The gate cannot hold those at their exec stop, since a process has one tracer.
//!
//! So it judges the request, and looks at what was loaded when the process next makes a call. That is before its first
//! use of a file or a socket. From the exec on, `reach` keeps the tracer from changing a program whose arguments matter.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use bstr::BString;
use warden_policy::{Facts, Subject, Verdict, paths};
use warden_protocol::Kind;
use warden_sys::notify::Call;
use warden_sys::trace::Start;
use warden_sys::{Pid, process, procfs};

use super::reach::UNCONFIRMED;
use crate::approvals::Approvals;
use crate::interruptions::is_waiting;
use crate::program::Program;
use crate::programs::{Pipes, Programs};
use crate::run::identity;
use crate::support::lock;

/// The file that a process runs, and its arguments.
type Image = (Vec<u8>, Vec<Vec<u8>>);

fn image(pid: Pid) -> io::Result<Image> {
    Ok((procfs::link(pid, "exe")?, procfs::strings(pid, "cmdline")?))
}

struct Unconfirmed {
    requested: Program,
    thread: Pid,
    before: Image,
}

pub struct TracedStarts {
    approvals: &'static Approvals,
    programs: &'static Programs,
    unconfirmed: Mutex<HashMap<Pid, Unconfirmed>>,
}

impl TracedStarts {
    pub fn new(approvals: &'static Approvals, programs: &'static Programs) -> Self {
        Self {
            approvals,
            programs,
            unconfirmed: Mutex::default(),
        }
    }

    /// Serves an exec that the gate cannot attach to.
    pub fn serve(&self, call: Call, error: &io::Error) {
        let (Ok(status), Ok(before)) = (procfs::status(call.tid), image(call.tid)) else {
            return;
        };
        if status.tracer == 0 {
            return self.programs.refuse_unseen(status.process, error);
        }
        let (policy, facts) = (self.programs.policy(), self.approvals.view.facts());
        let requested = match Program::requested(&call, facts) {
            Ok(program) if facts.kind(&program.file).is_some() => program,
            Ok(_) => return call.fail(libc::ENOENT),
            Err(error) => return call.finish(Err(error)),
        };
        let mut judgement = self.programs.judge(&requested, &mut Pipes::default());
        // Without the broker, neither its use of a file nor a write into its memory comes to the gate.
        let names = [&requested.invoked, &requested.file].map(|path| paths::name(path));
        if self.approvals.run.setup.brokered.is_none()
            && names.iter().any(|name| policy.is_judged_by_arguments(name))
        {
            judgement.objections.extend(
                Some(policy.trace(Some(UNCONFIRMED))).filter(|verdict| !verdict.is_allowed()),
            );
        }
        if !self
            .programs
            .settle(&requested, judgement, &|| is_waiting(&call))
        {
            return;
        }
        if let Ok(process) = procfs::stat(status.process)
            && policy.unmasks_for(&requested.file, None, facts)
        {
            self.approvals.confidants.admit(identity(&process), true);
        }
        let mut unconfirmed = lock(&self.unconfirmed);
        unconfirmed.retain(|pid, _| procfs::stat(*pid).is_ok());
        unconfirmed.insert(
            status.process,
            Unconfirmed {
                requested,
                thread: call.tid,
                before,
            },
        );
        drop(unconfirmed);
        call.proceed();
    }

    /// Whether what was loaded is what was judged, or needs no yes that it lacks.
    fn is_confirmed(&self, requested: &Program, (file, arguments): Image) -> io::Result<bool> {
        if requested.file == file && requested.arguments == arguments {
            return Ok(true);
        }
        let is_script =
            |word: &&Vec<u8>| paths::attach(&requested.folder, word) == requested.invoked;
        let script = arguments.iter().skip(1).find(is_script).cloned();
        let loaded = Program::loaded(
            requested.pid,
            Start {
                invoked: script.clone().unwrap_or(file),
                arguments,
            },
        )?;
        let given: &[BString] = requested.arguments.get(1..).unwrap_or_default();
        let is_same_script = script.is_some() && loaded.arguments.ends_with(given);
        let lineage = self.approvals.run.lineage_test(requested.pid);
        let judgement = self.programs.judge(&loaded, &mut Pipes::default());
        let is_answered = |objection: &Verdict| {
            is_same_script && self.approvals.grants.lock().covers(objection, &lineage)
        };
        let is_confirmed = judgement.objections.iter().all(is_answered)
            && (is_same_script || !judgement.has_unread_sql);
        if is_confirmed && !is_same_script {
            self.programs
                .record_allowed(&loaded, judgement.irreversible);
        }
        Ok(is_confirmed)
    }

    /// Comes before each call. Returns false if its process has been killed, for running something that was not judged.
    pub fn confirm(&self, call: &Call) -> bool {
        let mut unconfirmed = lock(&self.unconfirmed);
        // A thread that loads a program takes over the id of its process.
        let Some(start) = unconfirmed.remove(&call.tid) else {
            return true;
        };
        let loaded = image(call.tid);
        if loaded.as_ref().is_ok_and(|loaded| *loaded == start.before) {
            // The exec has failed, or another thread is still in it.
            if start.thread != call.tid {
                unconfirmed.insert(call.tid, start);
            }
            return true;
        }
        drop(unconfirmed);
        if loaded
            .and_then(|loaded| self.is_confirmed(&start.requested, loaded))
            .unwrap_or(false)
        {
            return true;
        }
        let subject = Subject::other(Kind::Command, start.requested.command_line());
        let verdict = Verdict::fixed_denial(
            subject,
            "under its debugger it became another command, which the policy objects to",
        );
        self.approvals
            .reporter
            .explain_with(call.tid, &verdict, "Start that command as it is.");
        process::kill(call.tid, libc::SIGKILL);
        false
    }
}
