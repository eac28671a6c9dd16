//! Has the policy judge a program that is about to start, and acts on its judgement.

use crate::git::{Errand, Intents};
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock};
use warden_policy::Category;
use warden_protocol::exit;

use bstr::BString;
use warden_policy::draft::{Need, Use};
use warden_policy::grants::ProcessId;
use warden_policy::sql::HeldClient;
use warden_policy::{
    Access, Discard, Exec, Facts, Judgement, Policy, Subject, Targets, Verdict, paths,
};
use warden_protocol::{Decision, Details, Event, EventName, Kind, Status, text};
use warden_sys::trace::Start;
use warden_sys::{Pid, process, procfs};

use crate::approvals::Approvals;
use crate::attempt::Attempt;
use crate::checkpoints::Checkpoints;
use crate::databases::{Client, Postponed};
use crate::files::backend::FileBackend;
use crate::program::{Program, link};
use crate::run::identity;
use crate::signals::core_files;
use crate::variables;

/// How many recent pipes are remembered.
const MAX_PIPES: usize = 64;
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

impl Pipes {
    /// The interpreter that would run a download once this program starts. Whichever end starts second is held.
    fn connect(&mut self, program: &Program, judgement: &Judgement) -> Option<Program> {
        let mut interpreter = None;
        if judgement.runs_input
            && let Some(pipe) = program.pipe(libc::STDIN_FILENO)
        {
            if self.downloads.contains(&pipe) {
                interpreter = Some(program.clone());
            }
            remember(&mut self.interpreters, (pipe, program.clone()));
        }
        if judgement.downloads
            && let Some(pipe) = program.pipe(libc::STDOUT_FILENO)
        {
            if let Some((_, reader)) = self.interpreters.iter().find(|(read, _)| *read == pipe) {
                interpreter = Some(reader.clone());
            }
            remember(&mut self.downloads, pipe);
        }
        interpreter
    }
}

fn name_of(pid: Pid) -> String {
    text::visible(
        procfs::stat(pid)
            .map(|process| process.name)
            .unwrap_or_default(),
    )
}

pub struct Programs {
    approvals: &'static Approvals,
    files: &'static dyn FileBackend,
    checkpoints: &'static Checkpoints,
    intents: &'static Intents,
    databases: &'static Postponed,
    /// The first process to start a program. A gate's successor knows of none.
    command: OnceLock<Option<ProcessId>>,
}

impl Programs {
    pub fn new(
        approvals: &'static Approvals,
        checkpoints: &'static Checkpoints,
        intents: &'static Intents,
        databases: &'static Postponed,
    ) -> Self {
        let command = if approvals.run.is_taken_over {
            OnceLock::from(None)
        } else {
            OnceLock::new()
        };
        Self {
            approvals,
            files: checkpoints.files,
            checkpoints,
            intents,
            databases,
            command,
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.approvals.rules.policy()
    }

    fn facts(&self) -> &dyn Facts {
        self.approvals.view.facts()
    }

    /// Whether a start would reach the journal.
    pub fn can_record(&self) -> bool {
        self.approvals.link.failure().is_none()
    }

    fn ask_policy(
        &self,
        program: &Program,
        reads_download: bool,
        client: Option<&dyn HeldClient>,
    ) -> Judgement {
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
            is_redirected: &|targets| match targets {
                Targets::Any => variables::is_redirected(&self.approvals.run.setup, program.pid),
                Targets::ContainerEngine => variables::has_changed(
                    &self.approvals.run.setup,
                    program.pid,
                    "DOCKER_HOST DOCKER_CONTEXT",
                ),
            },
            reads_download,
            client,
        };
        self.policy().exec(&exec, self.facts())
    }

    pub fn judge(&self, program: &Program, pipes: &mut Pipes) -> Judgement {
        let mut judgement = self.ask_policy(program, false, None);
        if let Some(interpreter) = pipes.connect(program, &judgement) {
            for objection in self.ask_policy(&interpreter, true, None).objections {
                // "Always" for a bare `sh` would let every download through.
                judgement.objections.push(Verdict {
                    allow_rule: None,
                    ..objection
                });
            }
        }
        if self.approvals.learner.is_some() {
            self.learn(program, &mut judgement);
        }
        judgement.objections.extend(self.breach_by(program));
        if self.files.saves_changes() {
            judgement.outside_floor.clear();
        } else if judgement.discards == Some(Discard::Work) {
            judgement
                .irreversible
                .get_or_insert_with(|| "it discards work, and --files kernel saves nothing".into());
        }
        judgement
            .discards
            .take_if(|discard| !self.checkpoints.is_due(*discard));
        if let Some(problem) = self.approvals.link.failure() {
            let reason = format!("it could not be recorded: {problem}");
            judgement
                .objections
                .push(Verdict::fixed_denial(Subject::whole(Kind::Command), reason));
        }
        judgement
    }

