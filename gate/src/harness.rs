//! Which of the run's processes are the harness itself, and how long that lets a call take.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use warden_policy::grants::ProcessId;
use warden_policy::{builtin, paths};
use warden_protocol::{HARNESS_WAIT, ToolCall};
use warden_sys::{Pid, procfs};

use crate::notes::{Note, Notes};
use crate::run::{Run, identity};
use crate::support::lock;

/// The process that the run was started with. Its first gate notes that.
#[derive(Serialize, Deserialize)]
struct Command(ProcessId);

impl Note for Command {
    const TOPIC: &str = "command";
}

/// Whether these arguments start the harness of this name, as a wrapper such as `npx` or its own launcher does.
fn starts_harness(arguments: &[Vec<u8>], name: &str) -> bool {
    let words: Vec<&[u8]> = match arguments {
        [_, flag, script, ..] if flag.starts_with(b"-") && flag.ends_with(b"c") => {
            script.fields_with(char::is_whitespace).take(1).collect()
        }
        _ => arguments
            .iter()
            .map(Vec::as_slice)
            .filter(|word| !word.starts_with(b"-"))
            .take(2)
            .collect(),
    };
    words.into_iter().any(|word| {
        let in_package = word
            .split_once_str("node_modules/")
            .map(|(_, inside)| inside);
        paths::name(word).starts_with(name.as_bytes())
            || in_package.is_some_and(|inside| inside.contains_str(name))
    })
}

pub struct Harness {
    run: &'static Run,
    /// Absent where the run has no harness's profile. Then its command alone counts.
    name: Option<&'static str>,
    pub command: Option<ProcessId>,
    /// When the harness will give up on its latest command.
    deadline: Mutex<Option<Instant>>,
    latest_call: Mutex<Option<String>>,
}

impl Harness {
    pub fn new(run: &'static Run, notes: &Notes) -> io::Result<Self> {
        let mut command = notes.read()?.pop().map(|Command(process)| process);
        if !run.is_taken_over {
            // It cannot start a program before this gate serves calls.
            let first = procfs::descendants(run.keeper)
                .first()
                .and_then(|pid| procfs::stat(*pid).ok());
            command = first.as_ref().map(identity);
            if let Some(process) = command {
                notes.add(&Command(process))?;
            }
        }
        Ok(Self {
            run,
            name: builtin::harness_of(&run.setup.context),
            command,
            deadline: Mutex::default(),
            latest_call: Mutex::default(),
        })
    }

    pub fn is_known(&self) -> bool {
        self.name.is_some()
    }

    fn continues_harness(&self, pid: Pid) -> bool {
        let arguments = || procfs::strings(pid, "cmdline").unwrap_or_default();
        self.name
            .is_some_and(|name| starts_harness(&arguments(), name))
    }

    pub fn contains(&self, pid: Pid) -> bool {
        for process in self.run.lineage(pid) {
            if Some(identity(&process)) == self.command {
                return true;
            }
            if !self.continues_harness(process.pid) {
                return false;
            }
        }
        false
    }

    /// Whether the harness has started this process as its hook: by itself, or through a shell that does nothing else.
    pub fn has_started_as_hook(&self, pid: Pid) -> bool {
        let mut above = self.run.lineage(pid).skip(1);
        let Some(parent) = above.next() else {
            return false;
        };
        if self.contains(parent.pid) {
            return true;
        }
        let script = procfs::strings(parent.pid, "cmdline")
            .unwrap_or_default()
            .pop()
            .unwrap_or_default();
        let is_hook_alone = script.split_once_str(" hook ").is_some_and(|(program, _)| {
            !program.contains(&b';')
                && !program.contains(&b'&')
                && paths::name(program).starts_with(b"warden")
        });
        is_hook_alone
            && above
                .next()
                .is_some_and(|process| self.contains(process.pid))
    }

    /// As a card names it.
    pub fn latest_call(&self) -> Option<String> {
        lock(&self.latest_call).clone()
    }

    pub fn note_call(&self, call: &ToolCall, name: Option<String>) {
        *lock(&self.latest_call) = name;
        *lock(&self.deadline) = call
            .time_limit
            .and_then(|limit| Instant::now().checked_add(Duration::from_millis(limit)));
    }

    /// How long a trapped call may wait for the owner, so that the model still gets to read its refusal.
    pub fn wait(&self, timeout: Duration) -> Duration {
        if !self.is_known() {
            return timeout;
        }
        let left = lock(&self.deadline)
            .and_then(|deadline| deadline.checked_duration_since(Instant::now()));
        let safe = left.map_or(HARNESS_WAIT, |left| left / 2);
        timeout.min(HARNESS_WAIT).min(safe)
    }
}

#[cfg(test)]
mod tests {
    use super::starts_harness;

    #[test]
    fn a_harness_is_told_from_the_tools_that_it_starts() {
        let starts = |line: &[&str], name| {
            starts_harness(
                &Vec::from_iter(line.iter().map(|word| word.as_bytes().to_vec())),
                name,
            )
        };
        assert!(starts(
            &["/x/node_modules/@openai/codex/vendor/bin/codex", "exec"],
            "codex"
        ));
        assert!(starts(
            &[
                "node",
                "--max-old-space-size=9",
                "/x/node_modules/@google/gemini-cli/dist/index.js"
            ],
            "gemini"
        ));
        assert!(starts(&["sh", "-c", "claude -p go"], "claude"));
        assert!(!starts(
            &["bash", "-c", "source ~/.claude/snapshot.sh && node a.js"],
            "claude"
        ));
        assert!(!starts(
            &["node", "/home/dev/claude-work/server.js"],
            "claude"
        ));
    }
}
