//! The gate: serves the trapped calls of one run from its own copy of the policy.
//!
//! One thread receives calls and judges programs. Whatever may have to wait, for the owner or for
//! a socket, goes to a worker, so that it holds up nothing else.

mod approval;
mod familiar;
mod inside;
mod link;
mod programs;
mod reach;
mod sends;
mod sockets;
mod tracer;
pub mod traps;
mod workers;
mod worktree;

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rustix::event::PollFlags;
use warden_host::{Machine, as_path, layers};
use warden_policy::Policy;
use warden_protocol::{Channel, GATE_NAME, Mode, Setup, Source};
use warden_sys::notify::{Call, Listener};
use warden_sys::signals::Signals;
use warden_sys::{Pid, creds, poll, procfs, readable, socket};

use crate::approval::Grants;
use crate::link::Link;
use crate::tracer::Tracer;
use crate::traps::Trap;
use crate::workers::Workers;

/// Everything that a gate starts with.
pub struct Post {
    pub run: String,
    pub mode: Mode,
    pub setup: Setup,
    pub policy: Policy,
    pub listener: OwnedFd,
    /// The process that all of the run's processes descend from.
    pub keeper: Pid,
    /// The keeper ends the run when this is written to or closed. In system mode the daemon holds it.
    pub lifeline: Option<OwnedFd>,
    /// Opens a connection to the daemon, at the start and after each loss of it.
    pub connect: Box<dyn Fn() -> Result<Channel> + Send>,
}

/// What the gate's threads share.
struct Gate {
    run: String,
    mode: Mode,
    setup: Setup,
    policy: Mutex<Arc<Policy>>,
    machine: Machine,
    keeper: Pid,
    lifeline: Option<OwnedFd>,
    link: Link,
    workers: Workers,
    grants: Mutex<Grants>,
    /// The cookies of sockets known to be the run's own.
    own_sockets: Mutex<HashSet<u64>>,
    /// The last refusal of a call that programs tend to repeat, so that it is told once.
    last_refusal: Mutex<(Pid, String)>,
}

/// A thread that panicked leaves nothing half-done that matters more than going on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn errno(number: i32) -> io::Error {
    io::Error::from_raw_os_error(number)
}

impl Gate {
    fn policy(&self) -> Arc<Policy> {
        Arc::clone(&lock(&self.policy))
    }

    /// Reads the policy files again. The floor stays as it was at launch.
    fn reload(&self, system: Option<Vec<Source>>) -> Result<()> {
        let Setup { user_policy, state, context, .. } = &self.setup;
        let policy = creds::as_plain_user(|| {
            let mut context = context.clone();
            let layers = layers::load(system, as_path(user_policy), as_path(state), &mut context)?;
            anyhow::Ok(Policy::compile(&layers.sources, context, &self.machine)?)
        })??;
        *lock(&self.policy) = Arc::new(policy);
        Ok(())
    }

    fn stop(&self) {
        if let Some(lifeline) = &self.lifeline {
            let _ = socket::send(lifeline, b"s", &[]);
        }
    }

    /// Whether a process or thread belongs to this run.
    fn contains(&self, pid: Pid) -> bool {
        procfs::lineage(pid).any(|process| process.parent == self.keeper)
    }

    fn dispatch(self: &Arc<Self>, call: Call, tracer: &mut Tracer) {
        let handler: fn(&Self, Call) = match traps::classify(call.number) {
            Some(Trap::Exec) => return tracer.begin(call),
            Some(Trap::Root) => return tracer.change_root(call),
            Some(Trap::Signal) => return self.signal(call),
            Some(Trap::LockFile) => return self.lock_file(call),
            Some(Trap::Connect) => Self::connect,
            Some(Trap::Send) => Self::send,
            Some(Trap::Trace) => Self::trace,
            None => return,
        };
        let gate = Arc::clone(self);
        self.workers.run(move || handler(&gate, call));
    }
}

/// Guards the run until its last process has gone. The caller must have one thread.
pub fn serve(post: Post) -> Result<()> {
    let Post { run, mode, setup, policy, listener, keeper, lifeline, connect } = post;
    rustix::thread::set_name(GATE_NAME)?;
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let children = Signals::catch(&[libc::SIGCHLD])?;
    let listener = Listener::new(listener);
    let gate = Arc::new(Gate {
        run,
        mode,
        setup,
        policy: Mutex::new(Arc::new(policy)),
        machine: Machine::for_run(),
        keeper,
        lifeline,
        link: Link::new()?,
        workers: Workers::default(),
        grants: Mutex::default(),
        own_sockets: Mutex::default(),
        last_refusal: Mutex::default(),
    });
    let mut tracer = Tracer::new(Arc::clone(&gate))?;
    let linked = Arc::clone(&gate);
    let link = std::thread::Builder::new().spawn(move || link::maintain(&linked, &*connect))?;

    let mut has_callers = true;
    // The keeper takes a closed lifeline for a lost guard, so whoever holds one outlasts it.
    while has_callers || gate.lifeline.is_some() {
        let wanted = [
            readable(&listener).filter(|_| has_callers),
            readable(&children),
            readable(&tracer),
            gate.lifeline.as_ref().and_then(readable),
        ];
        let [calls, changes, answers, keeper] = poll(wanted, None)?;
        if !changes.is_empty() {
            children.take();
            tracer.collect();
        }
        if !answers.is_empty() {
            tracer.apply_answers();
        }
        if calls.contains(PollFlags::IN) {
            match listener.receive() {
                Ok(call) => gate.dispatch(call, &mut tracer),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error).context("cannot receive the run's calls"),
            }
        } else if !keeper.is_empty() {
            break;
        } else {
            has_callers &= !calls.contains(PollFlags::HUP);
        }
    }
    gate.link.end();
    let _ = link.join();
    Ok(())
}
