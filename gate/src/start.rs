//! Builds the gate's parts, and keeps them going until the run has ended.

use crate::git::{HookStashes, Intents, OwnWork};
use crate::secrets::{Confidants, Secrets};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use serde::{Deserialize, Serialize};
use warden_host::Machine;
use warden_protocol::{Channel, GATE_NAME, Mode, Setup};
use warden_sys::notify::Listener;
use warden_sys::signals::Signals;
use warden_sys::{Pid, affinity, poll, process, readable};

use crate::approvals::Approvals;
use crate::ceilings::Watch;
use crate::checkpoints::Checkpoints;
use crate::commands::CommandHandler;
use crate::connect::Connector;
use crate::containers::Containers;
use crate::controls::Controls;
use crate::databases::{OwnServers, Postponed};
use crate::dispatcher::Dispatcher;
use crate::files::backend::FileBackend;
use crate::files::broker::Broker;
use crate::files::isolated::Isolated;
use crate::files::kernel::Kernel;
use crate::files::view::View;
use crate::grant_store::GrantStore;
use crate::harness::Harness;
use crate::inbox::Inbox;
use crate::inside::Inside;
use crate::ipc::Ipc;
use crate::learning::Learner;
use crate::link::{self, Link};
use crate::net::{Namespace, Net};
use crate::notes::{Note, Notes};
use crate::outreach::Outreach;
use crate::pause::Pauser;
use crate::programs::Programs;
use crate::receivers::Receivers;
use crate::reporter::Reporter;
use crate::rules::{Origin, Rules};
use crate::run::Run;
use crate::sends::Sender;
use crate::signals::waits::Waits;
use crate::sockets::UnixSockets;
use crate::support::forever;
use crate::tracer::Tracer;
use crate::workers::Workers;
use crate::{diagnostics, traps};

/// How long the gate waits for the processes of a run whose keeper was killed.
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

/// When the run began. Its first gate notes that.
#[derive(Serialize, Deserialize)]
struct Began((i64, u32));

impl Note for Began {
    const TOPIC: &str = "began";
}

/// Each call that waits holds a few descriptors.
fn raise_descriptor_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
}

/// The parts that reach a decision, which all the others use.
fn build_approvals(
    run: &'static Run,
    policy: Origin,
    notes: &'static Notes,
    workers: &'static Workers,
) -> Result<&'static Approvals> {
    let link = forever(Link::new()?);
    let rules = forever(Rules::new(policy, run, notes, link)?);
    let view = forever(View::new(run, notes)?);
    let grants = forever(GrantStore::new(notes)?);
    let learner = match &run.setup.learning {
        Some(learning) => Some(forever(Learner::new(learning, rules, link)?)),
        None => None,
    };
    // A user can sign a manifest alone, so under a lock it is one more grant that does not count.
    if let Some(terms) = &run.setup.context.terms
        && !run.is_taken_over
        && rules.policy().lock().is_none()
    {
        grants
            .lock()
            .announce_contract(rules.policy().verdicts(&terms.approved, view.facts()));
    }
    let reporter = forever(Reporter::new(run, link, workers));
    Ok(forever(Approvals {
        run,
        rules,
        view,
        grants,
        link,
        reporter,
        harness: forever(Harness::new(run, notes)?),
        inbox: forever(Inbox::new(notes)?),
        secrets: forever(Secrets::new(run, view, notes)?),
        confidants: forever(Confidants::new(run, notes)?),
        learner,
    }))
}

/// The parts that pause the run, keep its checkpoints and watch its ceilings.
fn build_controls(
    approvals: &'static Approvals,
    files: &'static dyn FileBackend,
    notes: &'static Notes,
) -> Result<&'static Controls> {
    let Approvals {
        run,
        rules,
        link,
        harness,
        inbox,
        ..
    } = *approvals;
    let pauser = forever(Pauser::new(run.keeper));
    let checkpoints = forever(Checkpoints {
        run,
        rules,
        link,
        files,
        pauser,
        inbox,
        last_for_folder: Default::default(),
        layer_turn: Default::default(),
    });
    Ok(forever(Controls {
        checkpoints,
        ceilings: forever(Watch::new(approvals, pauser, notes)?),
        harness,
        notes,
        pause: Default::default(),
    }))
}

