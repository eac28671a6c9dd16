//! `warden run`: prepares the guard, starts the processes of a run, and registers it.
//!
//! ```text
//! warden (launcher) ─ gate (user mode only) ─ keeper ─ the command
//! ```
//!
//! A user's gate is an ancestor of the command because Yama lets it trace only its descendants.

mod authorities;
mod cards;
mod ceilings;
mod confine;
mod dropped;
mod engine;
mod environment;
mod floor;
mod java;
mod keeper;
mod learning;
mod messages;
mod namespaces;
mod notices;
mod relay;
mod shared_folders;
mod spares;
mod supervise;
mod view;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use warden_client::kernel::{check_tracing, landlock_abi};
use warden_client::output::say;
use warden_client::project::Project;
use warden_client::terminal::Terminal;
use warden_gate::{GateArgs, Namespace, Origin};
use warden_host::layers::Layers;
use warden_host::trust::WorkspacePolicy;
use warden_host::{as_path, bytes_of};
use warden_layer::Layer;
use warden_policy::Policy;
use warden_protocol::mask::masked;
use warden_protocol::{
    Ceilings, Channel, Client, GateFeatures, Launch, Mode, Reply, Request, Setup, daemon, exit,
    places, text, unexpected,
};
use warden_sys::signals::{Mask, Signals};
use warden_sys::{Pid, creds, process, socket};
use warden_undo::Store;

use self::cards::RunCards;
use self::ceilings::KernelLimits;
use self::confine::Confinement;
pub use self::environment::Environment;
use self::keeper::{Keeper, OwnFolders};
use self::messages::{KeeperReport, KeeperRequest};
use self::relay::{Pty, Relay};
use self::shared_folders::SharedFolders;
pub use self::supervise::Ending;
use self::supervise::{Keeping, Supervisor};
use crate::cli::{self, Files};
use crate::harness;
use crate::trust::{self, review};

/// The layers for this run. On a terminal, the owner is asked about a workspace policy that widens.
fn layers(project: &mut Project, client: &mut Client, is_interactive: bool) -> Result<Layers> {
    let system = if client.welcome.mode == Mode::System {
        daemon::system_policy(client)?
    } else {
        None
    };
    let mut layers = project.layers(system.clone())?;
    if !is_interactive
        || !layers
            .workspace
            .as_ref()
            .is_some_and(WorkspacePolicy::needs_trust)
    {
        return Ok(layers);
    }
    // Nobody is asked to trust a policy that does not compile.
    project.compile(&layers.sources)?;
    if let Some(workspace) = &mut layers.workspace
        && review(workspace)? == Some(true)
    {
        trust::grant(workspace)?;
        layers = project.layers(system)?;
    }
    // The daemon does not keep a silent client waiting for as long as an owner may think.
    *client = daemon::connect()?;
    Ok(layers)
}

/// In a user's gate process: waits for the run to be registered, then guards it.
fn become_gate(
    mut launcher: Channel,
    setup: Setup,
    policy: Policy,
    namespace: Option<Namespace>,
) -> Result<()> {
    rustix::process::setsid()?;
    process::drop_inherited_descriptors()?;
    creds::drop_privileges()?;
    policy.prepare();
    let run = launcher.receive()?;
    let [listener, lifeline] = launcher.descriptors()?;
    drop(launcher);
    let keeper = socket::peer(&lifeline)?.pid;
    warden_gate::serve(GateArgs {
        run,
        mode: Mode::User,
        setup,
        policy: Origin::Compiled(policy.into()),
        listener,
        notes: warden_sys::ledger::create()?,
        keeper,
        lifeline: Some(lifeline),
        namespace,
        connect: Box::new(|| Ok(daemon::connect()?.channel)),
    })
}

fn memory_file(setup: &Setup) -> Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create(
        "warden-setup",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    file.write_all(&serde_json::to_vec(setup)?)?;
    Ok(file.into())
}

