//! The main thread: accepts clients, takes signals, and reports to systemd. It never waits for the disk.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use warden_protocol::Mode;
use warden_sys::signals::Signals;
use warden_sys::{manager, poll, readable};

use super::{reload, socket, status};
use crate::caller::Caller;
use crate::parts::Parts;
use crate::util::{Notifier, log};

pub const SIGNALS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGCHLD];
/// How long a daemon that was started on demand stays with nothing to do.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How often such a daemon looks for its socket if it cannot watch it.
const SOCKET_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long the last events of the runs are waited for at the exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// A flood of connections must not keep signals from being taken.
const MAX_ACCEPTS_PER_TURN: usize = 64;
/// How many times the watchdog is fed within its limit.
const REPORTS_PER_WATCHDOG_LIMIT: u32 = 3;
const INOTIFY_BUFFER: usize = 4096;

/// Keeps the line in `systemctl status` true, and the watchdog fed.
#[derive(Default)]
struct Reporter {
    line: String,
    due: Option<Instant>,
}

impl Reporter {
    /// Making the line takes the locks of the runs and the cards, so a deadlock there starves the watchdog.
    fn report(&mut self, parts: &Parts) {
        let line = status::line(parts);
        if line != self.line || self.due.is_some_and(|due| due <= Instant::now()) {
            manager::report(&line);
            self.line = line;
            self.due = manager::watchdog()
                .map(|limit| Instant::now() + limit / REPORTS_PER_WATCHDOG_LIMIT);
        }
    }
}

/// Decides when a daemon that was started on demand exits: once it has been idle, or its socket has gone.
struct IdleExit<'a> {
    socket: &'a Path,
    /// Becomes readable when the socket or its folder is removed or renamed. A user may have no watch to spare.
    watch: Option<OwnedFd>,
    last_busy: Instant,
    was_busy: bool,
}

fn watch(socket: &Path) -> Option<OwnedFd> {
    let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    for path in [socket, socket.parent()?] {
        inotify::add_watch(&watch, path, WatchFlags::ATTRIB | WatchFlags::MOVE_SELF).ok()?;
    }
    Some(watch)
}

impl<'a> IdleExit<'a> {
    fn new(socket: &'a Path) -> Self {
        Self {
            socket,
            watch: watch(socket),
            last_busy: Instant::now(),
            was_busy: false,
        }
    }

    fn is_due(&mut self, parts: &Parts) -> bool {
        if let Some(watch) = &self.watch {
            let _ = rustix::io::read(watch, &mut [0; INOTIFY_BUFFER]);
        }
        let has_clients = !parts.runs.is_empty() || !parts.slots.are_all_free();
        let is_busy = has_clients
            || !parts.cards.is_empty()
            || parts.offers.activity().has_offers
            // Otherwise a phone could not tell an idle machine from one that is off.
            || !parts.devices.active().is_empty()
            || parts.journal.summary().has_backlog;
        if is_busy || self.was_busy {
            self.last_busy = Instant::now();
        }
        self.was_busy = is_busy;
        self.last_busy.elapsed() >= IDLE_TIMEOUT || (!has_clients && !self.socket.exists())
    }

    fn next_look(&self) -> Instant {
        match self.watch {
            Some(_) => self.last_busy + IDLE_TIMEOUT,
            None => Instant::now() + SOCKET_POLL_INTERVAL,
        }
    }
}

fn reload_in_background(parts: &Arc<Parts>) {
    let parts = Arc::clone(parts);
    let started = std::thread::Builder::new().spawn(move || {
        reload::reload(&parts, &Caller::ourselves());
        if let Some(error) = parts.config.error() {
            log(format_args!("kept the last good policy: {error}"));
        }
    });
    if let Err(error) = started {
        log(format_args!("cannot reload: {error}"));
    }
}

/// Ends every run, and waits a moment for their last events. A unit leaves that to systemd, which
/// closes the lifelines that it keeps when the service is stopped, and not when it is restarted.
fn stop_runs(parts: &Parts) {
    if parts.is_unit {
        return;
    }
    let runs = parts.runs.all();
    for run in &runs {
        run.request_stop();
    }
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    for run in &runs {
        run.wait_until_over(deadline.saturating_duration_since(Instant::now()));
    }
}

/// Returns when the daemon is to exit. `on_demand` is the path of the socket, if it is to exit when idle.
pub fn run(parts: &Arc<Parts>, listener: &UnixListener, on_demand: Option<&Path>) -> Result<()> {
    let signals = Signals::catch(&SIGNALS)?;
    let waker = Notifier::subscribe(&[
        &parts.runs.changes,
        &parts.cards.changes,
        &parts.slots.changes,
        &parts.config.changes,
        &parts.journal.changes,
        &parts.monitor.changes,
        &parts.offers.changes,
        &parts.web.changes,
        &parts.devices.changes,
    ])?;
    let mut idle_exit = on_demand.map(IdleExit::new);
    let mut reporter = Reporter::default();
    if parts.mode == Mode::System {
        reporter.report(parts);
        manager::report_ready();
    }
    loop {
        waker.reset();
        if idle_exit.as_mut().is_some_and(|exit| exit.is_due(parts)) {
            return Ok(());
        }
        if parts.mode == Mode::System {
            reporter.report(parts);
        }

        let due = [reporter.due, idle_exit.as_ref().map(IdleExit::next_look)]
            .into_iter()
            .flatten()
            .min();
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
        let socket_removal = idle_exit
            .as_ref()
            .and_then(|exit| readable(exit.watch.as_ref()?));
        poll(
            [
                readable(listener),
                readable(&signals),
                readable(&*waker),
                socket_removal,
            ],
            timeout,
        )?;

        for stream in listener
            .incoming()
            .map_while(Result::ok)
            .take(MAX_ACCEPTS_PER_TURN)
        {
            if let Some(exit) = &mut idle_exit {
                exit.was_busy = true;
            }
            if let Err(error) = socket::accept(parts, stream) {
                log(format_args!("cannot serve a client: {error:#}"));
            }
        }
        match signals.take() {
            None => {}
            Some(libc::SIGCHLD) => while let Ok(Some(_)) = warden_sys::process::next_change() {},
            Some(libc::SIGHUP) => reload_in_background(parts),
            Some(_) => {
                stop_runs(parts);
                return Ok(());
            }
        }
    }
}
