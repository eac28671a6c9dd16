//! How the system daemon gets its gates. Under systemd each has a unit of its own, and so outlasts
//! the daemon, which then needs no capability.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use warden_protocol::{Account, Assignment, Channel, GateFeatures, REPLY_TIMEOUT, Reply, places};
use warden_sys::creds;

use crate::identity::Identity;
use crate::util::Lock;

/// The group of an account that the user database does not have.
const NO_GROUP: u32 = 65534;

/// For a helper that works for a user who is not connected.
pub fn account_of(uid: u32) -> Account {
    Account {
        uid,
        gid: creds::group_of(uid).unwrap_or(NO_GROUP),
        groups: creds::groups_of(uid),
    }
}

/// A `warden-gate` process that waits for its assignment, still as root.
pub struct Helper {
    pub channel: Channel,
    pub identity: Identity,
    pub features: GateFeatures,
}

impl Helper {
    fn wait_for_greeting(mut channel: Channel) -> Result<Self> {
        const NOT_STARTED: &str = "a gate did not start; see `journalctl -u 'wardend*'`";
        let Ok((pid, features)) = channel.receive_within(REPLY_TIMEOUT) else {
            bail!(NOT_STARTED);
        };
        Ok(Self {
            channel,
            identity: Identity::of(pid).context(NOT_STARTED)?,
            features,
        })
    }

    pub fn assign(
        &self,
        assignment: &Assignment,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.channel.send_with(assignment, descriptors)
    }

    /// Gives it a task that it answers. `silence` is the error if it does not.
    pub fn request(&mut self, assignment: &Assignment, silence: &'static str) -> Result<Reply> {
        self.assign(assignment, &[])?;
        match self
            .channel
            .receive_within(REPLY_TIMEOUT)
            .context(silence)?
        {
            Reply::Error(problem) => bail!(problem),
            reply => Ok(reply),
        }
    }
}

/// Starts the helper program `name` as a child, with a channel on its standard input and only these of our variables.
pub fn spawn(name: &str, variables: &[&str]) -> io::Result<Channel> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let kept = variables
        .iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    Command::new(places::helper(name)?)
        .env_clear()
        .envs(kept)
        .current_dir("/")
        .process_group(0)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn()?;
    Ok(Channel::new(ours))
}

/// Keeps one helper started ahead of the next run, which then need not wait for that.
pub struct Helpers {
    through_systemd: bool,
    spare: Lock<Option<Channel>>,
}

impl Helpers {
    pub fn new(through_systemd: bool) -> Self {
        Self {
            through_systemd,
            spare: Lock::default(),
        }
    }

    fn start(&self) -> Result<Channel> {
        if self.through_systemd {
            return Channel::connect(Path::new(places::HELPER_SOCKET))
                .context("cannot start a gate; see `systemctl status wardend-gate.socket`");
        }
        spawn("warden-gate", &[]).context("cannot start a gate")
    }

    /// A failure shows when a helper is next needed.
    pub fn start_spare(&self) {
        if self.spare.lock().is_none() {
            let channel = self.start().ok();
            *self.spare.lock() = channel;
        }
    }

    pub fn take(&self) -> Result<Helper> {
        let spare = self.spare.lock().take();
        if let Some(spare) = spare
            && let Ok(helper) = Helper::wait_for_greeting(spare)
        {
            return Ok(helper);
        }
        Helper::wait_for_greeting(self.start()?)
    }
}