    /// Drops the objections that learn mode lets through.
    fn learn(&self, program: &Program, judgement: &mut Judgement) {
        self.learn_file(&program.file);
        let Judgement {
            objections,
            deletes,
            ..
        } = judgement;
        // A file or a host that it names is noted when it gets there.
        objections.retain(|verdict| match verdict.kind() {
            Kind::Command => !self.approvals.learns(verdict, None, || {
                Need::of_command(verdict, deletes, self.facts())
            }),
            _ => !self.policy().waives(verdict),
        });
    }

    /// Learn mode's floor lets programs start that an ordinary run's would not.
    fn learn_file(&self, file: &BString) {
        let floor = &self.approvals.run.setup.brokered;
        let is_launched = floor
            .as_ref()
            .is_some_and(|floor| floor.programs.contains(file));
        let verdict = self.policy().file(file, Access::Read);
        if !verdict.is_allowed() && !is_launched && !file.starts_with(b"/memfd:") {
            self.approvals
                .learns(&verdict, None, || Need::File(file.clone(), Use::Run));
        }
    }

    /// A contract that lists its programs lets only its command, and whatever that becomes, be any other.
    fn breach_by(&self, program: &Program) -> Option<Verdict> {
        let listed = self
            .approvals
            .run
            .setup
            .context
            .terms
            .as_ref()?
            .programs
            .as_ref()?;
        if let Ok(process) = procfs::stat(program.pid) {
            let process = Some(identity(&process));
            if *self.command.get_or_init(|| process) == process {
                return None;
            }
        }
        let script = self
            .facts()
            .resolve(&paths::attach(&program.folder, &program.invoked));
        let is_listed = |file: &BString| listed.contains(file) && !self.facts().may_be_new(file);
        if is_listed(&program.file) || is_listed(&script) {
            return None;
        }
        let subject = Subject::other(Kind::Command, program.command_line());
        Some(Verdict::breach(
            subject,
            "the contract does not let its command start this program",
        ))
    }

    pub fn record_allowed(&self, program: &Program, irreversible: Option<String>) {
        let details = Details {
            irreversible,
            what: Some(program.command_line()),
            program: Some(text::visible(&program.file)),
            folder: Some(text::visible(&program.folder)),
            pid: Some(program.pid),
            ..Details::default()
        };
        self.approvals
            .link
            .record(Event::now(EventName::Exec, Status::Allowed, details));
    }

    /// No rule had a use for its folder, so that is neither looked up nor recorded.
    pub fn record_familiar(&self, pid: Pid, start: &Start, file: &[u8]) {
        let details = Details {
            what: Some(text::command_line(&start.arguments)),
            program: Some(text::visible(file)),
            pid: Some(pid),
            ..Details::default()
        };
        self.approvals
            .link
            .record(Event::now(EventName::Exec, Status::Allowed, details));
    }

    /// Notes a program that a rule gives real files to. It is held at its exec stop, so its variables are as given.
    pub fn note_confidant(&self, program: &Program) {
        if self.policy().unmasks_for(&program.file, None, self.facts())
            && let Ok(process) = procfs::stat(program.pid)
        {
            let is_tampered = variables::loads_other_code(&self.approvals.run.setup, program.pid);
            self.approvals
                .confidants
                .admit(identity(&process), is_tampered);
        }
    }

    pub fn errand(&self, program: &Program) -> Option<Errand> {
        Errand::of(self.approvals, program)
    }

    /// Runs an errand unless a rule that a person wrote objects, and gives the status for the program to exit with.
    pub fn run_errand(
        &self,
        program: &Program,
        errand: &Errand,
        mut judgement: Judgement,
        is_waiting: &dyn Fn() -> bool,
    ) -> u8 {
        judgement
            .objections
            .retain(|verdict| !verdict.is_built_in_ask(&Category::parse("remote")));
        judgement.irreversible = None;
        judgement.outside_floor.clear();
        if self.settle(program, judgement, is_waiting) {
            errand.run(self.approvals, self.files, program, is_waiting)
        } else {
            exit::REFUSED
        }
    }

    /// Adds what a database client's SQL gives. Its input may take a while to come, so `judge` leaves this out.
    fn judge_sql(&self, program: &Program, judgement: &mut Judgement) {
        let mut whole = self.ask_policy(program, false, Some(&Client::new(program.pid)));
        if self.approvals.learner.is_some() {
            self.learn(program, &mut whole);
        }
        whole
            .objections
            .retain(|verdict| !judgement.objections.contains(verdict));
        judgement.objections.append(&mut whole.objections);
        judgement.irreversible = whole.irreversible.or(judgement.irreversible.take());
        judgement.for_foreign_server = whole.for_foreign_server;
        judgement.sql_digest = whole.sql_digest;
    }

