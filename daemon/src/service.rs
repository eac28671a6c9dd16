//! `wardend serve`: takes the lock, opens the journal and the socket, and runs the main loop.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rustix::process::{Resource, Rlimit};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{Mode, text};
use warden_sys::signals::Signals;
use warden_sys::{Bell, poll, process, readable, socket};

use crate::recorder::Recorder;
use crate::state::{Caller, Daemon, State};
use crate::{log, rules, session};

/// How long a daemon that was started on demand stays with nothing to do.
const IDLE: Duration = Duration::from_secs(60);
/// How often processes that hold no connection are looked for.
const PATROL: Duration = Duration::from_millis(500);

fn make_folder(path: &Path, mode: u32) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(mode).create(path);
    made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot make {}", text::path(path)))
}

fn listen(socket: &Path, mode: u32) -> Result<UnixListener> {
    // We hold the lock, so a socket that is there was left by a daemon that died.
    let _ = fs::remove_file(socket);
    let listener = socket::by_short_name(socket, UnixListener::bind)
        .with_context(|| format!("cannot listen at {}", text::path(socket)))?;
    fs::set_permissions(socket, Permissions::from_mode(mode))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub fn serve(as_user: bool, detach: bool) -> Result<()> {
    let mode = if as_user || !rustix::process::geteuid().is_root() { Mode::User } else { Mode::System };
    let (state, runtime): (PathBuf, PathBuf) = match mode {
        Mode::System => (places::SYSTEM_STATE.into(), places::SYSTEM_RUNTIME.into()),
        Mode::User => UserFolders::find().map(|user| (user.state.clone(), user.state))?,
    };
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    make_folder(&state, 0o700)?;
    let lock = File::create(state.join("lock"))
        .with_context(|| format!("cannot write in {}", text::path(&state)))?;
    match lock.try_lock() {
        // Two were started at once, and the other one serves.
        Err(TryLockError::WouldBlock) if detach => return Ok(()),
        Err(TryLockError::WouldBlock) => bail!("another wardend is serving {}", text::path(&state)),
        locked => locked?,
    }

    // A user's launcher reports a bad policy itself, and the user's cards and journal stay in reach.
    let (rules, policy_error) = match rules::read(mode) {
        Err(error) if mode == Mode::User => (rules::Rules::default(), Some(format!("{error:#}"))),
        rules => (rules?, None),
    };
    make_folder(&runtime, if mode == Mode::System { 0o755 } else { 0o700 })?;
    make_folder(&runtime.join("runs"), 0o700)?;
    let daemon = Arc::new(Daemon {
        mode,
        started: Timestamp::now(),
        began: Instant::now(),
        runs_folder: runtime.join("runs"),
        recorder: Recorder::open(&state.join(places::JOURNAL_FILE), rules.journal_size)?,
        state: Mutex::new(State { rules, policy_error, ..State::default() }),
        recruiter: Default::default(),
        changed: Condvar::new(),
        alarm: Bell::new()?,
    });
    daemon.restore_runs()?;
    let socket = runtime.join(places::SOCKET_NAME);
    let listener = listen(&socket, if mode == Mode::System { 0o666 } else { 0o600 })?;
    if detach {
        if process::fork()?.is_some() {
            process::exit_now(0);
        }
        rustix::process::setsid()?;
        std::env::set_current_dir("/")?;
        process::drop_inherited_descriptors()?;
    }
    log(format_args!("serving at {}", text::path(&socket)));
    let result = main_loop(&daemon, &listener, &socket, detach);
    let _ = fs::remove_file(socket);
    result.and(daemon.recorder.sync())
}

/// Ends every run, and waits a moment for their last events.
fn shut_down(daemon: &Daemon) {
    daemon.lock().runs.values_mut().for_each(|live| live.stop());
    drop(daemon.wait(Duration::from_secs(5), |state| state.runs.values().all(|live| live.is_over)));
}

fn main_loop(
    daemon: &Arc<Daemon>,
    listener: &UnixListener,
    socket: &Path,
    exits_when_idle: bool,
) -> Result<()> {
    let signals = Signals::catch(&[libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGCHLD])?;
    let mut last_busy = Instant::now();
    loop {
        daemon.alarm.silence();
        daemon.tend_runs();
        // Not while a run is starting, which needs the CPU.
        if daemon.mode == Mode::System
            && daemon.lock().runs.values().all(|live| live.link.is_attached() || live.is_over)
        {
            daemon.recruiter.replenish();
        }
        let (cards_due, sync_due) = (daemon.expire_cards(), daemon.recorder.tick());
        let state = daemon.lock();
        let has_clients = !(state.runs.is_empty() && state.connections.is_empty());
        if has_clients || !state.cards.is_empty() {
            last_busy = Instant::now();
        }
        let patrols = exits_when_idle || state.runs.values().any(|live| !live.link.is_attached());
        drop(state);
        if exits_when_idle && (last_busy.elapsed() > IDLE || !(has_clients || socket.exists())) {
            return Ok(());
        }

        let due = [cards_due, sync_due, patrols.then(|| Instant::now() + PATROL)].into_iter().flatten().min();
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
        poll([readable(listener), readable(&signals), readable(&daemon.alarm)], timeout)?;
        while let Ok((stream, _)) = listener.accept() {
            last_busy = Instant::now();
            if let Err(error) = session::accept(daemon, stream) {
                log(format_args!("cannot serve a client: {error:#}"));
            }
        }
        match signals.take() {
            Some(libc::SIGCHLD) => while let Ok(Some(_)) = process::next_change() {},
            Some(libc::SIGHUP) => {
                let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
                let us = Caller(socket::Peer {
                    pid: process::own_id(),
                    uid: ids.0,
                    gid: ids.1,
                    groups: Vec::new(),
                });
                daemon.reload(&us);
                daemon
                    .lock()
                    .policy_error
                    .iter()
                    .for_each(|error| log(format_args!("kept the last good policy: {error}")));
            }
            Some(_) => {
                shut_down(daemon);
                return Ok(());
            }
            None => {}
        }
    }
}