/// Fails with the name of whatever this kernel lacks.
pub fn probe() -> Result<u8> {
    let landlock = landlock_abi()?;
    // The installer asks as root, before the service is there.
    if rustix::process::geteuid().is_root() || places::system_service_installed() {
        check_tracing(Mode::System)?;
    } else {
        check_tracing(Mode::User)?;
    }
    creds::drop_privileges()?;
    confine::install_filter(&warden_gate::traps::allow_all())?;
    say(format_args!(
        "this kernel has seccomp notification and Landlock ABI {landlock}"
    ));
    Ok(0)
}

/// What becomes of a call that needs the owner.
#[derive(Clone, Copy, PartialEq)]
pub enum Attendance {
    /// It waits for its card.
    Present,
    /// It is refused at once, and its card is kept.
    Away,
    /// It is refused, and has no card.
    Never,
}

/// What is to be run, and how.
pub struct Plan {
    pub command: Vec<OsString>,
    pub project: Project,
    pub files: Files,
    /// The isolated run in whose layer this one goes on.
    pub resume: Option<String>,
    pub attendance: Attendance,
    pub ceilings: Ceilings,
    /// Present in learn mode: the file in which the gate notes what the policy objects to.
    pub lessons: Option<PathBuf>,
    pub narrowing: Option<Narrowing>,
}

/// What a contract changes about a launch, beside the terms in its context.
pub struct Narrowing {
    pub environment: warden_client::contract_run::Variables,
    /// The command's output and errors.
    pub streams: [OwnedFd; 2],
}

pub fn run(options: cli::Run) -> Result<u8> {
    let mut project = Project::running(&options.command, &options.choice)?;
    project.context.passed.clone_from(&options.pass);
    let plan = Plan {
        project,
        ceilings: options.ceilings(),
        command: options.command,
        files: if options.isolated || options.resume.is_some() {
            Files::Isolated
        } else {
            options.files
        },
        resume: options.resume,
        attendance: match (options.non_interactive, options.away) {
            (true, _) => Attendance::Never,
            (_, true) => Attendance::Away,
            _ => Attendance::Present,
        },
        lessons: None,
        narrowing: None,
    };
    Ok(launch(plan)?.supervise()?.pass_on())
}

