//! One contract under the guard. A launch needs a process with one thread, so each has a `warden guarded` of its own.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use bstr::BString;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use warden_contracts::Site;
use warden_contracts::contract::{Contract, Environment};
use warden_contracts::plan::Stopping;
use warden_host::{as_path, bytes_of};
use warden_protocol::{Channel, Client, Request, Terms};
use warden_sys::signals::Mask;
use warden_sys::{Pid, poll, process, procfs, readable};

use crate::cli::{Choice, Files};
use crate::project::Project;
use crate::run::{self, Narrowing, Plan};

#[derive(Serialize, Deserialize)]
struct Order {
    words: Vec<String>,
    terms: Terms,
    frozen: Vec<BString>,
    environment: Environment,
    scratch: BString,
    is_interactive: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub status: u8,
    pub refusals: usize,
}

pub struct Guarded {
    pub run: String,
    launcher: Child,
    channel: Channel,
    _scratch: TempDir,
}

impl Guarded {
    /// Gives its output and its errors too. It cannot change `.warden`, what it pins, or `frozen`.
    pub fn start(
        contract: &Contract,
        approved: &Contract,
        frozen: &[PathBuf],
        is_interactive: bool,
        site: &Site,
    ) -> Result<(Self, [PipeReader; 2])> {
        let scratch = tempfile::Builder::new()
            .prefix("warden-contract-")
            .tempdir_in(as_path(&site.context.tmpdir))?;
        let pinned = contract.pins(site)?.into_iter().map(|(file, _)| file);
        let frozen = pinned.chain([site.own("")]).chain(frozen.iter().cloned());
        let order = Order {
            words: contract.words(),
            terms: contract.terms(approved, site)?,
            frozen: frozen
                .filter_map(|path| path.canonicalize().ok())
                .map(bytes_of)
                .collect(),
            environment: contract.env_policy.clone(),
            scratch: bytes_of(scratch.path()),
            is_interactive,
        };
        let ((ours, theirs), (output, to_output), (errors, to_errors)) =
            (UnixStream::pair()?, io::pipe()?, io::pipe()?);
        let launcher = Command::new(std::env::current_exe()?)
            .arg("guarded")
            .current_dir(site.absolute(&contract.cwd))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()
            .with_context(|| {
                format!(
                    "cannot start in the folder {}",
                    warden_protocol::text::visible(&contract.cwd)
                )
            })?;
        let mut guarded = Self {
            run: String::new(),
            launcher,
            channel: Channel::new(ours),
            _scratch: scratch,
        };
        guarded
            .channel
            .send_with(&order, &[to_output.as_fd(), to_errors.as_fd()])?;
        guarded.run = guarded
            .channel
            .receive::<Result<String, String>>()?
            .map_err(anyhow::Error::msg)?;
        Ok((guarded, [output, errors]))
    }

    /// Waits at most so long, and says whether the command has ended.
    pub fn has_ended(&self, patience: Duration) -> Result<bool> {
        let ended = process::open(self.launcher.id() as Pid)?;
        Ok(!poll([readable(&ended)], Some(patience))?[0].is_empty())
    }

    /// The TCP ports on which the run's own programs listen.
    pub fn ports(&self) -> Vec<u16> {
        let launcher = self.launcher.id() as Pid;
        let is_program =
            |pid: &Pid| procfs::link(*pid, "exe").ok() != procfs::link(launcher, "exe").ok();
        let mut ports = Vec::from_iter(
            procfs::descendants(launcher)
                .into_iter()
                .filter(is_program)
                .flat_map(procfs::listening_ports),
        );
        ports.sort();
        ports.dedup();
        ports
    }

    /// Asks the command to end, and gives it its time.
    pub fn ask_to_end(
        &self,
        Stopping {
            signal,
            kill_after_ms,
        }: &Stopping,
    ) -> Result<()> {
        let signal = match signal.as_str() {
            "SIGHUP" => libc::SIGHUP,
            "SIGINT" => libc::SIGINT,
            "SIGQUIT" => libc::SIGQUIT,
            "SIGUSR1" => libc::SIGUSR1,
            "SIGUSR2" => libc::SIGUSR2,
            "SIGKILL" => libc::SIGKILL,
            _ => libc::SIGTERM,
        };
        process::kill(self.launcher.id() as Pid, signal);
        self.has_ended(Duration::from_millis(*kill_after_ms))
            .map(drop)
    }

    /// Ends whatever is left of the run.
    pub fn finish(mut self) -> Result<Ended> {
        if let Ok(Some(mut client)) = Client::find() {
            // It fails if nothing is left.
            let _ = client.request(&Request::Stop {
                run: self.run.clone(),
            });
        }
        self.channel
            .receive_within(warden_protocol::REPLY_TIMEOUT)
            .context("the run lost its guard")
    }
}

impl Drop for Guarded {
    /// A run whose launcher is killed is ended whole by its keeper.
    fn drop(&mut self) {
        let _ = self.launcher.kill().and_then(|()| self.launcher.wait());
    }
}

/// `warden guarded`: takes its order from standard input.
pub fn serve() -> Result<u8> {
    Mask::empty().restore()?;
    let mut parent = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let Order {
        words,
        terms,
        frozen,
        environment,
        scratch,
        is_interactive,
    } = parent.receive()?;
    let (command, streams) = (
        Vec::from_iter(words.iter().map(OsString::from)),
        parent.descriptors()?,
    );
    let launched = Project::running(&command, &Choice::default()).and_then(|mut project| {
        project.context.frozen.extend(frozen);
        (project.context.terms, project.context.tmpdir) = (Some(terms), scratch);
        let narrowing = Some(Narrowing {
            environment,
            streams,
        });
        run::launch(Plan {
            command,
            project,
            files: Files::Brokered,
            is_interactive,
            lessons: None,
            narrowing,
        })
    });
    parent.send(
        &launched
            .as_ref()
            .map(|supervisor| &supervisor.run)
            .map_err(|error| format!("{error:#}")),
    )?;
    let Ok(supervisor) = launched else {
        return Ok(warden_protocol::exit::GUARD_FAILED);
    };
    let watched = parent.stream().try_clone()?;
    std::thread::Builder::new().spawn(move || {
        // Nothing more is sent, so this is the parent's death, after which nobody would keep the time.
        let _ = poll([readable(&watched)], None);
        process::kill(process::own_id(), libc::SIGKILL);
    })?;
    let ending = supervisor.supervise()?;
    parent.send(&Ended {
        status: ending.status,
        refusals: ending.refusals,
    })?;
    Ok(0)
}
