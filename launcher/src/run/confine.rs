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
use super::messages::{KeeperReport, KeeperRequest};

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

/// Installs the seccomp filter, and sends its listener to the launcher with the lifeline. No copy of the listener stays here.
fn install_and_send_filter(rules: &[Rule], launcher: &Channel, lifeline: &OwnedFd) -> Result<()> {
    // The filter may trap `sendmsg`, so the listener is sent by a thread that began before it.
    std::thread::scope(|scope| {
        let (to_sender, from_main) = mpsc::channel::<OwnedFd>();
        let sender = std::thread::Builder::new().spawn_scoped(scope, move || {
            let Ok(listener) = from_main.recv() else {
                return Ok(());
            };
            let report = KeeperReport::Confined(process::own_id());
            launcher.send_with(&report, &[listener.as_fd(), lifeline.as_fd()])
        })?;
        to_sender.send(install_filter(rules)?)?;
        match sender.join() {
            Ok(sent) => Ok(sent?),
            Err(_) => Err(anyhow!("cannot pass the listener on")),
        }
    })
}

/// Puts the run's own pty in the place of every inherited descriptor of a terminal.
fn replace_terminals(pty: &OwnedFd) -> Result<()> {
    for inherited in process::inherited_descriptors()? {
        if inherited.as_fd().is_terminal() {
            inherited.replace(pty.as_fd())?;
        }
    }
    Ok(())
}

impl Confinement {
    fn confine(
        self,
        launcher: &Channel,
        lifeline: &OwnedFd,
        pty: Option<&OwnedFd>,
        has_keyboard: bool,
    ) -> Result<Command> {
        let ruleset = self
            .floor
            .ruleset()
            .context("cannot build the Landlock floor")?;
        rustix::process::setpgid(None, None)?;
        if let Some(pty) = pty {
            replace_terminals(pty)?;
            if has_keyboard {
                rustix::termios::tcsetpgrp(pty, rustix::process::getpid())?;
            }
        }
        creds::drop_privileges().context("cannot drop privileges")?;
        let status = ruleset
            .restrict_self()
            .context("cannot apply the Landlock floor")?;
        ensure!(
            status.ruleset != RulesetStatus::NotEnforced,
            "the kernel did not apply the Landlock floor"
        );

        install_and_send_filter(&self.rules, launcher, lifeline)?;

        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        if let Some(folder) = self.floor.private_tmp {
            command.env("TMPDIR", folder);
        }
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
        let name = text::path(&self.command[0]);
        let mask = self.mask;
        let mut command = match self.confine(launcher, &lifeline, pty, has_keyboard) {
            Ok(command) => command,
            Err(error) => {
                let _ = launcher.send(&KeeperReport::Failed(format!("{error:#}")));
                return exit::GUARD_FAILED;
            }
        };
        // Only now: the keeper ends the run as soon as it closes, even before a failure has been reported.
        drop(lifeline);
        let Ok(KeeperRequest::Start(features)) = keeper.receive() else {
            return exit::GUARD_FAILED;
        };
        if mask.restore().is_err() {
            return exit::GUARD_FAILED;
        }
        if !features.has_namespace {
            environment::name_proxy(&mut command);
        }
        let error = command.exec();
        if error.kind() == io::ErrorKind::NotFound {
            say(format_args!("{name}: command not found"));
            exit::NOT_FOUND
        } else {
            say(format_args!("cannot run {name}: {error}"));
            exit::REFUSED
        }
    }
}
