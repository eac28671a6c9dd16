//! The keeper: the process that every process of a run descends from.
//!
//! It leads the run's session, so that job control works on the run's pty. It adopts whatever
//! detaches, so that the run can be ended whole. And it ends the run when the guard is lost.

mod mailbox;
mod pause;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::termios::{self, OptionalActions};
use warden_client::terminal::Terminal;
use warden_protocol::{Channel, KEEPER_NAME};
use warden_sys::process::{self, Change};
use warden_sys::signals::Signals;
use warden_sys::{Pid, poll, procfs, readable};

use self::mailbox::{Mailbox, Order};
use self::pause::Pause;
use super::confine::Confinement;
use super::messages::{KeeperReport, KeeperRequest, Stop};
use super::view::Mounts;

/// How long processes have to end by themselves after `warden stop`.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// After that, whatever is left is killed this often.
const KILL_INTERVAL: Duration = Duration::from_millis(5);
/// A shell reports death by a signal as this plus the signal's number.
const SIGNAL_STATUS_BASE: u8 = 128;

pub struct Keeper {
    pub launcher: Channel,
    /// Of an isolated run.
    pub mounts: Option<Mounts>,
    pub terminal: Option<Terminal>,
    pub slave: Option<OwnedFd>,
    pub has_keyboard: bool,
}

/// The temporary folders of a run. Its keeper removes them, or the launcher if the keeper is killed.
pub struct OwnFolders([Option<PathBuf>; 3]);

impl OwnFolders {
    pub fn of(confinement: &Confinement) -> Self {
        Self([
            confinement.floor.private_tmp.clone(),
            confinement
                .floor
                .brokered
                .as_ref()
                .and_then(|floor| floor.spares.as_ref())
                .map(|folder| warden_host::as_path(folder).into()),
            Some(confinement.environment.folder.clone()),
        ])
    }

