//! The gate: serves the trapped calls of one run from its own copy of the policy.
//!
//! One thread receives calls and judges programs. Whatever may have to wait, for the owner or for
//! a socket, goes to a worker, so that it holds up nothing else.

mod approval;
mod familiar;
mod files;
mod inside;
mod interruptions;
mod ipc;
mod learning;
mod link;
mod net;
pub mod notes;
mod preapprovals;
mod programs;
mod reach;
mod rules;
mod sends;
pub mod service;
mod signals;
mod sockets;
mod stderr;
mod tracer;
pub mod traps;
mod workers;
mod worktree;

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::Result;
use rustix::event::PollFlags;
use warden_host::Machine;
use warden_protocol::{Channel, GATE_NAME, Mode, Setup};
use warden_sys::notify::{Call, Listener};
use warden_sys::signals::Signals;
use warden_sys::{Pid, poll, process, procfs, readable, socket};

use crate::approval::Grants;
use crate::files::Files;
use crate::ipc::Ipc;
use crate::learning::Learner;
use crate::link::Link;
use crate::net::Net;
pub use crate::net::{Namespace, PROXY};
use crate::notes::{Note, Notes};
use crate::preapprovals::PreApprovals;
pub use crate::rules::Origin;
use crate::rules::{Edits, Rules};
use crate::signals::waits::Waits;
use crate::tracer::Tracer;
use crate::traps::{Class, ioctls};
use crate::workers::Workers;

const LAST_WRITES: Duration = Duration::from_secs(3);

/// Everything that a gate starts with.
pub struct GateArgs {
    pub run: String,
    pub mode: Mode,
    pub setup: Setup,
    pub policy: Origin,
    pub listener: OwnedFd,
    /// Empty, or as an earlier gate of the run left them.
    pub notes: OwnedFd,
    /// The process that all of the run's processes descend from.
    pub keeper: Pid,
    /// The keeper ends the run when this is written to or closed. In system mode the daemon holds it.
    pub lifeline: Option<OwnedFd>,
    pub namespace: Option<Namespace>,
    /// Opens a connection to the daemon, at the start and after each loss of it.
    pub connect: Box<dyn Fn() -> Result<Channel> + Send>,
}

/// What the gate's threads share.
struct Gate {
    run: String,
    mode: Mode,
    setup: Setup,
    rules: Mutex<Rules>,
    edits: Mutex<Edits>,
    /// Absent with `--files kernel`.
    files: Option<Files>,
    net: Net,
    ipc: Ipc,
    waits: Arc<Waits>,
    /// Present in learn mode.
    learner: Option<Learner>,
    notes: Notes,
    machine: Machine,
    keeper: Pid,
    /// The first process to start a program, by id and start time. A successor knows of none.
    command: OnceLock<(Pid, u64)>,
    lifeline: Option<OwnedFd>,
    link: Link,
    workers: Workers,
    grants: Mutex<Grants>,
    preapprovals: PreApprovals,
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
    fn stop(&self) {
        if let Some(lifeline) = &self.lifeline {
            let _ = socket::send(lifeline, b"s", &[]);
        }
    }

    /// Whether a process or thread belongs to this run.
    fn contains(&self, pid: Pid) -> bool {
        procfs::lineage(pid).any(|process| process.parent == self.keeper)
    }

    /// A process, and those above it within the run.
    fn lineage(&self, pid: Pid) -> impl Iterator<Item = procfs::Stat> {
        procfs::lineage(pid).take_while(|process| process.pid != self.keeper)
    }

    /// The same by id and start time, as a yes names its holder.
    fn holders(&self, pid: Pid) -> Vec<(Pid, u64)> {
        self.lineage(pid)
            .map(|process| (process.pid, process.started))
            .collect()
    }

    fn dispatch(self: &Arc<Self>, call: Call, tracer: &mut Tracer) {
        self.follow_edits(rules::GLANCE);
        self.waits.clear(call.tid);
        let handler: fn(&Arc<Self>, Call) = match traps::classify(call.number) {
            Class::Exec | Class::Handler => return tracer.serve(call),
            Class::Limit if call.number == libc::SYS_prlimit64 && call.args[0] as Pid != 0 => {
                return self.limit(call);
            }
            Class::Limit => return tracer.serve(call),
            Class::Root => return tracer.change_root(call),
            Class::Trace => return tracer.judge_tracing(call),
            Class::Signal | Class::Fcntl => return self.signal(call),
            Class::Schedule => return self.schedule(call),
            Class::SystemV | Class::Queue => return self.use_ipc(call),
            Class::Ioctl if !ioctls::opens_pty(call.args[1]) => return self.refuse_ioctl(call),
            Class::Open | Class::Change | Class::Ioctl if self.files.is_some() => {
                return self.file_call(call);
            }
            Class::Open | Class::Change => return self.lock_file(call),
            Class::Socket => return self.make_socket(call),
            Class::Connect => Self::connect,
            Class::Listen => Self::listen,
            Class::Send => |gate, call| gate.send(call),
            // The filter traps no other.
            _ => return call.fail(libc::ENOSYS),
        };
        let gate = Arc::clone(self);
        self.workers.run(move || handler(&gate, call));
    }

