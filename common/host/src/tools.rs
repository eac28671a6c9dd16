//! Runs the owner's tools and reads their files for a gate. That happens outside the guard, so nothing that a run can change may steer it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::fs::Access;
use rustix::process::Signal;
use warden_policy::{Facts, PolicyView};
use warden_sys::{Pid, poll, process, readable};

use crate::{as_path, bytes_of};

const TOOL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: usize = 32 << 20;
/// For a launch that has no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Each of these makes a program load other code.
const CODE_VARIABLES: [&str; 5] = [
    "BASH_ENV",
    "ENV",
    "NODE_OPTIONS",
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
];
/// These keep a tool that is only asked for a setting off the network.
const OFFLINE_VARIABLES: [(&str, &str); 3] = [
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("npm_config_update_notifier", "false"),
    ("GOTOOLCHAIN", "local"),
];

/// The user's toolchains, with the launch's environment less every variable that leads to where the run can write.
pub struct Toolchains<'a> {
    policy: &'a dyn PolicyView,
    facts: &'a dyn Facts,
    variables: BTreeMap<&'a str, OsString>,
}

impl<'a> Toolchains<'a> {
    pub fn new(policy: &'a dyn PolicyView, facts: &'a dyn Facts) -> Self {
        let mut toolchains = Self {
            policy,
            facts: facts.real().unwrap_or(facts),
            variables: BTreeMap::from([("PATH", DEFAULT_PATH.into())]),
        };
        for (name, value) in &policy.context().variables {
            if name == "PATH" {
                let folders = value.split_str(":");
                let kept = folders.filter(|folder| toolchains.is_out_of_reach(as_path(folder)));
                let value = bstr::join(":", kept);
                toolchains.variables.insert(name, as_path(&value).into());
            } else if !CODE_VARIABLES.contains(&name.as_str()) && !toolchains.leads_to_run(value) {
                toolchains.variables.insert(name, as_path(value).into());
            }
        }
        toolchains
    }

    /// Whether the run cannot change what is at `path`.
    pub fn is_out_of_reach(&self, path: &Path) -> bool {
        let resolved = self.facts.resolve(&bytes_of(path));
        path.is_absolute() && !self.policy.is_open_to_change(&resolved)
    }

    /// Whether a variable's value, read as a list of paths, has one that the run can change.
    fn leads_to_run(&self, value: &[u8]) -> bool {
        value.split_str(":").any(|part| {
            // Two slashes follow the scheme of a URL.
            let is_path = part.starts_with(b"/") && !part.starts_with(b"//");
            is_path && !self.is_out_of_reach(as_path(part))
        })
    }

    /// The values of the variables whose names are wanted.
    pub fn values_of(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        self.variables
            .iter()
            .filter(|(name, _)| is_wanted(name))
            .map(|(_, value)| value.to_string_lossy().into_owned())
            .collect()
    }

    pub fn path_variable(&self, name: &str) -> Option<PathBuf> {
        let value = self.variables.get(name)?;
        (!value.is_empty()).then(|| value.into())
    }

    pub fn home(&self) -> &Path {
        as_path(&self.policy.context().home)
    }

    pub fn config_home(&self) -> PathBuf {
        self.path_variable("XDG_CONFIG_HOME")
            .unwrap_or_else(|| self.home().join(".config"))
    }

    pub fn config_dirs(&self) -> Vec<PathBuf> {
        match self.path_variable("XDG_CONFIG_DIRS") {
            Some(list) => std::env::split_paths(&list).collect(),
            None => vec!["/etc/xdg".into()],
        }
    }

    /// The text of a settings file. One that is missing, or that the run can change, is empty.
    pub fn read(&self, file: &Path) -> String {
        if !self.is_out_of_reach(file) {
            return String::new();
        }
        let bytes = self.facts.read(&bytes_of(file)).unwrap_or_default();
        crate::without_bom(&bytes).to_str_lossy().into_owned()
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let is_program =
            |file: &Path| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok();
        std::env::split_paths(self.variables.get("PATH")?)
            .map(|folder| folder.join(name))
            .find(|file| is_program(file) && self.is_out_of_reach(file))
    }

    /// A tool that starts in `/`, where no project's settings apply, and has no streams yet.
    pub fn command(&self, name: &str) -> Option<Command> {
        let mut command = Command::new(self.find_program(name)?);
        command
            .current_dir("/")
            .env_clear()
            .envs(&self.variables)
            .process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        Some(command)
    }

    /// The same, for a tool that may need the owner's agents. Their sockets are often in a scratch folder.
    pub fn command_with_agents(&self, name: &str) -> Option<Command> {
        let mut command = self.command(name)?;
        if let Some(socket) = self.policy.context().variables.get("SSH_AUTH_SOCK") {
            command.env("SSH_AUTH_SOCK", as_path(socket));
        }
        // The run has the terminal.
        command
            .env_remove("GPG_TTY")
            .env("GIT_TERMINAL_PROMPT", "0");
        Some(command)
    }

    /// Gives `None` if the tool is not installed.
    pub fn start(&self, name: &str, arguments: &[&str]) -> Option<RunningTool> {
        RunningTool::start(self.command(name)?.args(arguments).envs(OFFLINE_VARIABLES))
    }
}

pub struct RunningTool {
    child: Child,
    /// Absent if the tool has gone already, since a gate collects any child of its own.
    pidfd: Option<OwnedFd>,
    deadline: Instant,
}

impl RunningTool {
    pub fn start(command: &mut Command) -> Option<Self> {
        let child = command.spawn().ok()?;
        Some(Self {
            pidfd: process::open(child.id() as Pid).ok(),
            child,
            deadline: Instant::now() + TOOL_TIMEOUT,
        })
    }

    /// Gives it no longer than until `deadline`.
    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self {
            deadline: deadline.unwrap_or(self.deadline),
            ..self
        }
    }

    /// What it prints, if it succeeds in time.
    pub fn output(mut self) -> Option<Vec<u8>> {
        let output = self.read_to_end();
        let has_succeeded = self.reap();
        output.ok().filter(|_| has_succeeded)
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.deadline.saturating_duration_since(Instant::now()))
    }

    fn read_to_end(&mut self) -> io::Result<Vec<u8>> {
        let mut stdout = self.child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut output = Vec::new();
        let mut buffer = [0; 4096];
        while output.len() < MAX_OUTPUT {
            let [events] = poll([readable(&stdout)], self.time_left())?;
            if events.is_empty() {
                if Instant::now() >= self.deadline {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                continue;
            }
            match stdout.read(&mut buffer)? {
                0 => return Ok(output),
                length => output.extend(&buffer[..length]),
            }
        }
        Err(io::ErrorKind::FileTooLarge.into())
    }

    /// Waits for the tool to end, and at its deadline kills it with its process group. Returns whether it succeeded.
    fn reap(mut self) -> bool {
        let Some(pidfd) = &self.pidfd else {
            return false;
        };
        let ended = poll([readable(pidfd)], self.time_left());
        if !ended.is_ok_and(|[events]| !events.is_empty()) {
            process::kill(-(self.child.id() as Pid), Signal::KILL.as_raw());
        }
        self.child.wait().is_ok_and(|status| status.success())
    }
}

/// What a tool prints. One that is missing or takes too long has printed nothing.
pub fn stdout_of(tool: Option<RunningTool>) -> String {
    let output = tool.and_then(RunningTool::output).unwrap_or_default();
    String::from_utf8_lossy(&output).into_owned()
}
