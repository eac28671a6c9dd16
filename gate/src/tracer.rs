//! Holds each program between its loading and its first instruction, until it has been judged.
//!
//! Nothing is read from the caller of `execve`, whose other threads could rewrite it. The call goes
//! ahead under ptrace, and what the kernel has loaded is judged at the exec stop.

use crate::debuggers::request::{TraceRequest, is_traceme};
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use warden_policy::Policy;
use warden_protocol::exit;
use warden_sys::affinity::CpuPin;
use warden_sys::notify::Call;
use warden_sys::process::{self, Change};
use warden_sys::{Pid, Waker, procfs, trace};

use crate::approvals::Approvals;
use crate::debuggers::TracedStarts;
use crate::debuggers::reach::{self, Use};
use crate::familiar::Familiar;
use crate::files::view::View;
use crate::interruptions::is_interrupted;
use crate::program::Program;
use crate::run::Run;
use crate::signals::waits::Waits;
use crate::support::forever;
use crate::workers::Workers;

use crate::programs::{Pipes, Programs};
use crate::signals::{self, Follower, core_files};
use crate::traps::{self, Class};

/// The signals that mean that a refused process could not carry out its exit.
const FAULTS: [i32; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGSYS,
    libc::SIGTRAP,
];

/// Set while a process waits for a worker's decision, and cleared if it dies meanwhile.
type Alive = Arc<AtomicBool>;

enum Phase {
    /// Inside `execve`, which was given the path at this address.
    Loading(u64, Option<CpuPin>),
    /// Stopped in this way, while a worker decides.
    Held(Alive, Change),
    /// Refused or killed, and on its way to exit.
    Exiting,
}

/// What becomes of a process that was held.
#[derive(Clone, Copy)]
enum Fate {
    GoesOn,
    /// With this status, and before its first instruction.
    Exits(u8),
}

impl Fate {
    const REFUSED: Self = Self::Exits(exit::REFUSED);
}

/// What a worker hands back to the tracer's thread.
enum Message {
    Decided {
        pid: Pid,
        alive: Alive,
        fate: Fate,
    },
    /// A call that traces, with its request if the owner allows that.
    Tracing {
        call: Call,
        request: Option<TraceRequest>,
    },
}

#[derive(Clone)]
struct Mailbox(mpsc::Sender<Message>, Arc<Waker>);

impl Mailbox {
    fn post(&self, message: Message) {
        let _ = self.0.send(message);
        self.1.wake();
    }
}

/// A worker's decision. Dropped undecided, it refuses.
struct Decision {
    pid: Pid,
    alive: Alive,
    fate: Fate,
    mailbox: Mailbox,
}

impl Drop for Decision {
    fn drop(&mut self) {
        let alive = Arc::clone(&self.alive);
        self.mailbox.post(Message::Decided {
            pid: self.pid,
            alive,
            fate: self.fate,
        });
    }
}

/// Only the thread that attached may command a tracee, so all of this stays on one.
pub struct Tracer {
    run: &'static Run,
    view: &'static View,
    programs: &'static Programs,
    approvals: &'static Approvals,
    pub starts: &'static TracedStarts,
    workers: &'static Workers,
    /// The threads that are starting a program.
    traced: HashMap<Pid, Phase>,
    follower: Follower,
    /// Calls that wait until another thread of their process has come out of its own `execve`.
    deferred: Vec<Call>,
    /// Threads whose `PTRACE_TRACEME` was allowed, and which make it again once they have been let go.
    debugged: HashSet<Pid>,
    /// How many requests to trace are with a worker.
    pending_requests: usize,
    pipes: Pipes,
    familiar: Familiar,
    /// The policy under which those programs became familiar.
    policy: Arc<Policy>,
    mailbox: Mailbox,
    messages: mpsc::Receiver<Message>,
}

impl Tracer {
    pub fn new(
        approvals: &'static Approvals,
        programs: &'static Programs,
        workers: &'static Workers,
        waits: &'static Waits,
    ) -> io::Result<Self> {
        let Approvals { run, view, .. } = *approvals;
        let (sender, messages) = mpsc::channel();
        Ok(Self {
            traced: HashMap::new(),
            follower: Follower::new(traps::rules(&run.setup, run.mode), waits),
            deferred: Vec::new(),
            debugged: HashSet::new(),
            pending_requests: 0,
            pipes: Pipes::default(),
            familiar: Familiar::new(),
            policy: programs.policy(),
            mailbox: Mailbox(sender, Arc::new(Waker::new()?)),
            messages,
            run,
            view,
            programs,
            approvals,
            starts: forever(TracedStarts::new(approvals, programs)),
            workers,
        })
    }