    /// While the run has a database of its own, the objections that are about other servers wait for a connection to one.
    fn postpone(&self, program: &Program, judgement: &mut Judgement) {
        let (later, now): (Vec<_>, Vec<_>) = (judgement.objections.iter().cloned())
            .partition(|verdict| judgement.for_foreign_server.contains(&verdict.rule));
        if later.is_empty() || !self.databases.servers.exist() {
            return;
        }
        let attempt = Attempt {
            objections: later,
            ..self.attempt(program, judgement)
        };
        if self.databases.add(attempt).is_ok() {
            judgement.irreversible.take_if(|_| now.is_empty());
            judgement.objections = now;
        }
    }

    /// Whether a program that did not simply pass may start.
    pub fn settle(
        &self,
        program: &Program,
        mut judgement: Judgement,
        is_waiting: &dyn Fn() -> bool,
    ) -> bool {
        if judgement.has_unread_sql {
            self.judge_sql(program, &mut judgement);
        }
        self.postpone(program, &mut judgement);
        let permit = self.intents.weigh(program.pid, &mut judgement);
        let attempt = self.attempt(program, &judgement);
        let Judgement {
            objections,
            outside_floor,
            deletes,
            allowed_deletes,
            discards,
            irreversible,
            ..
        } = judgement;
        if objections.is_empty() {
            self.record_allowed(program, irreversible);
            self.allow_deleting(program, &allowed_deletes);
        } else if self.approvals.decide(attempt, is_waiting).is_ok() {
            self.allow_deleting(program, &deletes);
        } else {
            return false;
        }
        if let Some(permit) = permit {
            self.intents.grant(program.pid, permit);
        }
        if discards.is_some() {
            self.checkpoints.take_before(&program.command_line());
        }
        for verdict in &outside_floor {
            self.approvals.reporter.explain(program.pid, verdict);
        }
        true
    }

    fn attempt(&self, program: &Program, judgement: &Judgement) -> Attempt {
        let policy = self.policy();
        let floor_refuses = !self.files.saves_changes()
            && (judgement.deletes.iter()).any(|path| !policy.is_open_to_change(path));
        let caveat = "this command; with --files kernel it still cannot change files that the policy does not grant";
        // A yes to one script is none to the next that has its name.
        let mut exact = program.arguments.clone();
        if !judgement.sql_digest.is_empty() {
            exact.push(judgement.sql_digest.clone().into());
        }
        Attempt {
            kind: Kind::Command,
            pid: program.pid,
            what: program.command_line(),
            exact,
            program: text::visible(&program.file),
            folder: text::visible(&program.folder),
            objections: judgement.objections.clone(),
            grants: floor_refuses.then(|| caveat.into()),
            wider: None,
            follows: None,
            proposal: None,
            irreversible: judgement.irreversible.clone(),
        }
    }

    fn allow_deleting(&self, program: &Program, paths: &[BString]) {
        if let Ok(process) = procfs::stat(program.pid) {
            self.approvals
                .grants
                .lock()
                .allow_deleting(identity(&process), paths, self.facts());
        }
    }

    /// Says so if the floor is why an `execve` of the path at `address` failed.
    pub fn explain_failed_exec(&self, tid: Pid, address: u64) -> io::Result<()> {
        let invoked = process::read_string(tid, address)?;
        let path = self
            .facts()
            .resolve(&paths::attach(&link(tid, "cwd")?, &invoked));
        if !self.facts().is_readable(&path) || self.files.floor_holds(&path) {
            return Ok(());
        }
        let pid = procfs::status(tid)?.process;
        let policy = self.policy();
        let verdict = policy.path(&path, Access::Read, self.facts());
        let subject = Subject::Program(path.clone());
        if self.approvals.learner.is_some() && policy.waives(&verdict) {
            self.learn_file(&path);
            let reason = "its folder is newer than the run, so it could not be started; draft again to see what it needs";
            let verdict = Verdict::fixed_denial(subject, reason);
            self.approvals.learns(&verdict, None, || {
                Need::other("exec", &policy.token_form(&path), &verdict)
            });
        } else if verdict.is_allowed() {
            let verdict = Verdict::new(
                Decision::Deny,
                subject,
                "the kernel's floor does not hold it",
            );
            let remedy = "A grant lets a program start only from the next run on, and only in a folder that exists by then.";
            self.approvals.reporter.explain_with(pid, &verdict, remedy);
        } else {
            self.approvals
                .reporter
                .explain(pid, &Verdict { subject, ..verdict });
        }
        Ok(())
    }

    pub fn explain_lost_core(&self, pid: Pid) {
        let subject = Subject::other(Kind::File, format!("the core file of {}", name_of(pid)));
        let verdict = Verdict::fixed_denial(subject, core_files::REASON);
        self.approvals
            .reporter
            .explain_with(pid, &verdict, core_files::REMEDY);
    }

    pub fn refuse_unseen(&self, pid: Pid, error: &io::Error) {
        let reason = format!("warden cannot see what it would run: {error}");
        let verdict = Verdict::fixed_denial(Subject::other(Kind::Command, name_of(pid)), reason);
        self.approvals.reporter.explain_with(
            pid,
            &verdict,
            "A program must be 64-bit and readable by its user.",
        );
    }
}
