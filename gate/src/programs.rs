//! Gathers the facts of a program that is about to start, and acts on the policy's judgement.

use std::collections::VecDeque;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use bstr::BString;
use warden_policy::draft::{Need, Use};
use warden_policy::{Access, Exec, Facts, Judgement, Policy, Verdict, paths};
use warden_protocol::{Decision, Details, Event, EventName, Kind, Status, text};
use warden_sys::notify::Call;
use warden_sys::trace::Start;
use warden_sys::{Pid, process, procfs};

use crate::Gate;
use crate::approval::Attempt;
use crate::familiar::Familiar;
use crate::interruptions::is_interrupted;

/// How many recent pipes are remembered.
const MAX_PIPES: usize = 64;
/// More than the kernel accepts for one exec.
const MAX_ARGUMENT_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Program {
    pid: Pid,
    invoked: BString,
    file: BString,
    image: BString,
    arguments: Vec<BString>,
    folder: BString,
}

fn link(pid: Pid, name: &str) -> io::Result<BString> {
    let target = procfs::link(pid, name)?;
    Ok(target.strip_suffix(b" (deleted)").unwrap_or(&target).into())
}

impl Program {
    /// What the kernel has loaded into a process at its exec stop.
    pub fn loaded(pid: Pid, Start { arguments, invoked }: Start) -> io::Result<Self> {
        let arguments = arguments.into_iter().map(BString::from).collect();
        Ok(Self {
            pid,
            invoked: invoked.into(),
            file: link(pid, "exe")?,
            image: format!("/proc/{pid}/exe").into(),
            arguments,
            folder: link(pid, "cwd")?,
        })
    }

    /// What an `execve` asks for. Another thread can change it after this look.
    fn requested(call: &Call, facts: &dyn Facts) -> io::Result<Self> {
        let (pid, at) = (
            procfs::status(call.tid)?.process,
            usize::from(call.number == libc::SYS_execveat),
        );
        let folder = link(pid, "cwd")?;
        let base = if at == 1 && call.args[0] as i32 >= 0 {
            link(pid, &format!("fd/{}", call.args[0] as i32))?
        } else {
            folder.clone()
        };
        let invoked = paths::attach(&base, &process::read_string(call.tid, call.args[at])?);
        let (mut arguments, mut size, mut next) = (Vec::new(), 0, call.args[at + 1]);
        while next != 0 {
            let address = u64::from_ne_bytes(call.read(next, 8)?.try_into().unwrap_or_default());
            if address == 0 {
                break;
            }
            let argument = process::read_string(call.tid, address)?;
            (size, next) = (size + argument.len() + 8, next.wrapping_add(8));
            if size > MAX_ARGUMENT_BYTES {
                return Err(crate::errno(libc::E2BIG));
            }
            arguments.push(argument.into());
        }
        Ok(Self {
            pid,
            file: facts.resolve(&invoked),
            image: invoked.clone(),
            invoked,
            arguments,
            folder,
        })
    }

    /// The command as it was typed: for a script, without the interpreter that the kernel put first.
    fn command_line(&self) -> String {
        let script = self
            .arguments
            .iter()
            .take(9)
            .skip(1)
            .position(|word| *word == self.invoked);
        let is_script = self
            .arguments
            .first()
            .is_some_and(|first| paths::name(first) != paths::name(&self.invoked));
        text::command_line(&self.arguments[script.filter(|_| is_script).map_or(0, |at| at + 1)..])
    }

    fn parent(&self) -> Option<Vec<BString>> {
        let parent = procfs::stat(self.pid).ok()?.parent;
        let name = paths::name(&link(parent, "exe").ok()?).into();
        Some(
            [name]
                .into_iter()
                .chain(
                    procfs::strings(parent, "cmdline")
                        .ok()?
                        .into_iter()
                        .skip(1)
                        .map(BString::from),
                )
                .collect(),
        )
    }

    fn pipe(&self, fd: i32) -> Option<u64> {
        let file = std::fs::metadata(format!("/proc/{}/fd/{fd}", self.pid)).ok()?;
        file.file_type().is_fifo().then(|| file.ino())
    }
}

/// The pipes that downloads write to and that interpreters read their code from. They show
/// `curl … | sh` where no `-c` text does: in a script, or typed into a shell.
#[derive(Default)]
pub struct Pipes {
    downloads: VecDeque<u64>,
    interpreters: VecDeque<(u64, Program)>,
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    recent.truncate(MAX_PIPES);
    recent.push_front(item);
}