    /// Follows again what an earlier gate of the run may have followed.
    pub fn take_over(&mut self) {
        if self.run.is_taken_over {
            self.follower.follow_all_with_handlers(self.run.keeper);
        }
    }

    pub fn is_idle(&mut self) -> bool {
        self.traced.is_empty()
            && self.deferred.is_empty()
            && self.pending_requests == 0
            && self.follower.is_idle()
    }

    pub fn change_root(&mut self, call: Call) {
        if self.view.note_changed_root().is_ok() {
            call.proceed();
        }
    }

    /// Where the floor lets a process write nothing, the kernel cannot write its core file either.
    fn loses_core_files(&self) -> bool {
        self.run.setup.brokered.is_some()
    }

    /// Attaching waits for a sibling's exec, which in turn waits for us to reap the threads it ends.
    fn has_loading_sibling(&self, caller: Pid) -> bool {
        let is_sibling =
            |tid: Pid| tid != caller && Path::new(&format!("/proc/{caller}/task/{tid}")).exists();
        self.traced
            .iter()
            .any(|(tid, phase)| matches!(phase, Phase::Loading(..)) && is_sibling(*tid))
    }

    /// Serves the calls for which the gate may attach to their caller.
    pub fn serve(&mut self, call: Call) {
        if self.has_loading_sibling(call.tid) {
            return self.deferred.push(call);
        }
        let needs_following = match traps::classify(call.number) {
            Class::Exec => return self.begin_exec(call),
            _ if self.follower.follows(call.tid) => false,
            Class::Handler => signals::installs_interrupting_handler(&call),
            _ => self.loses_core_files() && core_files::is_requested(&call),
        };
        if needs_following {
            self.follower.follow_process(call.tid);
        }
        call.proceed();
    }

    fn begin_exec(&mut self, call: Call) {
        let tid = call.tid;
        let (call, attached) = if self.follower.follows(tid) {
            let Some(call) = self.follower.guard_exec(call) else {
                return;
            };
            (call, trace::interrupt(tid))
        } else {
            (call, trace::seize(tid))
        };
        match attached {
            Ok(()) => {
                let path = call.args[usize::from(call.number == libc::SYS_execveat)];
                self.traced
                    .insert(tid, Phase::Loading(path, CpuPin::of(tid)));
                call.proceed();
            }
            Err(error) => {
                let starts = self.starts;
                self.workers.run(move || starts.serve(call, &error));
            }
        }
    }

    /// Serves attaching to another process, and reading or changing it.
    pub fn judge_tracing(&mut self, call: Call) {
        if is_traceme(&call) && self.debugged.remove(&call.tid) {
            return self.admit_debugger(call);
        }
        let Some(request) = TraceRequest::of(&call, |pid| self.run.contains(pid))
            .filter(|request| request.tracer != self.run.keeper)
        else {
            return;
        };
        let approvals = self.approvals;
        let Some(objection) =
            reach::objection(approvals, request.tracer, request.target, request.using)
        else {
            return self.let_trace(call, request);
        };
        let mailbox = self.mailbox.clone();
        self.pending_requests += 1;
        self.workers.run(move || {
            let is_allowed = reach::is_overruled(approvals, &call, request.tracer, objection);
            mailbox.post(Message::Tracing {
                call,
                request: is_allowed.then_some(request),
            });
        });
    }

    fn let_trace(&mut self, call: Call, request: TraceRequest) {
        match request.pidfd {
            Some(pidfd) => match process::copy_descriptor(&pidfd, call.args[1] as i32) {
                Ok(copy) => call.finish_with(copy, true),
                Err(error) => call.finish(Err(error)),
            },
            None if call.number == libc::SYS_ptrace && request.using == Use::Attach => {
                // The thread that it names may have come out of its `execve` a moment ago.
                self.collect();
                self.admit_debugger(call);
            }
            None => call.proceed(),
        }
    }