/// Starts the command. The caller must have one thread.
pub fn launch(plan: Plan) -> Result<Supervisor> {
    let Plan {
        command,
        mut project,
        files,
        resume,
        attendance,
        ceilings,
        lessons,
        narrowing,
    } = plan;
    let is_interactive = attendance != Attendance::Never;
    let mut client = daemon::connect()?;
    if let Some(run) = &client.welcome.inside {
        bail!("this is inside run {run} already, and runs do not nest");
    }
    let mode = client.welcome.mode;
    let landlock = landlock_abi()?;
    check_tracing(mode)?;
    // It is made while the policy is read.
    let namespace = match mode {
        Mode::User => Some(Namespace::begin()?),
        Mode::System => None,
    };
    project
        .user
        .create_state()
        .with_context(|| format!("cannot make {}", text::path(&project.user.state)))?;

    project.context.masks_files = files != Files::Kernel;
    project.context.is_isolated = files == Files::Isolated;
    let mut layers = layers(&mut project, &mut client, is_interactive)?;
    let mut policy = project.compile(&layers.sources)?;
    let secret_files = environment::secret_files(&policy)?;
    if !secret_files.is_empty() {
        project.context.sealed.extend(secret_files);
        policy = project.compile(&layers.sources)?;
    }

    let limits = KernelLimits::new(&policy, &ceilings)?;
    let (mut environment, network) = Environment::prepare(&policy)?;
    if let Some(narrowing) = &narrowing {
        environment.narrow(&narrowing.environment, &project.context);
    }
    let adapted_command = harness::adapt(&command, &project.context, &mut environment)?;
    if let Some(workspace) = &mut layers.workspace {
        workspace.remember()?;
    }

    let mut readable = BTreeSet::from([bytes_of(&environment.folder)]);
    if lessons.is_some() {
        readable.extend(learning::floor(&project, &layers, &policy)?);
    }
    let (floor, view) = if files == Files::Isolated {
        let view = view::build(&view::Request {
            policy: &policy,
            state: &project.user.state,
            user_policy: &project.user_policy,
            resume: resume.as_deref(),
            folder: &project.folder,
            programs: floor::programs_as_spelt(&policy, &command[0]),
            own_folder: &environment.folder,
        });
        // The view has its own copy by now.
        let _ = std::fs::remove_dir_all(&environment.folder);
        let view = view?;
        (floor::for_view(&view.layer.header, landlock), Some(view))
    } else {
        let state = &project.user.state;
        (
            floor::prepare(
                &policy,
                &project.facts,
                landlock,
                files,
                &command[0],
                readable,
                state,
            )?,
            None,
        )
    };
    let mut notices = notices::gather(&project, &policy, &layers, &floor, landlock);
    let shared_folders = SharedFolders::find();
    // The keeper inherits these, and so they stay open until the run ends.
    let _held = shared_folders.hold(&floor.floor);
    if let Some(workspace) = &project.context.workspace {
        notices.extend(shared_folders.notice(workspace, files));
    }
    notices.extend(environment.notices.clone());
    notices.extend(view.iter().flat_map(|view| view.notices.clone()));
    let withheld = environment.withheld.clone();

    let learning = match lessons {
        Some(file) => Some(learning::prepare(
            &project,
            &mut layers,
            &mut policy,
            &file,
        )?),
        None => None,
    };
    // A contract's output goes to pipes, so it needs the terminal only for cards.
    let terminal = if is_interactive || narrowing.is_none() {
        Terminal::find()?
    } else {
        None
    };
    let pty = terminal
        .as_ref()
        .map(Pty::like)
        .transpose()
        .context("cannot make a pty for the run")?;
    let launch = Launch {
        command: masked(&text::command_line(
            &command.iter().map(bytes_of).collect::<Vec<_>>(),
        )),
        agent: warden_policy::builtin::agent_of(policy.context()),
        folder: text::path(&project.folder),
        workspace: project.context.workspace.as_ref().map(text::visible),
        terminal: terminal.is_some() && is_interactive,
        learning: learning.is_some(),
        kernel_files: files == Files::Kernel,
        isolated: files == Files::Isolated,
        away: attendance == Attendance::Away,
        state_home: Some(project.state_home()),
    };
    let namespace = namespace.and_then(Namespace::ready);
    let has_namespace = namespace.is_some();
    let setup = Setup {
        context: project.context,
        sources: layers.sources,
        user_policy: bytes_of(project.user_policy),
        state: bytes_of(project.user.state),
        interactive: is_interactive,
        landlock,
        brokered: floor.brokered.clone(),
        isolated: view.as_ref().map(|view| view.setup.clone()),
        own_folders: floor
            .private_tmp
            .iter()
            .chain([&environment.folder])
            .map(bytes_of)
            .collect(),
        network,
        shares_network: mode == Mode::User && !has_namespace,
        ceilings,
        learning,
    };

    // From here on no signal may end the launcher before it has put the terminal back.
    let mask = Mask::block(&supervise::SIGNALS)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let (mut to_keeper, from_launcher) = Channel::pair()?;
    let (to_gate, gate_end) = Channel::pair()?;
    let (mounts, layer) = view.map(|view| (view.mounts, view.layer)).unzip();
    let confinement = Confinement {
        command: adapted_command,
        environment,
        floor,
        rules: warden_gate::traps::rules(&setup, mode),
        mask,
        streams: narrowing.map(|narrowing| narrowing.streams),
    };
    let Some(child) = process::fork()? else {
        drop((client, to_keeper, to_gate));
        let keeper = Keeper {
            launcher: from_launcher,
            mounts,
            terminal,
            has_keyboard: pty.as_ref().is_some_and(|pty| pty.has_keyboard),
            slave: pty.map(|pty| pty.slave),
        };
        // In user mode this process becomes the gate, and its child the keeper.
        let keeper_pid = match mode {
            Mode::User => process::fork(),
            Mode::System => Ok(None),
        };
        let result = match keeper_pid {
            Ok(None) => {
                drop((gate_end, namespace));
                keeper.keep(confinement)
            }
            Ok(Some(_)) => {
                drop((keeper, confinement));
                become_gate(gate_end, setup, policy, namespace)
            }
            Err(error) => Err(error.into()),
        };
        process::exit_now(match result {
            Ok(()) => 0,
            Err(_) => exit::GUARD_FAILED.into(),
        });
    };
    let own_folders = OwnFolders::of(&confinement);
    drop((from_launcher, gate_end, confinement, namespace, mounts));
    // Freeing these would copy each page that they lie on, since those are now shared with the child.
    std::mem::forget(project.facts);
    let policy: &'static Policy = Box::leak(policy.into());

    let signals = Signals::catch(&supervise::SIGNALS)?;
    let store = Store::new(as_path(&setup.state));
    let dropped = store.drop_list().skip_earlier();
    let own_gate = (mode == Mode::User).then_some((child, to_gate));
    let registered = register(
        &mut client,
        &mut to_keeper,
        launch.clone(),
        own_gate,
        &setup,
        &mut notices,
    );
    let (run, command, features) = registered.inspect_err(|_| {
        process::kill_descendants();
        own_folders.remove();
        if let Some(layer) = layer.as_ref().filter(|_| resume.is_none()) {
            let _ = Layer::remove(&layer.folder);
        }
    })?;
    if let Some(layer) = &layer {
        layer
            .add_run(&run)
            .inspect_err(|_| process::kill_descendants())?;
    }
    let features = GateFeatures {
        has_namespace: has_namespace || features.has_namespace,
    };
    limits.apply(command);
    say(notices::banner(&run, mode, &launch, &setup, &withheld));
    for notice in notices::limits(&setup, features).chain(notices) {
        say(notice);
    }
    let relay = terminal.zip(pty).map(|(terminal, pty)| {
        Relay::new(
            terminal,
            pty,
            is_interactive.then(|| RunCards::new(&run, launch.away)),
        )
    });
    // Only now, so that the command's first words come after ours and find the terminal ready.
    // A keeper that has gone by now is the supervisor's to notice.
    let _ = to_keeper.send(&KeeperRequest::Start(features));
    let keeping = match layer {
        Some(layer) => Keeping::Layer(layer.into(), policy),
        None if setup.brokered.is_some() => Keeping::Undo(store),
        None => Keeping::Nothing,
    };
    Ok(Supervisor {
        run,
        command,
        keeping,
        dropped,
        client,
        keeper: to_keeper,
        own_folders,
        signals,
        relay,
    })
}