impl Gate {
    fn ask_policy(&self, program: &Program, reads_download: bool) -> Judgement {
        let Program {
            invoked,
            file,
            image,
            arguments,
            folder,
            ..
        } = program;
        let exec = Exec {
            invoked,
            file,
            image,
            arguments,
            folder,
            parent: &|| program.parent(),
            is_redirected: &|| self.is_redirected(program.pid),
            reads_download,
        };
        self.policy().exec(&exec, &self.machine)
    }

    pub(crate) fn judge(&self, program: &Program, pipes: &mut Pipes) -> Judgement {
        let mut judgement = self.ask_policy(program, false);
        // Whichever end of the pipe starts second is the one that is held.
        let mut fed = None;
        if let Some(pipe) = judgement.runs_input.then(|| program.pipe(0)).flatten() {
            fed = pipes.downloads.contains(&pipe).then(|| program.clone());
            remember(&mut pipes.interpreters, (pipe, program.clone()));
        }
        if let Some(pipe) = judgement.downloads.then(|| program.pipe(1)).flatten() {
            fed = pipes
                .interpreters
                .iter()
                .find(|(read, _)| *read == pipe)
                .map(|(_, reader)| reader.clone());
            remember(&mut pipes.downloads, pipe);
        }
        for objection in fed
            .into_iter()
            .flat_map(|interpreter| self.ask_policy(&interpreter, true).objections)
        {
            // "Always" for a bare `sh` would let every download through.
            judgement.objections.push(Verdict {
                grant: None,
                ..objection
            });
        }
        if self.learner.is_some() {
            self.learn_program(&program.file);
            let (policy, deletes) = (self.policy(), &judgement.deletes);
            // A file or a host that it names is noted when it gets there.
            judgement.objections.retain(|verdict| match verdict.kind {
                Kind::Command => !self.learns(verdict, None, || {
                    Need::of_command(verdict, deletes, &self.machine)
                }),
                _ => !policy.waives(verdict),
            });
        }
        judgement.objections.extend(self.breach_by(program));
        // The gate explains each brokered file when it is opened.
        judgement.outside_floor.retain(|_| self.files.is_none());
        if let Some(problem) = self.link.failure() {
            let reason = format!("it could not be recorded: {problem}");
            judgement.objections.push(Verdict {
                rule: "built in".into(),
                ..Verdict::new(Decision::Deny, Kind::Command, "", reason)
            });
        }
        judgement
    }

    /// A contract that lists its programs lets only its command, and whatever that becomes, be any other.
    fn breach_by(&self, program: &Program) -> Option<Verdict> {
        let listed = self.setup.context.terms.as_ref()?.programs.as_ref()?;
        let script = self
            .machine
            .resolve(&paths::attach(&program.folder, &program.invoked));
        let is_listed = |file: &BString| listed.contains(file) && !self.machine.may_be_new(file);
        let is_command = procfs::stat(program.pid).is_ok_and(|process| {
            *self.command.get_or_init(|| (process.pid, process.started))
                == (process.pid, process.started)
        });
        let reason = "the contract does not let its command start this program";
        (!is_command && !is_listed(&program.file) && !is_listed(&script))
            .then(|| Policy::breach(Kind::Command, program.command_line(), reason))
    }

    /// Learn mode's floor lets programs start that an ordinary run's would not.
    fn learn_program(&self, file: &BString) {
        let is_named = self
            .setup
            .brokered
            .iter()
            .any(|floor| floor.programs.contains(file));
        let verdict = self.policy().file(file, Access::Read);
        if !verdict.is_allowed() && !is_named && !file.starts_with(b"/memfd:") {
            self.learns(&verdict, None, || Need::File(file.clone(), Use::Run));
        }
    }

    pub(crate) fn record_allowed(&self, program: &Program) {
        let details = Details {
            what: Some(program.command_line()),
            program: Some(text::visible(&program.file)),
            folder: Some(text::visible(&program.folder)),
            pid: Some(program.pid),
            ..Details::default()
        };
        self.link
            .record(Event::now(EventName::Exec, Status::Allowed, details));
    }

    /// No rule had a use for its folder, so that is neither looked up nor recorded.
    pub(crate) fn record_familiar(&self, pid: Pid, start: &Start, file: &[u8]) {
        let (what, program) = (
            Some(text::command_line(&start.arguments)),
            Some(text::visible(file)),
        );
        let details = Details {
            what,
            program,
            pid: Some(pid),
            ..Details::default()
        };
        self.link
            .record(Event::now(EventName::Exec, Status::Allowed, details));
    }

    pub(crate) fn familiarise(&self, program: &Program, familiar: &mut Familiar) {
        if let Some(name) = program.arguments.first() {
            familiar.learn(
                &program.invoked,
                name,
                &program.file,
                &self.policy(),
                &self.machine,
            );
        }
    }

