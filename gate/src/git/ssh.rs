//! Runs the real ssh for git. The run gets its pipes, and neither a key nor the agent.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use warden_host::as_path;
use warden_host::tools::{RunningTool, Toolchains};
use warden_policy::git::push::{MAX_UPDATES, PushPermit, Updates};
use warden_policy::git::ssh::SshCall;
use warden_policy::hosts::{Endpoint, canonical};
use warden_policy::{Policy, Verdict};
use warden_protocol::{Decision, exit};
use warden_sys::{Pid, process, procfs};

use super::outside::Outside;
use super::pushes;
use crate::approvals::Approvals;

pub struct Ssh<'a> {
    pub approvals: &'a Approvals,
    pub policy: &'a Policy,
    pub call: &'a SshCall,
    pub pid: Pid,
    pub is_waiting: &'a dyn Fn() -> bool,
}

impl Ssh<'_> {
    fn command(&self, first: &[&str]) -> io::Result<Command> {
        let tools = Toolchains::new(self.policy, self.approvals.view.facts());
        let mut command = tools
            .command_with_agents("ssh")
            .ok_or_else(|| io::Error::other("there is no ssh on your search path"))?;
        command
            .args(first)
            .args(self.call.arguments().iter().map(|word| as_path(word)));
        Ok(command)
    }

    /// The rule that denies the host, by its alias or by where the owner's settings say that leads.
    fn denial(&self) -> io::Result<Option<Verdict>> {
        let settings = RunningTool::start(&mut self.command(&["-G"])?)
            .and_then(RunningTool::output)
            .unwrap_or_default();
        let setting = |name: &str| {
            settings
                .lines()
                .find_map(|line| line.strip_prefix(name.as_bytes())?.to_str().ok())
        };
        let port = setting("port ")
            .and_then(|port| port.parse().ok())
            .unwrap_or(22);
        let hosts = [Some(self.call.host()), setting("hostname ")]
            .into_iter()
            .flatten()
            .filter_map(canonical);
        let mut verdicts = hosts.map(|host| {
            self.policy
                .host(&Endpoint { host, port }, &warden_policy::NoFacts)
                .0
        });
        Ok(verdicts.find(|verdict| verdict.decision == Decision::Deny))
    }

    /// Passes git's side of a push on, once the refs that it sets have been checked. Returns whether they passed.
    fn relay_push(&self, ssh: &mut Outside, permit: &PushPermit) -> io::Result<bool> {
        let input = process::descriptor(self.pid, libc::STDIN_FILENO)?;
        let mut piece = Vec::new();
        while Updates::parse(&piece) == Updates::Partial && piece.len() <= MAX_UPDATES {
            let more = ssh.read(&input, self.is_waiting)?;
            if more.is_empty() {
                return Ok(true);
            }
            piece.extend(more);
        }
        if pushes::check(
            self.approvals,
            self.pid,
            permit,
            &self.call.url,
            &Updates::parse(&piece),
            self.is_waiting,
        )
        .is_err()
        {
            return Ok(false);
        }
        while !piece.is_empty()
            && ssh
                .child
                .stdin
                .as_ref()
                .is_some_and(|mut pipe| pipe.write_all(&piece).is_ok())
        {
            piece = ssh.read(&input, self.is_waiting)?;
        }
        Ok(true)
    }

    /// Gives the status for the held process to exit with. A push has its `permit`.
    pub fn run(&self, permit: Option<&PushPermit>) -> io::Result<u8> {
        if let Some(denial) = self.denial()? {
            self.approvals.reporter.explain(self.pid, &denial);
            return Ok(exit::REFUSED);
        }
        let stream = |number| process::descriptor(self.pid, number).map(Stdio::from);
        let mut command = self.command(&[])?;
        let input = if permit.is_some() {
            Stdio::piped()
        } else {
            stream(libc::STDIN_FILENO)?
        };
        command
            .stdin(input)
            .stdout(stream(libc::STDOUT_FILENO)?)
            .stderr(stream(libc::STDERR_FILENO)?);
        if procfs::strings(self.pid, "environ")?
            .iter()
            .any(|entry| entry == b"GIT_PROTOCOL=version=2")
            && permit.is_none()
        {
            command.env("GIT_PROTOCOL", "version=2");
        }
        let mut ssh = Outside::start(&mut command)?;
        match permit {
            Some(permit) if !self.relay_push(&mut ssh, permit)? => Ok(exit::REFUSED),
            _ => ssh.finish(self.is_waiting),
        }
    }
}
