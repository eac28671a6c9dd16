//! The launcher while the command runs: it passes signals on, mirrors stops, and ends as the command did.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, bail};
use libc::{
    SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU,
    SIGUSR1, SIGUSR2, SIGWINCH,
};
use warden_client::output::say;
use warden_layer::Layer;
use warden_policy::Policy;
use warden_protocol::{Channel, Client, Reply, Request, Tally, exit};
use warden_sys::signals::{self, Signals};
use warden_sys::{Pid, poll, process, readable};
use warden_undo::{DropList, Store};

use super::keeper::OwnFolders;
use super::messages::{KeeperReport, KeeperRequest, Stop};
use super::relay::Relay;

pub const SIGNALS: [i32; 13] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGTTIN, SIGTTOU,
    SIGCONT, SIGWINCH, SIGCHLD,
];

/// How long what the command leaves behind has to end, before it counts as going on. `git commit` leaves a brief check.
const LINGER_THRESHOLD: Duration = Duration::from_millis(150);

/// How long a command that wants the keyboard, and cannot have it, stays stopped.
const KEYBOARD_RETRY: Duration = Duration::from_millis(100);

/// Where a run's changes are kept.
pub enum Keeping {
    /// With `--files kernel`.
    Nothing,
    Undo(Store),
    Layer(Box<Layer>, &'static Policy),
}

pub struct Supervisor {
    pub run: String,
    /// The command, which leads its own process group.
    pub command: Pid,
    pub keeping: Keeping,
    /// What the store has dropped since the run began.
    pub dropped: DropList,
    pub client: Client,
    pub keeper: Channel,
    pub own_folders: OwnFolders,
    pub signals: Signals,
    pub relay: Option<Relay>,
}

/// How the command ended.
pub struct Ending {
    pub status: u8,
    pub signal: Option<i32>,
    pub refusals: usize,
    /// Whether it had the keyboard through us, so that a Ctrl-C has reached nobody else.
    relayed_keys: bool,
    /// The run, if it has processes left.
    lingering: Option<String>,
}

impl Ending {
    /// Leaves the run to itself, and gives the status to exit with.
    pub fn pass_on(self) -> u8 {
        if let Some(run) = &self.lingering {
            say(format_args!(
                "processes of this run go on in the background, still guarded; `warden stop {run}` ends them"
            ));
        }
        // A shell leaves a loop only if its child died of the interrupt, not if it exited with 130.
        if self.signal == Some(SIGINT) && self.relayed_keys {
            signals::suffer(process::own_id(), SIGINT);
        }
        self.status
    }
}

impl Supervisor {
    fn pass_on(&mut self, signal: i32) {
        if matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM) {
            let _ = self.keeper.send(&KeeperRequest::Interrupted);
        }
        match (signal, &mut self.relay) {
            (SIGCHLD, _) => while let Ok(Some(_)) = process::next_change() {},
            (SIGWINCH, Some(relay)) => relay.resize(),
            (SIGCONT, Some(relay)) => relay.resume(),
            (SIGCONT, None) | (SIGTTIN | SIGTTOU, _) => {}
            // A terminal sends these to the whole job.
            (SIGHUP | SIGINT | SIGQUIT | SIGTSTP | SIGWINCH, _) => {
                process::kill(-self.command, signal)
            }
            _ => process::kill(self.command, signal),
        }
    }

    /// The command has stopped. Unless it only wants the keyboard, we stop too, so that the shell notices.
    fn mirror_stop(&mut self, signal: i32) -> Result<()> {
        let wants_keyboard = matches!(signal, SIGTTIN | SIGTTOU);
        let Some(relay) = &mut self.relay else {
            // With no terminal, whoever stopped the command will continue it or us.
            if signal == SIGTSTP {
                signals::suffer(process::own_id(), signal);
                process::kill(-self.command, SIGCONT);
            }
            return Ok(());
        };
        if !(wants_keyboard && relay.claim_keyboard()) {
            // A Ctrl-Z that we relayed has not reached the rest of our own job.
            let whole_job = signal == SIGTSTP && relay.has_keyboard();
            relay.release();
            signals::suffer(
                if whole_job { 0 } else { process::own_id() },
                if signal == libc::SIGSTOP {
                    SIGTSTP
                } else {
                    signal
                },
            );
            relay.resume();
            if wants_keyboard && !relay.claim_keyboard() {
                // An orphaned job cannot be stopped, and the command would ask again at once.
                std::thread::sleep(KEYBOARD_RETRY);
            }
        }
        if wants_keyboard && relay.has_keyboard() {
            self.keeper.send(&KeeperRequest::Foreground)?;
        } else {
            process::kill(-self.command, SIGCONT);
        }
        Ok(())
    }