/// Passes the listener of the confined process to the daemon, and to a gate of our own.
fn register(
    client: &mut Client,
    keeper: &mut Channel,
    launch: Launch,
    own_gate: Option<(Pid, Channel)>,
    setup: &Setup,
    notices: &mut Vec<String>,
) -> Result<(String, Pid, GateFeatures)> {
    let command = match keeper
        .receive()
        .context("the run's first process ended at once")?
    {
        KeeperReport::Confined(pid) => pid,
        KeeperReport::Failed(problem) => bail!(problem),
        _ => return Err(unexpected().into()),
    };
    let [listener, lifeline] = keeper.descriptors()?;
    let request = Request::Launch {
        launch,
        gate: own_gate.as_ref().map(|(pid, _)| *pid),
    };
    let reply = daemon::insist(
        client,
        &request,
        &[
            listener.as_fd(),
            lifeline.as_fd(),
            memory_file(setup)?.as_fd(),
        ],
    )?;
    let Reply::Launched {
        run,
        notices: of_service,
        features,
    } = reply
    else {
        return Err(unexpected().into());
    };
    notices.extend(of_service);
    ensure!(command > 1, "the run has no process");
    if let Some((_, gate)) = own_gate {
        gate.send_with(&run, &[listener.as_fd(), lifeline.as_fd()])?;
    }
    Ok((run, command, features))
}