/// The parts that serve calls.
fn build_dispatcher(
    approvals: &'static Approvals,
    notes: &'static Notes,
    workers: &'static Workers,
    stashes: &'static HookStashes,
    namespace: Option<Namespace>,
    listener: Listener,
) -> Result<Dispatcher> {
    let Approvals {
        run, rules, view, ..
    } = *approvals;
    let waits = forever(Waits::default());
    let files: &'static dyn FileBackend = match (&run.setup.brokered, &run.setup.isolated) {
        (Some(floor), _) => Broker::start(floor, approvals, notes, workers, waits)?,
        (None, Some(isolated)) => Isolated::start(isolated, approvals, workers)?,
        (None, None) => forever(Kernel { rules, view }),
    };
    let controls = build_controls(approvals, files, notes)?;
    let net = forever(Net::new(namespace, approvals, controls.ceilings, notes)?);
    let unix = forever(UnixSockets::new(approvals));
    let own_databases = forever(OwnServers { approvals, net });
    // Only now, since a contract's yes had to be announced for all that its command might ask.
    view.facts().consult_on_databases(|| own_databases.exist());
    let databases = forever(Postponed::new(own_databases, notes)?);
    let outreach = forever(Outreach {
        run,
        approvals,
        workers,
        ipc: Ipc::new(run.keeper, notes)?,
    });
    let connector = forever(Connector {
        unix,
        net,
        containers: forever(Containers::new(approvals, controls, net, notes)),
        inside: forever(Inside {
            approvals,
            controls,
        }),
        databases,
        waits,
        floor_covers_sockets: run.setup.landlock >= traps::SCOPES_SOCKETS && net.is_apart(),
    });
    if run.setup.brokered.is_some() {
        view.facts().consult(forever(OwnWork { approvals, files }));
    }
    let intents = forever(Intents {
        approvals,
        files,
        stashes,
    });
    let programs = forever(Programs::new(
        approvals,
        controls.checkpoints,
        intents,
        databases,
    ));
    let tracer = Tracer::new(approvals, programs, workers, waits)?;
    let sender = forever(Sender { unix, net, waits });
    Ok(Dispatcher {
        receivers: forever(Receivers::new(
            listener,
            rules,
            waits,
            tracer.starts,
            files,
        )?),
        workers,
        tracer,
        files,
        outreach,
        net,
        connector,
        sender,
        ceilings: controls.ceilings,
    })
}

/// With nobody to answer them, the run's calls would wait for ever. So the gate ends if this does.
fn receive_calls(mut dispatcher: Dispatcher, children: &Signals) -> ! {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        dispatcher.tracer.take_over();
        dispatcher.receive(children)
    }));
    if let Ok(Err(error)) = outcome {
        let _ = writeln!(
            io::stderr(),
            "wardend: cannot receive the run's calls: {error}"
        );
    }
    process::exit_now(1)
}

/// Guards the run until its keeper has gone. The caller must have one thread.
pub fn serve(args: GateArgs) -> Result<()> {
    let GateArgs {
        run: id,
        mode,
        setup,
        policy,
        listener,
        notes,
        keeper,
        lifeline,
        namespace,
        connect,
    } = args;
    rustix::thread::set_name(GATE_NAME)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    diagnostics::start()?;
    raise_descriptor_limit();
    affinity::all_cpus();
    let children = Signals::catch(&[libc::SIGCHLD])?;
    let keeper_exit = process::open(keeper)?;

    let notes = forever(Notes::open(notes)?);
    let listener = Listener::new(listener, notes.ledger()?);
    let earlier = notes.read::<Began>()?.pop();
    let is_taken_over = earlier.is_some();
    let began = earlier.map_or_else(Machine::now, |Began(time)| time);
    if is_taken_over {
        listener.fail_abandoned(libc::EINTR);
    } else {
        notes.add(&Began(began))?;
    }
    tracing::info!(run = id, keeper, is_taken_over, "the gate starts");

    let run = forever(Run {
        id,
        mode,
        setup,
        keeper,
        began,
        is_taken_over,
        lifeline,
    });
    let workers = forever(Workers::default());
    let approvals = build_approvals(run, policy, notes, workers)?;
    let Approvals {
        rules,
        link,
        learner,
        ..
    } = *approvals;
    let stashes = forever(HookStashes::new(approvals));
    let dispatcher = build_dispatcher(
        approvals,
        notes,
        workers,
        stashes,
        namespace,
        listener.clone(),
    )?;
    let Dispatcher { files, net, .. } = dispatcher;

    let controls = dispatcher.connector.inside.controls;
    let containers = dispatcher.connector.containers;
    let commands = CommandHandler {
        stashes,
        controls,
        workers,
        run,
        rules,
        files,
        net,
        learner,
    };
    let link_thread = thread::Builder::new()
        .spawn(move || link::maintain(link, &run.id, &commands, &*connect))?;
    thread::Builder::new().spawn(move || receive_calls(dispatcher, &children))?;

    if is_taken_over && let Err(error) = controls.take_over() {
        tracing::warn!(%error, "the run is not paused again");
    }
    if let Err(error) = containers.take_over() {
        tracing::warn!(%error, "the run's containers are not looked after");
    }
    controls.ceilings.start()?;

    // The keeper takes a closed lifeline for a lost guard, so the guard outlasts it.
    while poll([readable(&keeper_exit)], None)?[0].is_empty() {}
    // If it was killed, the others live until `warden` ends them, and what they write till then is the run's.
    listener.await_desertion(LAST_WRITES);
    tracing::info!("the run has ended");
    net.close_ports();
    containers.end();
    if let Some(learner) = learner {
        learner.flush();
    }
    stashes.flush();
    files.end();
    link.end();
    let _ = link_thread.join();
    Ok(())
}
