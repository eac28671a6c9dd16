//! `wardend serve`: takes the lock, opens the parts and the socket, and serves until it is to exit.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit};
use warden_protocol::places::{self, UserFolders};
use warden_protocol::{Channel, Mode, Reply, machine_name, text};
use warden_sys::signals::Mask;
use warden_sys::{manager, poll, process, readable, socket};

use crate::bus;
use crate::caller::{ROOT, own_uid};
use crate::parts::Parts;
use crate::server::event_loop;
use crate::util::log;

/// The name under which systemd hands over the socket. Any other name is a run's.
const SOCKET_FD_NAME: &str = "socket";
/// How long a unit that cannot start tells its clients why, before systemd has it try again.
const FAILURE_REPORT_TIME: Duration = Duration::from_secs(3);
const UMASK: u32 = 0o077;
const PRIVATE_FOLDER: u32 = 0o700;

/// Where the daemon of one mode keeps its files, and who may reach its socket.
struct Layout {
    state: PathBuf,
    runtime: PathBuf,
    runtime_permissions: u32,
    socket_permissions: u32,
}

impl Layout {
    fn of(mode: Mode) -> Result<Self> {
        Ok(match mode {
            Mode::System => Self {
                state: places::SYSTEM_STATE.into(),
                runtime: places::SYSTEM_RUNTIME.into(),
                runtime_permissions: 0o755,
                socket_permissions: 0o666,
            },
            Mode::User => {
                let state = UserFolders::find()?.state;
                Self {
                    runtime: state.clone(),
                    state,
                    runtime_permissions: PRIVATE_FOLDER,
                    socket_permissions: 0o600,
                }
            }
        })
    }
}

/// What systemd hands a unit: its socket, and the descriptors of its runs by their ids.
type Handed = (UnixListener, Vec<(String, OwnedFd)>);

fn take_from_systemd() -> Result<Option<Handed>> {
    let mut handed = manager::handed_descriptors()?;
    let Some(index) = handed.iter().position(|(name, _)| name == SOCKET_FD_NAME) else {
        return Ok(None);
    };
    let (_, listener) = handed.remove(index);
    Ok(Some((listener.into(), handed)))
}

fn raise_descriptor_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

fn make_folder(path: &Path, permissions: u32) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(permissions)
        .create(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(permissions)))
        .with_context(|| format!("cannot make {}", text::path(path)))
}

fn listen(socket: &Path, permissions: u32) -> Result<UnixListener> {
    // We hold the lock, so a socket that is there was left by a daemon that died.
    let _ = fs::remove_file(socket);
    let listener = socket::by_short_name(socket, UnixListener::bind)
        .with_context(|| format!("cannot listen at {}", text::path(socket)))?;
    fs::set_permissions(socket, Permissions::from_mode(permissions))?;
    Ok(listener)
}

/// Without this a client would hang on systemd's socket, and never learn what is wrong.
fn report_failure(listener: &UnixListener, error: &anyhow::Error) {
    let problem = text::visible(format!("it cannot start: {error:#}"));
    manager::report(&problem);
    let end = Instant::now() + FAILURE_REPORT_TIME;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        if poll([readable(listener)], Some(left)).is_ok_and(|[ready]| !ready.is_empty())
            && let Ok((stream, _)) = listener.accept()
        {
            let _ = Channel::new(stream).send(&Reply::Error(problem.clone()));
        }
    }
}

fn daemonize() -> Result<()> {
    if process::fork()?.is_some() {
        process::exit_now(0);
    }
    rustix::process::setsid()?;
    std::env::set_current_dir("/")?;
    Ok(process::drop_inherited_descriptors()?)
}

pub fn serve(as_user: bool, detach: bool) -> Result<()> {
    let mode = if as_user || own_uid() != ROOT {
        Mode::User
    } else {
        Mode::System
    };
    let layout = Layout::of(mode)?;
    let (activated, stored) = match mode {
        Mode::System => take_from_systemd()?.unzip(),
        Mode::User => (None, None),
    };
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(UMASK));
    raise_descriptor_limit();

    let state = &layout.state;
    make_folder(state, PRIVATE_FOLDER)?;
    let lock = File::create(state.join("lock"))
        .with_context(|| format!("cannot write in {}", text::path(state)))?;
    match lock.try_lock() {
        // Two were started at once, and the other one serves.
        Err(TryLockError::WouldBlock) if detach => return Ok(()),
        Err(TryLockError::WouldBlock) => bail!("another wardend is serving {}", text::path(state)),
        locked => locked?,
    }
    if mode == Mode::User {
        // It only improves a message, and a full disk must not keep the daemon from starting.
        let _ = machine_name::record(state);
    }
    make_folder(&layout.runtime, layout.runtime_permissions)?;
    Mask::block(&event_loop::SIGNALS)?;
    let opened = Parts::open(mode, state, &layout.runtime, stored);
    if let Err(error) = &opened
        && let Some(listener) = &activated
    {
        report_failure(listener, error);
    }
    let parts = Arc::new(opened?);

    let socket = layout.runtime.join(places::SOCKET_NAME);
    let listener = match activated {
        Some(listener) => listener,
        None => listen(&socket, layout.socket_permissions)?,
    };
    listener.set_nonblocking(true)?;
    if detach {
        daemonize()?;
    }
    parts.start_threads()?;
    if mode == Mode::System {
        bus::start(&parts)?;
    }
    log(format_args!("serving at {}", text::path(&socket)));
    let served = event_loop::run(&parts, &listener, detach.then_some(&socket));
    if !parts.is_unit {
        let _ = fs::remove_file(socket);
    }
    served.and(parts.close())
}
