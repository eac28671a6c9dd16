//! The steps by which the run's first process confines itself, in order, and then becomes the command.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, ensure};
use landlock::RulesetStatus;
use warden_client::output::say;
use warden_protocol::{Channel, exit, text};
use warden_sys::filter::{self, Rule};
use warden_sys::signals::Mask;
use warden_sys::{creds, process};

use super::environment::{self, Environment};
use super::floor::Prepared;
use super::keeper::{Order, Report};

pub struct Confinement {
    pub command: Vec<OsString>,
    pub environment: Environment,
    pub floor: Prepared,
    pub rules: Vec<Rule>,
    /// The signal mask that warden was started with.
    pub mask: Mask,
    /// In place of the launcher's output and errors.
    pub streams: Option<[OwnedFd; 2]>,
}

pub fn install_filter(rules: &[Rule]) -> Result<OwnedFd> {
    filter::install(rules).map_err(|error| match error.raw_os_error() {
        Some(libc::EBUSY) => anyhow!("another seccomp listener already supervises this process, such as a sandbox or WSL2's mirrored networking"),
        _ => anyhow!("this kernel lacks seccomp user notification with WAIT_KILLABLE_RECV ({error}); warden needs Linux 6.1 or later"),
    })
}

impl Confinement {
    fn confine(
        self,
        launcher: &Channel,
        lifeline: &OwnedFd,
        pty: Option<&OwnedFd>,
        has_keyboard: bool,
    ) -> Result<Command> {
        rustix::process::setpgid(None, None)?;
        if let Some(pty) = pty {
            for inherited in process::inherited_descriptors()?
                .into_iter()
                .filter(|fd| fd.as_fd().is_terminal())
            {
                inherited.replace(pty.as_fd())?;
            }
            if has_keyboard {
                rustix::termios::tcsetpgrp(pty, rustix::process::getpid())?;
            }
        }
        creds::drop_privileges().context("cannot drop privileges")?;
        let status = self
            .floor
            .ruleset
            .restrict_self()
            .context("cannot apply the Landlock floor")?;
        ensure!(
            status.ruleset != RulesetStatus::NotEnforced,
            "the kernel did not apply the Landlock floor"
        );

        // The filter may trap `sendmsg`, so the listener is sent by a thread that began before it.
        std::thread::scope(|scope| {
            let (hand_over, handed) = mpsc::channel::<OwnedFd>();
            let sender =
                std::thread::Builder::new().spawn_scoped(scope, move || match handed.recv() {
                    Ok(listener) => launcher.send_with(
                        &Report::Confined(process::own_id()),
                        &[listener.as_fd(), lifeline.as_fd()],
                    ),
                    Err(_) => Ok(()),
                })?;
            hand_over.send(install_filter(&self.rules)?)?;
            anyhow::Ok(
                sender
                    .join()
                    .map_err(|_| anyhow!("cannot pass the listener on"))??,
            )
        })?;

        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .envs(self.floor.private_tmp.map(|folder| ("TMPDIR", folder)));
        self.environment.apply(&mut command);
        if let Some([output, errors]) = self.streams {
            command.stdout(output).stderr(errors);
        }
        Ok(command)
    }

    /// Returns only if the command could not be started, with the status to exit with.
    pub fn enter(
        self,
        launcher: &Channel,
        mut keeper: Channel,
        lifeline: OwnedFd,
        pty: Option<&OwnedFd>,
        has_keyboard: bool,
    ) -> u8 {
        let (name, mask) = (text::path(&self.command[0]), self.mask);
        let mut command = match self.confine(launcher, &lifeline, pty, has_keyboard) {
            Ok(command) => command,
            Err(error) => {
                let _ = launcher.send(&Report::Failed(format!("{error:#}")));
                return exit::GUARD_FAILED;
            }
        };
        // Only now: the keeper ends the run as soon as it closes, even before a failure has been reported.
        drop(lifeline);
        let (Ok(Order::Start(powers)), Ok(())) = (keeper.receive(), mask.restore()) else {
            return exit::GUARD_FAILED;
        };
        if !powers.has_namespace {
            environment::name_proxy(&mut command);
        }
        let error = command.exec();
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        say(if is_missing {
            format!("{name}: command not found")
        } else {
            format!("cannot run {name}: {error}")
        });
        if is_missing {
            exit::NOT_FOUND
        } else {
            exit::REFUSED
        }
    }
}
