//! The control group that systemd has made for a run, where it could. The kernel then holds a runaway back between two of
//! the gate's looks.
//!
//! Its limits lie a little above the ceilings, so that the run is paused and the owner asked before anything fails.

use std::fs;
use std::path::PathBuf;

use warden_protocol::UNLIMITED;
use warden_sys::{Pid, usage};

const ROOT: &str = "/sys/fs/cgroup";
const MEMORY_MARGIN: u64 = 64 << 20;
/// The kernel counts threads, and the ceiling is on processes.
const THREADS_PER_PROCESS: u64 = 4;
const SPARE_THREADS: u64 = 4096;

/// The name of the scope of the run whose command has this id.
pub fn scope_name(command: Pid) -> String {
    format!("warden-run-{command}.scope")
}

/// Above this the kernel slows the run down to a crawl, and kills nothing.
pub fn memory_limit(ceiling: u64) -> u64 {
    ceiling
        .saturating_add(ceiling / 8)
        .saturating_add(MEMORY_MARGIN)
}

pub fn thread_limit(ceiling: u64) -> u64 {
    ceiling
        .saturating_mul(THREADS_PER_PROCESS)
        .saturating_add(SPARE_THREADS)
}

/// Whether someone has limited the memory or the CPU time of the group with this path.
pub fn has_limit(path: &str) -> bool {
    let is_set = |file| {
        fs::read_to_string(format!("{ROOT}{path}/{file}"))
            .is_ok_and(|limit| !limit.starts_with("max"))
    };
    ["memory.max", "memory.high", "cpu.max"]
        .into_iter()
        .any(is_set)
}

pub(super) struct ControlGroup {
    folder: PathBuf,
    /// The ceilings on memory and processes that were last written.
    applied: Option<(u64, u64)>,
}

impl ControlGroup {
    pub fn of(command: Pid) -> Option<Self> {
        let path = usage::control_group(command)?;
        path.ends_with(&scope_name(command)).then(|| Self {
            folder: format!("{ROOT}{path}").into(),
            applied: None,
        })
    }

    /// Unlike a sum over its processes, this counts shared pages once, and files in memory too.
    pub fn memory(&self) -> Option<u64> {
        let table = fs::read_to_string(self.folder.join("memory.stat")).ok()?;
        let held = |line: &str| {
            line.strip_prefix("anon ")
                .or(line.strip_prefix("shmem "))?
                .parse::<u64>()
                .ok()
        };
        let swapped =
            fs::read_to_string(self.folder.join("memory.swap.current")).unwrap_or_default();
        Some(table.lines().filter_map(held).sum::<u64>() + swapped.trim().parse().unwrap_or(0))
    }

    pub fn follow(&mut self, memory: u64, processes: u64) {
        if self.applied.replace((memory, processes)) == Some((memory, processes)) {
            return;
        }
        for (file, limit) in [
            ("memory.high", memory_limit(memory)),
            ("pids.max", thread_limit(processes)),
        ] {
            let value = if limit == UNLIMITED {
                "max".into()
            } else {
                limit.to_string()
            };
            // systemd may not have given the user this controller.
            let _ = fs::write(self.folder.join(file), value);
        }
    }
}
