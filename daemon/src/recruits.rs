//! How the system daemon gets its helpers. Under systemd each has a unit of its own, and so outlasts
//! the daemon, which then needs no capability.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use bstr::BString;
use warden_protocol::{
    Account, Channel, Check, Checked, Orders, Powers, REPLY_TIMEOUT, Reply, Task, places,
};

use crate::caller::Caller;
use crate::runs::Identity;
use crate::state::Daemon;

/// A helper that waits for its orders, still as root.
pub struct Recruit {
    channel: Channel,
    pub identity: Identity,
    pub powers: Powers,
}

impl Recruit {
    fn greet(mut channel: Channel) -> Result<Self> {
        let (pid, powers) = channel.receive_within(REPLY_TIMEOUT).unwrap_or_default();
        let identity = Identity::of(pid);
        Ok(Self {
            channel,
            powers,
            identity: identity.context("a gate did not start; see `journalctl -u 'wardend*'`")?,
        })
    }

    /// Gives it a task that needs no policy, and returns the channel on which it answers.
    pub fn assign(self, account: Account, task: Task) -> Result<Channel> {
        self.order(
            &Orders {
                account,
                system: Vec::new(),
                task,
            },
            &[],
        )?;
        Ok(self.channel)
    }

    pub fn order(&self, orders: &Orders, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        Ok(self.channel.send_with(orders, descriptors)?)
    }
}

/// Starts the helper program `name` as a child, with a channel on its standard input and only these of our variables.
pub fn spawn(name: &str, variables: &[&str]) -> io::Result<Channel> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let kept = variables
        .iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(places::helper(name)?);
    command
        .env_clear()
        .envs(kept)
        .current_dir("/")
        .process_group(0);
    command
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()?;
    Ok(Channel::new(ours))
}

/// Keeps one helper started ahead of the next run, which then need not wait for that.
pub struct Recruiter {
    through_systemd: bool,
    spare: Mutex<Option<Channel>>,
}

impl Recruiter {
    pub fn new(through_systemd: bool) -> Self {
        Self {
            through_systemd,
            spare: Mutex::default(),
        }
    }

    fn spare(&self) -> MutexGuard<'_, Option<Channel>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self) -> Result<Channel> {
        if self.through_systemd {
            let channel = Channel::connect(Path::new(places::HELPER_SOCKET));
            return channel
                .context("cannot start a gate; see `systemctl status wardend-gate.socket`");
        }
        spawn("warden-gate", &[]).context("cannot start a gate")
    }

    pub fn replenish(&self) {
        if self.spare().is_none() {
            let channel = self.start().ok();
            *self.spare() = channel;
        }
    }

    pub fn take(&self) -> Result<Recruit> {
        let spare = self.spare().take();
        spare
            .and_then(|spare| Recruit::greet(spare).ok())
            .map_or_else(|| Recruit::greet(self.start()?), Ok)
    }
}

impl Daemon {
    /// Has a helper judge as the caller, so that root reads none of their files.
    pub fn check(&self, caller: &Caller, check: Check, folder: BString) -> Result<Checked> {
        let (mut recruit, system) = (
            self.recruiter.take()?,
            self.lock().rules.system.clone().unwrap_or_default(),
        );
        recruit.order(
            &Orders {
                account: caller.account(),
                system,
                task: Task::Check { check, folder },
            },
            &[],
        )?;
        match recruit
            .channel
            .receive_within(REPLY_TIMEOUT)
            .context("the check gave no answer")?
        {
            Reply::Checked(checked) => Ok(checked),
            Reply::Error(problem) => bail!(problem),
            _ => Err(warden_protocol::unexpected().into()),
        }
    }
}
