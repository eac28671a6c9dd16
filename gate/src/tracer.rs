//! Holds each program between its loading and its first instruction, until it has been judged.
//!
//! Nothing is read from the caller of `execve`, whose other threads could rewrite it. The call goes
//! ahead under ptrace, and what the kernel has loaded is judged at the exec stop.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use warden_policy::Policy;
use warden_protocol::exit;
use warden_sys::notify::Call;
use warden_sys::process::{self, Change};
use warden_sys::tether::Tether;
use warden_sys::{Bell, Pid, procfs, trace};

use crate::Gate;
use crate::familiar::Familiar;
use crate::interruptions::is_interrupted;
use crate::notes::Note;
use crate::programs::{Pipes, Program};

/// The signals that mean that a refused process could not carry out its exit.
const FAULTS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGSYS, libc::SIGTRAP];

/// Set while a process waits for a worker's decision, and cleared if it dies meanwhile.
type Alive = Arc<AtomicBool>;

enum Phase {
    /// Inside `execve`, which was given the path at this address.
    Loading(u64, Option<Tether>),
    Held(Alive),
    /// Refused or killed, and on its way to exit.
    Exiting,
}

/// A worker's decision. Dropped undecided, it refuses.
struct Decision {
    pid: Pid,
    alive: Alive,
    goes_on: bool,
    post: (mpsc::Sender<(Pid, Alive, bool)>, Arc<Bell>),
}

impl Drop for Decision {
    fn drop(&mut self) {
        let _ = self.post.0.send((self.pid, Arc::clone(&self.alive), self.goes_on));
        self.post.1.ring();
    }
}

/// Only the thread that attached may command a tracee, so all of this stays on one.
pub struct Tracer {
    gate: Arc<Gate>,
    traced: HashMap<Pid, Phase>,
    /// Calls that wait until another thread of their process has come out of its own `execve`.
    deferred: Vec<Call>,
    pipes: Pipes,
    familiar: Familiar,
    /// The policy under which those programs became familiar.
    policy: Arc<Policy>,
    post: (mpsc::Sender<(Pid, Alive, bool)>, Arc<Bell>),
    decisions: mpsc::Receiver<(Pid, Alive, bool)>,
}

impl Tracer {
    pub fn new(gate: Arc<Gate>, notes: &[Note]) -> io::Result<Self> {
        let (sender, decisions) = mpsc::channel();
        let (traced, deferred, pipes) = Default::default();
        let (post, policy) = ((sender, Arc::new(Bell::new()?)), gate.policy());
        let mut familiar = Familiar::new();
        familiar.has_one_root = !notes.iter().any(|note| matches!(note, Note::ChangedRoot));
        Ok(Self { gate, traced, deferred, pipes, familiar, policy, post, decisions })
    }

    pub fn is_idle(&self) -> bool {
        self.traced.is_empty() && self.deferred.is_empty()
    }

    pub fn change_root(&mut self, call: Call) {
        if !self.familiar.has_one_root || self.gate.notes.add(&Note::ChangedRoot).is_ok() {
            self.familiar.has_one_root = false;
            self.gate.files.iter().for_each(|files| files.change_root());
            call.proceed();
        }
    }