    /// A thread can have only one tracer, so the gate makes way. It never does for one that is starting a program.
    fn admit_debugger(&mut self, call: Call) {
        let target = if is_traceme(&call) {
            call.tid
        } else {
            call.args[1] as Pid
        };
        if self.traced.contains_key(&target) {
            call.proceed();
        } else if !is_traceme(&call) {
            self.follower.leave_for(target, call);
        } else if self.follower.follows(target) {
            self.debugged.insert(target);
            self.follower.leave_caller(call);
        } else {
            call.proceed();
        }
    }

    /// Lets a thread go on after its `execve`. One that has loaded a program has no handlers left.
    fn go_on(&mut self, pid: Pid, change: Change) {
        if self.follower.follows(pid) || (self.loses_core_files() && core_files::is_expected(pid)) {
            return self.follower.follow_stopped(pid, change);
        }
        match change {
            Change::Stopped(signal) => self.release(pid, signal),
            _ => self.release(pid, 0),
        }
    }

    /// A process that was killed meanwhile stays traced, and its parent waits until we have seen it end.
    fn release(&mut self, pid: Pid, signal: i32) {
        if trace::release(pid, signal).is_err() {
            self.traced.insert(pid, Phase::Exiting);
        }
    }

    fn kill(&mut self, pid: Pid) {
        process::kill(pid, libc::SIGKILL);
        self.traced.insert(pid, Phase::Exiting);
    }

    fn let_exit(&mut self, pid: Pid) {
        self.traced.insert(pid, Phase::Exiting);
        trace::resume(pid, 0);
    }

    /// Handles every stop and exit that is waiting.
    pub fn collect(&mut self) {
        let changes: Vec<_> =
            std::iter::from_fn(|| process::next_traced_change().ok().flatten()).collect();
        for (parent, _) in changes
            .iter()
            .filter(|(_, change)| *change == Change::Vforked)
        {
            if let Ok(child) = trace::event_tid(*parent) {
                self.follower.expect_exec(child);
            }
        }
        for (pid, change) in changes {
            self.handle(pid, change);
        }
        for call in std::mem::take(&mut self.deferred)
            .into_iter()
            .filter(|call| call.confirm().is_ok())
        {
            self.serve(call);
        }
    }

    fn handle(&mut self, pid: Pid, change: Change) {
        let mut phase = self.traced.remove(&pid);
        // A held thread can only have been ended, perhaps by another's exec. Its decision is void.
        if let Some(Phase::Held(alive, _)) = &phase {
            alive.store(false, Ordering::Relaxed);
        }
        if change == Change::Loaded {
            self.follower.forget(pid);
            // A thread that execs takes over the id of its process.
            if !matches!(phase, Some(Phase::Loading(..)))
                && let Ok(tid) = trace::event_tid(pid)
                && tid != pid
            {
                self.follower.forget(tid);
                phase = self.traced.remove(&tid);
            }
        }
        if let Some(Phase::Loading(_, cpu_pin)) = &mut phase
            && let Some(mut cpu_pin) = cpu_pin.take()
        {
            cpu_pin.follow(pid);
        }
        match (change, phase) {
            (Change::Exited(_) | Change::Killed(_), _) => {
                self.follower.forget(pid);
                self.debugged.remove(&pid);
            }
            // A signal that came too late to matter does not change the status of a refusal.
            (Change::Interrupted | Change::Suspended, Some(Phase::Exiting)) => self.let_exit(pid),
            (Change::Stopped(signal), Some(Phase::Exiting)) if !FAULTS.contains(&signal) => {
                self.let_exit(pid)
            }
            (_, Some(Phase::Exiting)) => self.kill(pid),
            (Change::Loaded, _) => self.loaded(pid),
            (Change::Interrupted, Some(Phase::Loading(path, _)))
                if trace::failure(pid).is_ok_and(|errno| errno == libc::EACCES) =>
            {
                self.hold(pid, change, move |programs, _| {
                    // It has no more to go by if the process has gone.
                    let _ = programs.explain_failed_exec(pid, path);
                    Fate::GoesOn
                });
            }
            (_, Some(_)) => self.go_on(pid, change),
            (_, None) => {
                if let Change::Stopped(signal) = change
                    && self.loses_core_files()
                    && let Some(process) = core_files::is_lost(pid, signal)
                {
                    self.programs.explain_lost_core(process);
                }
                self.follower.handle(pid, change);
            }
        }
    }