    /// Explains a refusal that the kernel makes.
    fn explain_floor(&self, pid: Pid, verdict: Verdict) {
        self.refuse(
            &Attempt::by(pid, verdict.clone()),
            &verdict,
            self.remedy(&verdict),
            None,
        );
    }

    /// Whether a program that did not simply pass may start.
    pub(crate) fn settle(
        &self,
        program: &Program,
        judgement: Judgement,
        is_waiting: &dyn Fn() -> bool,
    ) -> bool {
        let Judgement {
            objections,
            outside_floor,
            deletes,
            ..
        } = judgement;
        let policy = self.policy();
        let floor_holds =
            self.files.is_none() && deletes.iter().any(|path| !policy.is_open_to_change(path));
        let grants = "this command; with --files kernel it still cannot change files that the policy does not grant";
        let was_asked = !objections.is_empty();
        if objections.is_empty() {
            self.record_allowed(program);
        }
        let attempt = Attempt {
            kind: Kind::Command,
            pid: program.pid,
            what: program.command_line(),
            exact: program.arguments.clone(),
            program: text::visible(&program.file),
            folder: text::visible(&program.folder),
            objections,
            grants: floor_holds.then(|| grants.into()),
            wider: None,
            follows: None,
        };
        let permitted = self.permits(attempt, is_waiting);
        if let Some(files) = self.files.as_ref().filter(|_| permitted && was_asked) {
            files.allow_deleting(self, program.pid, &deletes);
        }
        outside_floor
            .into_iter()
            .filter(|_| permitted)
            .for_each(|verdict| self.explain_floor(program.pid, verdict));
        permitted
    }

    /// Says so if the floor is why an `execve` of the path at `address` failed.
    pub(crate) fn explain_failed_exec(&self, tid: Pid, address: u64) {
        let (Ok(path), Ok(folder), Ok(status)) = (
            process::read_string(tid, address),
            link(tid, "cwd"),
            procfs::status(tid),
        ) else {
            return;
        };
        let path = self.machine.resolve(&paths::attach(&folder, &path));
        let verdict = self.policy().path(&path, Access::Read, &self.machine);
        let subject = format!("running {}", text::visible(&path));
        match &self.files {
            _ if !self.machine.is_readable(&path) => {}
            Some(files) if files.is_in_floor(&path) => {}
            _ if self.learner.is_some() && self.policy().waives(&verdict) => {
                self.learn_program(&path);
                let reason = "its folder is newer than the run, so it could not be started; draft again to see what it needs";
                let verdict = Verdict {
                    rule: "built in".into(),
                    ..Verdict::new(Decision::Deny, Kind::File, subject, reason)
                };
                self.learns(&verdict, None, || {
                    Need::other("exec", &self.policy().token_form(&path), &verdict)
                });
            }
            None if verdict.is_allowed() || self.policy().is_open_to_change(&path) => {}
            _ if verdict.is_allowed() => {
                let verdict = Verdict::new(
                    Decision::Deny,
                    Kind::File,
                    subject,
                    "the kernel's floor does not hold it",
                );
                let remedy = "A grant lets a program start only from the next run on, and only in a folder that exists by then.";
                self.refuse(
                    &Attempt::by(status.process, verdict.clone()),
                    &verdict,
                    remedy.into(),
                    None,
                );
            }
            _ => self.explain_floor(status.process, Verdict { subject, ..verdict }),
        }
    }

    pub(crate) fn refuse_unseen(&self, pid: Pid, error: &io::Error) {
        let name = text::visible(
            procfs::stat(pid)
                .map(|process| process.name)
                .unwrap_or_default(),
        );
        let reason = format!("warden cannot see what it would run: {error}");
        let verdict = Verdict {
            rule: "built in".into(),
            ..Verdict::new(Decision::Deny, Kind::Command, name, reason)
        };
        self.refuse(
            &Attempt::by(pid, verdict.clone()),
            &verdict,
            "A program must be 64-bit and readable by its user.".into(),
            None,
        );
    }

    /// Serves an exec that we cannot attach to. A debugger is there only by the owner's grant, and
    /// then the request is judged as it stands.
    pub(crate) fn untraceable(&self, call: Call, error: &io::Error) {
        let Ok(status) = procfs::status(call.tid) else {
            return;
        };
        if status.tracer == 0 {
            return self.refuse_unseen(status.process, error);
        }
        let program = match Program::requested(&call, &self.machine) {
            Ok(program) if self.machine.kind(&program.file).is_some() => program,
            Ok(_) => return call.fail(libc::ENOENT),
            Err(error) => return call.finish(Err(error)),
        };
        let judgement = self.judge(&program, &mut Pipes::default());
        if self.settle(&program, judgement, &|| {
            call.confirm().is_ok() && !is_interrupted(call.tid)
        }) {
            call.proceed();
        }
    }
}