    pub fn begin(&mut self, call: Call) {
        // Attaching waits for a sibling's exec, which in turn waits for us to reap the threads it ends.
        let is_sibling = |tid: &Pid| Path::new(&format!("/proc/{}/task/{tid}", call.tid)).exists();
        if self
            .traced
            .iter()
            .any(|(tid, phase)| matches!(phase, Phase::Loading(..)) && *tid != call.tid && is_sibling(tid))
        {
            return self.deferred.push(call);
        }
        match trace::seize(call.tid) {
            Ok(()) => {
                self.traced.insert(
                    call.tid,
                    Phase::Loading(
                        call.args[usize::from(call.number == libc::SYS_execveat)],
                        Tether::of(call.tid),
                    ),
                );
                call.proceed();
            }
            Err(error) => {
                let gate = Arc::clone(&self.gate);
                self.gate.workers.run(move || gate.untraceable(call, &error));
            }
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
        trace::resume(pid);
    }

    /// Handles every stop and exit that is waiting.
    pub fn collect(&mut self) {
        while let Ok(Some((pid, change))) = process::next_change() {
            let mut phase = self.traced.remove(&pid);
            // A held thread can only have been ended, perhaps by another's exec. Its decision is void.
            if let Some(Phase::Held(alive)) = &phase {
                alive.store(false, Ordering::Relaxed);
            }
            // A thread that execs takes over the id of its process.
            if change == Change::Loaded
                && !matches!(phase, Some(Phase::Loading(..)))
                && let Ok(tid) = trace::former_tid(pid)
                && tid != pid
            {
                phase = self.traced.remove(&tid);
            }
            if let Some(Phase::Loading(_, tether)) = &mut phase {
                tether.take().iter_mut().for_each(|tether| tether.follow(pid));
            }
            match (change, phase) {
                (Change::Exited(_) | Change::Killed(_), _) => {}
                // A child of ours that someone has stopped, such as the keeper.
                (Change::Stopped(_), None) => _ = trace::release(pid, 0),
                // A signal that came too late to matter does not change the status of a refusal.
                (Change::Interrupted, Some(Phase::Exiting)) => self.let_exit(pid),
                (Change::Stopped(signal), Some(Phase::Exiting)) if !FAULTS.contains(&signal) => {
                    self.let_exit(pid)
                }
                (_, Some(Phase::Exiting)) => self.kill(pid),
                (Change::Loaded, _) => self.loaded(pid),
                (Change::Interrupted, Some(Phase::Loading(path, _)))
                    if trace::failure(pid).is_ok_and(|errno| errno == libc::EACCES) =>
                {
                    self.hold(pid, move |gate, _| {
                        gate.explain_failed_exec(pid, path);
                        true
                    });
                }
                (Change::Interrupted, _) => self.release(pid, 0),
                (Change::Stopped(signal), _) => self.release(pid, signal),
            }
        }
        for call in std::mem::take(&mut self.deferred).into_iter().filter(|call| call.confirm().is_ok()) {
            self.begin(call);
        }
    }

    fn loaded(&mut self, pid: Pid) {
        let (start, policy) = (trace::start(pid), self.gate.policy());
        if !Arc::ptr_eq(&policy, &self.policy) {
            self.policy = policy;
            self.familiar.forget();
        }
        if let Ok(start) = &start
            && let Some(file) = self.familiar.file(start).filter(|_| self.gate.link.failure().is_none())
        {
            let file = file.clone();
            self.release(pid, 0);
            return self.gate.record_familiar(pid, start, &file);
        }
        let program = match start.and_then(|start| Program::loaded(pid, start)) {
            Ok(program) => program,
            Err(error) => {
                return self.hold(pid, move |gate, _| {
                    gate.refuse_unseen(pid, &error);
                    false
                });
            }
        };
        let judgement = self.gate.judge(&program, &mut self.pipes);
        if judgement.objections.is_empty() && judgement.outside_floor.is_empty() {
            self.release(pid, 0);
            self.gate.record_allowed(&program);
            self.gate.familiarise(&program, &mut self.familiar);
        } else {
            self.hold(pid, move |gate, is_waiting| gate.settle(&program, judgement, is_waiting));
        }
    }

    /// Keeps a stopped process stopped while a worker decides whether it goes on.
    fn hold(&mut self, pid: Pid, decide: impl FnOnce(&Gate, &dyn Fn() -> bool) -> bool + Send + 'static) {
        let alive = Arc::new(AtomicBool::new(true));
        self.traced.insert(pid, Phase::Held(Arc::clone(&alive)));
        let (gate, decision) =
            (Arc::clone(&self.gate), Decision { pid, alive, goes_on: false, post: self.post.clone() });
        self.gate.workers.run(move || {
            let mut decision = decision;
            decision.goes_on =
                decide(&gate, &|| decision.alive.load(Ordering::Relaxed) && !is_interrupted(pid));
        });
    }

    pub fn apply_answers(&mut self) {
        self.post.1.silence();
        let decided: Vec<_> = self.decisions.try_iter().collect();
        for (pid, _, goes_on) in decided.into_iter().filter(|(_, alive, _)| alive.load(Ordering::Relaxed)) {
            self.traced.remove(&pid);
            // A signal that is due ends the process as it would have unguarded, before any instruction.
            let fatal = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP]
                .into_iter()
                .fold(0, |mask, signal| mask | 1 << (signal - 1));
            let is_doomed = || {
                procfs::status(pid)
                    .is_ok_and(|status| status.shares_our_pids && status.deliverable & fatal != 0)
            };
            if goes_on {
                self.release(pid, 0);
            } else if trace::disarm(pid, exit::REFUSED).is_err() {
                self.kill(pid);
            } else if is_doomed() {
                self.release(pid, 0);
            } else {
                self.let_exit(pid);
            }
        }
    }
}

impl AsFd for Tracer {
    /// Readable when a worker has decided.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.post.1.as_fd()
    }
}