    /// Relays until the keeper has the last word.
    fn wait(&mut self) -> Result<KeeperReport> {
        loop {
            while let Some(report) = self.keeper.buffered()? {
                match report {
                    KeeperReport::Stopped(signal) => self.mirror_stop(signal)?,
                    report => return Ok(report),
                }
            }
            let [has_report, _] = match &mut self.relay {
                Some(relay) => {
                    let had_keyboard = relay.has_keyboard();
                    let was_hung_up = relay.is_hung_up;
                    let ready = relay.step([self.keeper.as_fd(), self.signals.as_fd()])?;
                    if relay.has_keyboard() != had_keyboard {
                        let _ = self.keeper.send(&KeeperRequest::Foreground);
                    }
                    if relay.is_hung_up != was_hung_up {
                        self.pass_on(SIGHUP);
                    }
                    ready
                }
                None => poll([readable(&self.keeper), readable(&self.signals)], None)?
                    .map(|events| !events.is_empty()),
            };
            while let Some(signal) = self.signals.take() {
                self.pass_on(signal);
            }
            if has_report {
                self.keeper.fill()?;
            }
        }
    }

    fn report(&mut self, status: u8, lingering: bool) -> Tally {
        let finish = Request::Finish {
            run: self.run.clone(),
            status,
            lingering,
        };
        // Unreported, the end is recorded without its status.
        let reply = warden_protocol::daemon::insist(&mut self.client, &finish, &[]);
        let tally = if let Ok(Reply::Finished(tally)) = reply {
            tally
        } else {
            Tally::default()
        };
        if let Keeping::Layer(layer, policy) = &self.keeping {
            let changes = layer
                .summary(policy)
                .inspect_err(|error| say(format_args!("{error:#}")));
            say(super::notices::summary(
                &self.run,
                changes.ok(),
                tally,
                true,
            ));
        } else if let Keeping::Undo(store) = &self.keeping {
            let so_far = || {
                let record = store.record(&self.run)?;
                Ok(record
                    .map(|record| record.summary_so_far())
                    .transpose()?
                    .unwrap_or_default())
            };
            let changes = if lingering {
                so_far()
            } else {
                store.conclude(&self.run)
            };
            store.note_end(&self.run);
            let changes = changes
                .inspect_err(|error| say(format_args!("{error:#}")))
                .ok();
            for line in super::dropped::announcements(&self.run, &self.dropped.read()) {
                say(line);
            }
            say(super::notices::summary(&self.run, changes, tally, false));
        }
        tally
    }

    pub fn supervise(mut self) -> Result<Ending> {
        let report = self.wait();
        let relayed_keys = self.relay.take().is_some_and(|mut relay| {
            relay.release();
            relay.has_keyboard()
        });
        let Ok(KeeperReport::Ended {
            status,
            signal,
            lingering,
            stop,
        }) = report
        else {
            if !matches!(report, Ok(KeeperReport::GuardLost)) {
                process::kill_descendants();
                self.own_folders.remove();
            }
            self.report(exit::GUARD_FAILED, false);
            bail!(
                "run {} lost its guard, so all its processes were ended",
                self.run
            );
        };
        // The keeper goes with the last process.
        let lingering =
            lingering && poll([readable(&self.keeper)], Some(LINGER_THRESHOLD))?[0].is_empty();
        let (status, signal) = match stop {
            Some(Stop::Ceiling { status, .. }) => (status, None),
            _ => (status, signal),
        };
        let Tally { refusals, .. } = self.report(status, lingering);
        match stop {
            Some(Stop::Owner) => say(format_args!("run {} was stopped", self.run)),
            Some(Stop::Ceiling { reason, .. }) => {
                say(format_args!("run {} was ended, since {reason}", self.run))
            }
            None => {}
        }
        let lingering = lingering.then_some(self.run);
        Ok(Ending {
            status,
            signal,
            refusals,
            relayed_keys,
            lingering,
        })
    }
}
