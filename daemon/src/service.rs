//! `wardend serve`: takes the lock, opens the journal and the socket, and takes over from the daemon before.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rustix::process::{Resource, Rlimit};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{Channel, Mode, Reply, text};
use warden_sys::signals::Mask;
use warden_sys::{Waker, manager, poll, process, readable, socket};

use crate::health::Health;
use crate::journald::Journald;
use crate::phone::{self, Phone};
use crate::recorder::Recorder;
use crate::recruits::Recruiter;
use crate::rules::{self, Rules};
use crate::shelf::Shelf;
use crate::state::{Daemon, State};
use crate::{bus, custody, log, rounds};

/// The name under which systemd hands over the socket. Any other name is a run's.
const SOCKET: &str = "socket";
/// How long a unit that cannot start tells its clients why, before systemd has it try again.
const APOLOGY: Duration = Duration::from_secs(3);

fn make_folder(path: &Path, mode: u32) -> Result<()> {
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(path);
    made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot make {}", text::path(path)))
}

fn listen(socket: &Path, mode: u32) -> Result<UnixListener> {
    // We hold the lock, so a socket that is there was left by a daemon that died.
    let _ = fs::remove_file(socket);
    let listener = socket::by_short_name(socket, UnixListener::bind)
        .with_context(|| format!("cannot listen at {}", text::path(socket)))?;
    fs::set_permissions(socket, Permissions::from_mode(mode))?;
    Ok(listener)
}

/// The system policy, if the service would start with it and with its keys as they are.
pub fn examine() -> Result<Rules> {
    custody::ensure_private_journal(&Path::new(places::SYSTEM_STATE).join(places::JOURNAL_FILE))?;
    custody::ensure_secret(&Path::new(places::SYSTEM_STATE).join(phone::DEVICES_FILE))?;
    rules::read(Mode::System)
}

fn open(
    mode: Mode,
    state: &Path,
    runtime: &Path,
    stored: Option<Vec<(String, OwnedFd)>>,
) -> Result<Arc<Daemon>> {
    let (rules, policy_error) = match mode {
        Mode::System => (examine()?, None),
        // A user's launcher reports a bad policy itself, and the user's cards and journal stay in reach.
        Mode::User => rules::read(mode).map_or_else(
            |error| (Rules::default(), Some(format!("{error:#}"))),
            |rules| (rules, None),
        ),
    };
    let is_unit = stored.is_some();
    let journald = is_unit.then(Journald::start).and_then(|started| {
        started
            .inspect_err(|error| log(format_args!("entries will not reach journald: {error}")))
            .ok()
    });
    let health = Health::open(state);
    let recorder = Recorder::open(&state.join(places::JOURNAL_FILE), &rules, journald)?;
    health.inspect(&recorder);
    let daemon = Arc::new(Daemon {
        mode,
        is_unit,
        started: Timestamp::now(),
        began: Instant::now(),
        kept_runs: Shelf::open(runtime.join("runs"))?,
        kept_cards: Shelf::open(runtime.join("cards"))?,
        recorder,
        health,
        state: Mutex::new(State {
            rules,
            policy_error,
            phone: Phone::open(mode, state),
            ..State::default()
        }),
        recruiter: Recruiter::new(is_unit),
        changed: Condvar::new(),
        alarm: Waker::new()?,
        relay_bell: Arc::new(Waker::new()?),
    });
    daemon.restore_runs(stored.unwrap_or_default())?;
    daemon.restore_cards()?;
    Ok(daemon)
}

/// Without this a client would hang on systemd's socket, and never learn what is wrong.
fn apologise(listener: &UnixListener, error: &anyhow::Error) {
    let (problem, end) = (
        text::visible(format!("it cannot start: {error:#}")),
        Instant::now() + APOLOGY,
    );
    manager::report(&problem);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        if poll([readable(listener)], Some(left)).is_ok_and(|[ready]| !ready.is_empty())
            && let Ok((stream, _)) = listener.accept()
        {
            let _ = Channel::new(stream).send(&Reply::Error(problem.clone()));
        }
    }
}

pub fn serve(as_user: bool, detach: bool) -> Result<()> {
    let mode = if as_user || !rustix::process::geteuid().is_root() {
        Mode::User
    } else {
        Mode::System
    };
    let (state, runtime, mut handed): (PathBuf, PathBuf, _) = match mode {
        Mode::System => (
            places::SYSTEM_STATE.into(),
            places::SYSTEM_RUNTIME.into(),
            manager::handed_descriptors()?,
        ),
        Mode::User => {
            UserFolders::find().map(|user| (user.state.clone(), user.state, Vec::new()))?
        }
    };
    let activated = handed
        .extract_if(.., |(name, _)| name == SOCKET)
        .next()
        .map(|(_, fd)| UnixListener::from(fd));
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    );
    make_folder(&state, 0o700)?;
    let lock = File::create(state.join("lock"))
        .with_context(|| format!("cannot write in {}", text::path(&state)))?;
    match lock.try_lock() {
        // Two were started at once, and the other one serves.
        Err(TryLockError::WouldBlock) if detach => return Ok(()),
        Err(TryLockError::WouldBlock) => bail!("another wardend is serving {}", text::path(&state)),
        locked => locked?,
    }
    make_folder(&runtime, if mode == Mode::System { 0o755 } else { 0o700 })?;
    Mask::block(&rounds::SIGNALS)?;
    let daemon = open(
        mode,
        &state,
        &runtime,
        activated.is_some().then_some(handed),
    )
    .inspect_err(|error| {
        activated
            .iter()
            .for_each(|listener| apologise(listener, error))
    })?;

    let socket = runtime.join(places::SOCKET_NAME);
    let listener = activated.map_or_else(
        || listen(&socket, if mode == Mode::System { 0o666 } else { 0o600 }),
        Ok,
    )?;
    listener.set_nonblocking(true)?;
    if detach {
        if process::fork()?.is_some() {
            process::exit_now(0);
        }
        rustix::process::setsid()?;
        std::env::set_current_dir("/")?;
        process::drop_inherited_descriptors()?;
    }
    if mode == Mode::System {
        bus::start(&daemon)?;
    }
    phone::start(&daemon)?;
    log(format_args!("serving at {}", text::path(&socket)));
    let result = rounds::make(&daemon, &listener, detach.then_some(&socket));
    if !daemon.is_unit {
        let _ = fs::remove_file(socket);
    }
    daemon.health.inspect(&daemon.recorder);
    // No thread is left half-way through a change to a run or a card.
    std::mem::forget(daemon.lock());
    result.and(daemon.recorder.close())
}
