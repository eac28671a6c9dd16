//! One contract under the guard. A launch needs a process with one thread, so each has a `warden guarded` of its own.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use warden_client::contract_run::{ContractRun, Ended, Started, Variables};
use warden_contracts::Site;
use warden_contracts::contract::Contract;
use warden_contracts::plan::Stopping;
use warden_host::{as_path, bytes_of};
use warden_protocol::{Channel, Client, Request, places};
use warden_sys::{Pid, poll, process, procfs, readable};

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
        let request = ContractRun {
            words: contract.words(),
            terms: contract.terms(approved, site)?,
            frozen: frozen
                .filter_map(|path| path.canonicalize().ok())
                .map(bytes_of)
                .collect(),
            variables: Variables {
                inherit: contract.env_policy.inherit,
                allow: contract.env_policy.allow.clone(),
                inject: contract.env_policy.inject.clone(),
            },
            scratch: bytes_of(scratch.path()),
            is_interactive,
        };
        let (ours, theirs) = UnixStream::pair()?;
        let (output, to_output) = io::pipe()?;
        let (errors, to_errors) = io::pipe()?;
        let launcher = Command::new(places::command("warden")?)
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
            .send_with(&request, &[to_output.as_fd(), to_errors.as_fd()])?;
        guarded.run = guarded
            .channel
            .receive::<Started>()?
            .map_err(anyhow::Error::msg)?;
        Ok((guarded, [output, errors]))
    }

    /// Waits at most so long, and says whether the command has ended.
    pub fn has_ended(&self, timeout: Duration) -> Result<bool> {
        let ended = process::open(self.launcher.id() as Pid)?;
        Ok(!poll([readable(&ended)], Some(timeout))?[0].is_empty())
    }

    /// The TCP ports on which the run's own programs listen.
    pub fn ports(&self) -> Vec<u16> {
        let launcher = self.launcher.id() as Pid;
        let launcher_file = procfs::link(launcher, "exe").ok();
        let proxy_file = places::helper("warden-proxy")
            .and_then(std::fs::canonicalize)
            .ok();
        let is_program = |pid: &Pid| {
            let file = procfs::link(*pid, "exe").ok();
            file != launcher_file && file.as_deref().map(as_path) != proxy_file.as_deref()
        };
        let mut ports = Vec::from_iter(
            procfs::descendants(launcher)
                .into_iter()
                .filter(is_program)
                .flat_map(warden_sys::descriptors::listening_ports),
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
