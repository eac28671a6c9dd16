//! What the kernel itself holds a run to. The gate's watch acts first; these stop what outruns it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use warden_gate::cgroup;
use warden_policy::Policy;
use warden_policy::resources::describe;
use warden_protocol::{Ceilings, Resource, UNLIMITED};
use warden_sys::{Pid, process, usage};

/// How long systemd is given to make the scope.
const SCOPE_TIMEOUT: Duration = Duration::from_secs(2);
const SCOPE_POLL: Duration = Duration::from_millis(1);
/// The limit on threads counts all of the user's, so it leaves room for their other programs to grow.
const THREADS_OF_OTHERS: u64 = 8192;

pub struct KernelLimits {
    memory: u64,
    threads: u64,
}

/// Whether the user has a service manager, and a run that moved to it would leave no limit behind.
fn may_have_scope() -> bool {
    let has_bus = std::env::var_os("XDG_RUNTIME_DIR")
        .is_some_and(|folder| Path::new(&folder).join("bus").exists());
    has_bus
        && usage::control_group(process::own_id())
            .is_some_and(|ours| ours.ends_with(".scope") && !cgroup::has_limit(&ours))
}

impl KernelLimits {
    /// `flags` are the ceilings on the command line.
    pub fn new(policy: &Policy, flags: &Ceilings) -> Result<Self> {
        let resources = &policy.resources;
        for (resource, ceiling) in flags {
            let most = resources.most(*resource);
            ensure!(
                *ceiling <= most,
                "the system policy allows a run at most {}",
                describe(*resource, most)
            );
        }
        let total_memory = usage::machine_memory().total;
        let ceiling = |resource| resources.ceiling(resource, flags, total_memory);
        Ok(Self {
            memory: cgroup::memory_limit(ceiling(Resource::Memory)),
            threads: cgroup::thread_limit(ceiling(Resource::Processes)),
        })
    }

    fn enter_scope(&self, command: Pid) -> bool {
        let name = cgroup::scope_name(command);
        let manager = [
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ];
        let is_asked = Command::new("/usr/bin/busctl")
            .args([
                "--user",
                "call",
                &format!("--timeout={}", SCOPE_TIMEOUT.as_secs()),
            ])
            .args(manager)
            .args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &name, "fail", "4"])
            .args(["PIDs", "au", "1", &command.to_string()])
            .args(["MemoryHigh", "t", &self.memory.to_string()])
            .args(["TasksMax", "t", &self.threads.to_string()])
            .args(["CollectMode", "s", "inactive-or-failed", "0"])
            .stdin(Stdio::null())
            .output()
            .is_ok_and(|output| output.status.success());
        let deadline = Instant::now() + SCOPE_TIMEOUT;
        while is_asked && Instant::now() < deadline {
            if usage::control_group(command).is_some_and(|path| path.ends_with(&name)) {
                return true;
            }
            std::thread::sleep(SCOPE_POLL);
        }
        false
    }

    /// `command` must not have started anything yet.
    pub fn apply(&self, command: Pid) {
        if (may_have_scope() && self.enter_scope(command)) || self.threads == UNLIMITED {
            return;
        }
        let others = usage::machine_threads().unwrap_or(0) + THREADS_OF_OTHERS;
        // The gate's watch holds without it.
        let _ = usage::limit_threads(command, self.threads.saturating_add(others));
    }
}