    /// Returns only with an error.
    fn receive(
        self: &Arc<Self>,
        listener: &Listener,
        children: &Signals,
        mut tracer: Tracer,
    ) -> io::Result<()> {
        let (mut has_callers, mut is_sure) = (true, false);
        loop {
            let patrol = self.files.as_ref().and_then(Files::patrol);
            // Where only a call can come, waiting in `poll` first would cost a tenth more for each.
            if !is_sure || patrol.is_some() || !tracer.is_idle() {
                let wanted = [
                    readable(listener).filter(|_| has_callers),
                    readable(children),
                    readable(&tracer),
                ];
                let [calls, changes, answers] = poll(wanted, patrol)?;
                if !changes.is_empty() {
                    children.take();
                    tracer.collect();
                }
                if !answers.is_empty() {
                    tracer.apply_answers();
                }
                has_callers &= !calls.contains(PollFlags::HUP);
                if !calls.contains(PollFlags::IN) {
                    self.files
                        .iter()
                        .for_each(|files| files.settle_stages(self));
                    continue;
                }
            }
            is_sure = match listener.receive() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                call => {
                    self.files
                        .iter()
                        .for_each(|files| files.settle_stages(self));
                    self.dispatch(call?, &mut tracer);
                    true
                }
            };
        }
    }
}

/// Guards the run until its keeper has gone. The caller must have one thread.
pub fn serve(post: GateArgs) -> Result<()> {
    let GateArgs {
        run,
        mode,
        setup,
        policy,
        listener,
        notes,
        keeper,
        lifeline,
        namespace,
        connect,
    } = post;
    rustix::thread::set_name(GATE_NAME)?;
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let (children, keeper_exit) = (Signals::catch(&[libc::SIGCHLD])?, process::open(keeper)?);
    let notes = Notes::open(notes)?;
    let (listener, earlier) = (Listener::new(listener, notes.ledger()?), notes.read()?);
    let began = match earlier.first() {
        Some(&Note::Began(began)) => {
            listener.fail_abandoned(libc::EINTR);
            began
        }
        _ => Machine::now(),
    };
    notes.add(&Note::Began(began))?;
    // Each call that waits holds a few descriptors.
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: descriptors.maximum,
            ..descriptors
        },
    );
    // A service's gate may have other mounts than its run.
    let root = if mode == Mode::System {
        format!("/proc/{keeper}/root")
    } else {
        "/".into()
    };
    let files = setup
        .brokered
        .as_ref()
        .map(|floor| Files::new(&run, &root, &setup, floor, began, &earlier));
    let gate = Arc::new(Gate {
        files: files.transpose()?,
        net: Net::new(namespace, &earlier, &setup.network.credentials),
        ipc: Ipc::new(keeper, &earlier),
        waits: Arc::default(),
        learner: setup.learning.as_ref().map(Learner::new).transpose()?,
        edits: Edits::of(&setup, mode).into(),
        run,
        mode,
        rules: Mutex::new(Rules::first(policy, &setup, &earlier)?),
        setup,
        notes,
        machine: Machine::since(began),
        keeper,
        lifeline,
        link: Link::new()?,
        workers: Workers::default(),
        grants: Mutex::new(Grants::from_notes(&earlier)),
        preapprovals: PreApprovals::default(),
        command: if earlier.is_empty() {
            OnceLock::new()
        } else {
            (0, 0).into()
        },
        own_sockets: Mutex::default(),
        last_refusal: Mutex::default(),
    });
    let is_successor = !earlier.is_empty();
    let mut tracer = Tracer::new(Arc::clone(&gate), &earlier)?;
    // A user can sign a manifest alone, so under a lock it is one more grant that does not count.
    if let Some(terms) = &gate.setup.context.terms
        && earlier.is_empty()
        && gate.policy().lock().is_none()
    {
        gate.preapprovals
            .add_approved(gate.policy().verdicts(&terms.approved, &gate.machine));
    }
    files::watcher::start(&gate)?;
    drop(earlier);
    let linked = Arc::clone(&gate);
    let link = std::thread::Builder::new().spawn(move || link::maintain(&linked, &*connect))?;

    let (receiving, callers) = (Arc::clone(&gate), listener.clone());
    std::thread::Builder::new().spawn(move || {
        if is_successor {
            tracer.take_over();
        }
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| {
            receiving.receive(&listener, &children, tracer)
        }));
        // With nobody to answer them, the run's calls would wait for ever.
        if let Ok(Err(error)) = outcome {
            let _ = writeln!(
                io::stderr(),
                "wardend: cannot receive the run's calls: {error}"
            );
        }
        process::exit_now(1)
    })?;

    // The keeper takes a closed lifeline for a lost guard, so the guard outlasts it.
    while poll([readable(&keeper_exit)], None)?[0].is_empty() {}
    // If it was killed, the others live until `warden` ends them, and what they write till then is the run's.
    callers.await_desertion(LAST_WRITES);
    gate.close_ports();
    gate.learner.iter().for_each(Learner::flush);
    gate.files.iter().for_each(|files| files.end(&gate));
    gate.link.end();
    let _ = link.join();
    Ok(())
}
