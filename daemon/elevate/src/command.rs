//! Runs one command, with no shell and for a limited time, and keeps the end of what it prints.

use std::io::{PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_sys::{Pid, poll, process, readable};

/// The uid and the gid of `nobody`.
const NOBODY: u32 = 65534;
/// How many bytes of output are kept.
const MAX_OUTPUT: usize = 2000;
/// The usual capacity of a pipe, so that one read takes all that a command left there.
const READ_SIZE: usize = 64 << 10;
const UMASK: u32 = 0o022;

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Nobody,
}

pub struct Finished {
    pub succeeded: bool,
    pub output: String,
}

/// Appends the child's output to `tail` until the child ends. Fails if that takes longer than `timeout`.
///
/// It does not wait for the pipe to close, which a background process of the command may hold open.
fn collect(
    child: &Child,
    mut pipe: PipeReader,
    timeout: Duration,
    tail: &mut Vec<u8>,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let pidfd = process::open(child.id() as Pid)?;
    let mut chunk = vec![0; READ_SIZE];
    let mut pipe_is_open = true;
    loop {
        let left = deadline
            .checked_duration_since(Instant::now())
            .with_context(|| format!("it took over {} seconds", timeout.as_secs()))?;
        let watched_pipe = if pipe_is_open { readable(&pipe) } else { None };
        // The end is polled first, so that all output before it is seen in the same round.
        let [ended, printed] = poll([readable(&pidfd), watched_pipe], Some(left))?;
        if !printed.is_empty() {
            let length = pipe.read(&mut chunk)?;
            pipe_is_open = length > 0;
            tail.extend(&chunk[..length]);
            tail.drain(..tail.len().saturating_sub(MAX_OUTPUT));
        }
        if !ended.is_empty() {
            return Ok(());
        }
    }
}

/// An error means that the command was not started.
pub fn run(argv: &[String], user: User, timeout: Duration) -> Result<Finished> {
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let (reader, writer) = std::io::pipe()?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(UMASK));
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("PATH", warden_actions::SEARCH_PATH)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer);
    if user == User::Nobody {
        // This also drops root's other groups.
        command.uid(NOBODY).gid(NOBODY);
        command.env_remove("HOME");
        command.env_remove("USER");
        command.env_remove("LOGNAME");
    }
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {program}"))?;

    let mut tail = Vec::new();
    if let Err(error) = collect(&child, reader, timeout, &mut tail) {
        process::kill(-(child.id() as Pid), libc::SIGKILL);
        tail.extend(format!("\nwarden ended the command: {error}").bytes());
    }
    Ok(Finished {
        succeeded: child.wait().is_ok_and(|status| status.success()),
        output: String::from_utf8_lossy(&tail).trim().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, timeout: Duration) -> Finished {
        let argv = ["sh", "-c", script].map(String::from);
        run(&argv, User::Root, timeout).unwrap()
    }

    #[test]
    fn only_the_end_of_the_output_is_kept() {
        let finished = shell("seq 100000; echo last >&2; exit 3", Duration::from_secs(60));
        assert!(!finished.succeeded);
        assert!(finished.output.ends_with("100000\nlast"));
        assert!(finished.output.len() <= MAX_OUTPUT);
    }

    #[test]
    fn a_command_is_ended_when_its_time_is_up() {
        let finished = shell("exec sleep 1000", Duration::from_millis(50));
        assert!(!finished.succeeded);
        assert!(finished.output.contains("warden ended the command"));
    }

    #[test]
    fn a_background_process_is_not_waited_for() {
        let finished = shell("sleep 1000 & echo $!", Duration::from_secs(60));
        process::kill(finished.output.parse().unwrap(), libc::SIGKILL);
        assert!(finished.succeeded);
    }
}
