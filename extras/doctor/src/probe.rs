//! Runs an action's test, or its `when`, to learn how things stand before the action is proposed.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use warden_sys::{Pid, poll, process, readable};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_OUTPUT: u64 = 64 << 10;
/// The uid and the gid of `nobody`.
const NOBODY: u32 = 65534;

/// Whether the command exits 0, and prints just `prints` where that is given.
pub fn passes(argv: &[String], prints: Option<&str>) -> Result<bool> {
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let deadline = Instant::now() + TIMEOUT;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .env("PATH", warden_actions::SEARCH_PATH)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(if prints.is_some() {
            Stdio::piped()
        } else {
            Stdio::null()
        })
        .stderr(Stdio::null());
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {program}"))?;

    let (sender, output) = mpsc::channel();
    if let Some(pipe) = child.stdout.take() {
        std::thread::Builder::new()
            .spawn(move || sender.send(std::io::read_to_string(pipe.take(MAX_OUTPUT))))?;
    }
    let pidfd = process::open(child.id() as Pid)?;
    let [ended] = poll([readable(&pidfd)], Some(TIMEOUT))?;
    if ended.is_empty() {
        child.kill()?;
        child.wait()?;
        bail!("{program} took over {} seconds", TIMEOUT.as_secs());
    }
    let succeeded = child.wait()?.success();
    let Some(expected) = prints else {
        return Ok(succeeded);
    };
    let printed = output.recv_timeout(deadline.saturating_duration_since(Instant::now()))??;
    Ok(succeeded && printed.trim() == expected)
}