    fn loaded(&mut self, pid: Pid) {
        let start = trace::start(pid);
        let policy = self.programs.policy();
        if !Arc::ptr_eq(&policy, &self.policy) {
            self.policy = policy;
            self.familiar.forget();
        }
        if let Ok(start) = &start
            && self.view.has_one_root()
            && self.programs.can_record()
            && let Some(file) = self.familiar.file(start)
        {
            let file = file.clone();
            self.go_on(pid, Change::Loaded);
            return self.programs.record_familiar(pid, start, &file);
        }
        let program = match start.and_then(|start| Program::loaded(pid, start)) {
            Ok(program) => program,
            Err(error) => {
                return self.hold(pid, Change::Loaded, move |programs, _| {
                    programs.refuse_unseen(pid, &error);
                    Fate::REFUSED
                });
            }
        };
        let judgement = self.programs.judge(&program, &mut self.pipes);
        if let Some(errand) = self.programs.errand(&program) {
            return self.hold(pid, Change::Loaded, move |programs, is_waiting| {
                Fate::Exits(programs.run_errand(&program, &errand, judgement, is_waiting))
            });
        }
        self.programs.note_confidant(&program);
        if judgement.objections.is_empty()
            && judgement.intent.is_none()
            && !judgement.has_unread_sql
            && judgement.outside_floor.is_empty()
            && judgement.discards.is_none()
        {
            self.go_on(pid, Change::Loaded);
            self.programs
                .record_allowed(&program, judgement.irreversible);
            self.familiar
                .learn(&program, &self.policy, self.view.facts());
        } else {
            self.hold(pid, Change::Loaded, move |programs, is_waiting| {
                if programs.settle(&program, judgement, is_waiting) {
                    Fate::GoesOn
                } else {
                    Fate::REFUSED
                }
            });
        }
    }

    /// Keeps a stopped process stopped while a worker decides whether it goes on.
    fn hold(
        &mut self,
        pid: Pid,
        stop: Change,
        decide: impl FnOnce(&Programs, &dyn Fn() -> bool) -> Fate + Send + 'static,
    ) {
        let alive = Arc::new(AtomicBool::new(true));
        self.traced
            .insert(pid, Phase::Held(Arc::clone(&alive), stop));
        let programs = self.programs;
        let decision = Decision {
            pid,
            alive,
            fate: Fate::REFUSED,
            mailbox: self.mailbox.clone(),
        };
        self.workers.run(move || {
            let mut decision = decision;
            decision.fate = decide(programs, &|| {
                decision.alive.load(Ordering::Relaxed) && !is_interrupted(pid)
            });
        });
    }

    pub fn apply_answers(&mut self) {
        self.mailbox.1.reset();
        while let Ok(message) = self.messages.try_recv() {
            match message {
                Message::Decided { pid, alive, fate } if alive.load(Ordering::Relaxed) => {
                    self.apply_decision(pid, fate)
                }
                Message::Decided { .. } => {}
                Message::Tracing { call, request } => {
                    self.pending_requests -= 1;
                    if let Some(request) = request {
                        self.let_trace(call, request);
                    }
                }
            }
        }
    }

    fn apply_decision(&mut self, pid: Pid, fate: Fate) {
        let Some(Phase::Held(_, stop)) = self.traced.remove(&pid) else {
            return;
        };
        // A signal that is due ends the process as it would have unguarded, before any instruction.
        let fatal = procfs::signal_mask(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP]);
        let is_doomed = || {
            procfs::status(pid)
                .is_ok_and(|status| status.shares_our_pids && status.deliverable & fatal != 0)
        };
        let Fate::Exits(status) = fate else {
            return self.go_on(pid, stop);
        };
        if trace::disarm(pid, status).is_err() {
            self.kill(pid);
        } else if is_doomed() {
            self.release(pid, 0);
        } else {
            self.let_exit(pid);
        }
    }
}

impl AsFd for Tracer {
    /// Readable when a worker has decided.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mailbox.1.as_fd()
    }
}
