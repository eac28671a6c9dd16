//! The main thread: accepts clients, takes signals, and does what has fallen due.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use warden_protocol::Mode;
use warden_protocol::text::{self, counted};
use warden_sys::signals::Signals;
use warden_sys::{manager, poll, readable};

use crate::caller::Caller;
use crate::state::Daemon;
use crate::{log, session};

pub const SIGNALS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGCHLD];
/// How long a daemon that was started on demand stays with nothing to do.
const IDLE: Duration = Duration::from_secs(60);
/// How often processes that hold no connection are looked for.
const PATROL: Duration = Duration::from_millis(500);
/// The same, while a run has no gate attached and its calls may be waiting.
const SEARCH: Duration = Duration::from_millis(25);
/// A flood of connections must not keep the rest from being done.
const ACCEPTS_PER_ROUND: usize = 64;

/// Keeps the line in `systemctl status` true, and the watchdog fed.
struct Reporter {
    line: String,
    due: Option<Instant>,
}

impl Reporter {
    /// Takes the daemon's locks first, so that a deadlock starves the watchdog.
    fn report(&mut self, daemon: &Daemon) {
        let alerts: Vec<_> = daemon
            .health
            .known()
            .iter()
            .map(ToString::to_string)
            .collect();
        let state = daemon.lock();
        let runs = state.runs.values().filter(|live| live.is_active()).count();
        let parts = [
            Some(format!(
                "{}, {} waiting",
                counted(runs, "run"),
                counted(state.cards.unanswered(), "card")
            )),
            daemon
                .recorder
                .standing()
                .error
                .map(|error| format!("the journal cannot be written: {error}")),
            (!alerts.is_empty()).then(|| format!("alert: {}", alerts.join("; "))),
            state
                .policy_error
                .as_ref()
                .map(|error| format!("the last good policy is in force: {error}")),
            state.phone.error().map(|error| format!("phone: {error}")),
        ];
        drop(state);
        let line = text::shortened(
            text::visible(parts.into_iter().flatten().collect::<Vec<_>>().join("; ")),
            1000,
        );
        if line != self.line || self.due.is_some_and(|due| due <= Instant::now()) {
            manager::report(&line);
            (self.line, self.due) = (
                line,
                manager::watchdog().map(|limit| Instant::now() + limit / 3),
            );
        }
    }
}

/// Ends every run, and waits a moment for their last events. A unit leaves that to systemd, which
/// closes the lifelines that it keeps when the service is stopped, and not when it is restarted.
fn shut_down(daemon: &Daemon) {
    if !daemon.is_unit {
        daemon.lock().runs.values_mut().for_each(|live| live.stop());
        drop(daemon.wait(Duration::from_secs(5), |state| {
            state.runs.values().all(|live| live.is_over)
        }));
    }
}

/// Becomes readable when the socket or its folder is removed or renamed. A user may have no watch to spare.
fn watch(socket: &Path) -> Option<OwnedFd> {
    let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    for path in [socket, socket.parent()?] {
        inotify::add_watch(&watch, path, WatchFlags::ATTRIB | WatchFlags::MOVE_SELF).ok()?;
    }
    Some(watch)
}

/// Returns when the daemon is to exit. Given its socket's path, it does so when idle or when that has gone.
pub fn make(
    daemon: &Arc<Daemon>,
    listener: &UnixListener,
    on_demand: Option<&PathBuf>,
) -> Result<()> {
    let signals = Signals::catch(&SIGNALS)?;
    let (mut last_busy, mut reporter) = (
        Instant::now(),
        Reporter {
            line: String::new(),
            due: None,
        },
    );
    let (watch, mut is_busy) = (on_demand.and_then(|socket| watch(socket)), false);
    if daemon.mode == Mode::System {
        reporter.report(daemon);
        manager::report_ready();
    }
    loop {
        daemon.alarm.reset();
        daemon.tend_gates();
        daemon.forget_ended_runs();
        daemon.health.tick(&daemon.recorder);
        let (cards_due, sync_due) = (daemon.expire_cards(), daemon.recorder.tick());
        let state = daemon.lock();
        let has_clients = !(state.runs.is_empty() && state.seats.is_empty());
        if state.phone.reach().is_some() {
            // Devices show the runs too.
            daemon.relay_bell.wake();
        }
        let was_busy = is_busy;
        is_busy = has_clients
            || !state.cards.is_empty()
            || state.phone.is_in_use()
            || daemon.recorder.owes();
        if was_busy || is_busy {
            last_busy = Instant::now();
        }
        let lacks_gate = state
            .runs
            .values()
            .any(|live| !live.link.is_attached() && !live.is_over);
        let patrols = (on_demand.is_some() && watch.is_none())
            || state.runs.values().any(|live| live.is_over);
        drop(state);
        if on_demand
            .is_some_and(|socket| last_busy.elapsed() >= IDLE || !(has_clients || socket.exists()))
        {
            return Ok(());
        }
        if daemon.mode == Mode::System {
            reporter.report(daemon);
            // Not while a run is starting, which needs the CPU.
            if !lacks_gate {
                daemon.recruiter.replenish();
            }
        }

        let look = lacks_gate
            .then_some(SEARCH)
            .or(patrols.then_some(PATROL))
            .map(|pause| Instant::now() + pause);
        let retirement = on_demand.map(|_| last_busy + IDLE);
        let due = [cards_due, sync_due, reporter.due, look, retirement]
            .into_iter()
            .flatten()
            .min();
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
        let removal = watch.as_ref().and_then(readable);
        let [.., noticed] = poll(
            [
                readable(listener),
                readable(&signals),
                readable(&daemon.alarm),
                removal,
            ],
            timeout,
        )?;
        if let Some(watch) = watch.as_ref().filter(|_| !noticed.is_empty()) {
            let _ = rustix::io::read(watch, &mut [0; 4096]);
        }
        for stream in listener
            .incoming()
            .map_while(Result::ok)
            .take(ACCEPTS_PER_ROUND)
        {
            last_busy = Instant::now();
            if let Err(error) = session::accept(daemon, stream) {
                log(format_args!("cannot serve a client: {error:#}"));
            }
        }
        match signals.take() {
            Some(libc::SIGCHLD) => while let Ok(Some(_)) = warden_sys::process::next_change() {},
            Some(libc::SIGHUP) => {
                daemon.reload(&Caller::ourselves(), true);
                let state = daemon.lock();
                state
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