    pub fn remove(&self) {
        for folder in self.0.iter().flatten() {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

struct Watch {
    command: Pid,
    /// How the command ended, as a status and a signal.
    ending: Option<(u8, Option<i32>)>,
    /// Why the run is being stopped, and when whatever is left gets killed.
    stop: Option<(Stop, Instant)>,
    pause: Option<Pause>,
    /// When to stop the run if it is still paused, since its launcher was told to end.
    interrupted_by: Option<Instant>,
}

/// Children first, so that the harness is the last.
fn signal_all(signals: &[i32]) {
    for pid in procfs::descendants(process::own_id()).into_iter().rev() {
        for signal in signals {
            process::kill(pid, *signal);
        }
    }
}

impl Watch {
    fn stop(&mut self, why: Stop) {
        self.stop.get_or_insert((why, Instant::now() + STOP_GRACE));
        signal_all(&[libc::SIGTERM, libc::SIGCONT]);
    }

    /// Does what is due, and says how long it is until the next thing.
    fn keep_time(&mut self) -> Option<Duration> {
        let now = Instant::now();
        if self
            .interrupted_by
            .take_if(|deadline| *deadline <= now)
            .is_some()
            && self.pause.is_some()
        {
            self.stop(Stop::Owner);
        }
        let kill_at = self.stop.as_ref().map(|(_, deadline)| *deadline);
        if kill_at.is_some_and(|deadline| deadline <= now) {
            signal_all(&[libc::SIGKILL]);
        }
        let next = kill_at.or(self.interrupted_by)?;
        Some(next.saturating_duration_since(now).max(KILL_INTERVAL))
    }
}

/// Does what a killed launcher could not: unlocks the terminal and, if it is still raw, gives it `settings` back.
fn reset_terminal(terminal: &Terminal, settings: Option<&termios::Termios>) {
    let _ = termios::ioctl_tiocnxcl(terminal);
    let is_raw = termios::tcgetattr(terminal)
        .is_ok_and(|now| !now.local_modes.contains(termios::LocalModes::ISIG));
    if let Some(settings) = settings
        && is_raw
    {
        let _ = termios::tcsetattr(terminal, OptionalActions::Now, settings);
    }
}

impl Keeper {
    pub fn keep(mut self, confinement: Confinement) -> Result<()> {
        let entered = self
            .mounts
            .take()
            .map(|mounts| mounts.enter(self.slave.as_ref()));
        let _layers_lock = entered.transpose().inspect_err(|error| {
            let _ = self
                .launcher
                .send(&KeeperReport::Failed(format!("{error:#}")));
        })?;
        rustix::process::setsid()?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        if let Some(pty) = &self.slave {
            rustix::process::ioctl_tiocsctty(pty)?;
        }
        let signals = Signals::catch(&[libc::SIGCHLD])?;
        let (lifeline, far_end) = UnixStream::pair()?;
        let (starter, start) = Channel::pair()?;
        let own_folders = OwnFolders::of(&confinement);
        let Some(command) = process::fork()? else {
            drop((lifeline, starter));
            process::exit_now(
                confinement
                    .enter(
                        &self.launcher,
                        start,
                        far_end.into(),
                        self.slave.as_ref(),
                        self.has_keyboard,
                    )
                    .into(),
            );
        };
        drop((far_end, start, confinement));
        rustix::thread::set_name(KEEPER_NAME)?;
        process::drop_inherited_descriptors()?;
        let mailbox = Mailbox::open()?;

        let result = self.watch(
            Watch {
                command,
                ending: None,
                stop: None,
                pause: None,
                interrupted_by: None,
            },
            &lifeline,
            &starter,
            &signals,
            &mailbox,
        );
        process::kill_descendants();
        own_folders.remove();
        result
    }

    /// Reaps what has ended, and reports on the command. Returns whether any process is left.
    fn reap(&self, watch: &mut Watch) -> bool {
        let had_ended = watch.ending.is_some();
        let any_left = loop {
            match process::next_change() {
                Ok(Some((pid, Change::Exited(status)))) if pid == watch.command => {
                    watch.ending = Some((status, None))
                }
                Ok(Some((pid, Change::Killed(signal)))) if pid == watch.command => {
                    watch.ending = Some((SIGNAL_STATUS_BASE + signal as u8, Some(signal)))
                }
                Ok(Some((pid, Change::Stopped(signal))))
                    if pid == watch.command && watch.pause.is_none() =>
                {
                    _ = self.launcher.send(&KeeperReport::Stopped(signal))
                }
                Ok(Some(_)) => {}
                other => break other.is_ok(),
            }
        };
        if let Some((status, signal)) = watch.ending
            && !had_ended
        {
            let stop = watch.stop.as_ref().map(|(why, _)| why.clone());
            let _ = self.launcher.send(&KeeperReport::Ended {
                status,
                signal,
                lingering: any_left && stop.is_none(),
                stop,
            });
        }
        any_left
    }

    /// Returns when the run is over, or has to be ended.
    fn watch(
        mut self,
        mut watch: Watch,
        lifeline: &UnixStream,
        starter: &Channel,
        signals: &Signals,
        mailbox: &Mailbox,
    ) -> Result<()> {
        let settings = match &self.terminal {
            Some(terminal) if self.has_keyboard => termios::tcgetattr(terminal).ok(),
            _ => None,
        };
        while self.reap(&mut watch) {
            if watch.ending.is_some() {
                self.terminal = None;
            }
            let timeout = watch.keep_time();
            let is_stopping = watch.stop.is_some();
            let needs_launcher = watch.ending.is_none() && !is_stopping;
            let wanted = [
                readable(signals),
                if is_stopping {
                    None
                } else {
                    readable(lifeline)
                },
                if needs_launcher {
                    readable(&self.launcher)
                } else {
                    None
                },
                readable(mailbox),
                watch.pause.as_ref().and_then(readable),
            ];
            let [_, guard, launcher, mail, pause] = poll(wanted, timeout)?;
            signals.take();
            let order = if mail.is_empty() {
                None
            } else {
                mailbox.take()
            };
            match order {
                Some(Order::Pause(gate)) => {
                    // That of a gate which has been replaced.
                    watch.pause = None;
                    watch.pause = Pause::begin(gate);
                }
                Some(Order::End { status, reason }) => watch.stop(Stop::Ceiling { status, reason }),
                None if !pause.is_empty() => watch.pause = None,
                None => {}
            }
            if !guard.is_empty() {
                // One byte asks for a stop. Anything else means that the guard is gone.
                if rustix::io::read(lifeline, &mut [0]) != Ok(1) {
                    process::kill_descendants();
                    return Ok(self.launcher.send(&KeeperReport::GuardLost)?);
                }
                watch.stop(Stop::Owner);
            }
            if !launcher.is_empty() && self.launcher.fill().is_err() {
                // The launcher was killed, which unguarded would have been the end of the command.
                if let Some(terminal) = &self.terminal {
                    reset_terminal(terminal, settings.as_ref());
                }
                return Ok(());
            }
            while let Some(request) = self.launcher.buffered()? {
                match (request, &self.slave) {
                    (start @ KeeperRequest::Start(_), _) => _ = starter.send(&start),
                    (KeeperRequest::Foreground, Some(pty)) => {
                        let _ = termios::tcsetpgrp(pty, process::id(watch.command)?);
                        if watch.pause.is_none() {
                            process::kill(-watch.command, libc::SIGCONT);
                        }
                    }
                    (KeeperRequest::Foreground, None) => {}
                    (KeeperRequest::Interrupted, _) => {
                        watch.interrupted_by =
                            watch.pause.as_ref().map(|_| Instant::now() + STOP_GRACE)
                    }
                }
            }
        }
        Ok(())
    }
}
