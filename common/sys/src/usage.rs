//! What processes use of the machine, and what that has left.

use std::fs;
use std::io;

use crate::{Pid, check, procfs};

/// `/proc` counts CPU time in these, on every architecture.
pub const TICKS_PER_SECOND: u64 = 100;
const KILOBYTE: u64 = 1024;

/// The sum of the numbers on those lines of a table in `/proc` that begin with one of `names`.
fn sum_of(table: &[u8], names: &[&str]) -> u64 {
    let text = String::from_utf8_lossy(table);
    let value = |line: &str| {
        let rest = names.iter().find_map(|name| line.strip_prefix(name))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    text.lines().filter_map(value).fold(0, u64::saturating_add)
}

fn of_process(pid: Pid, file: &str, names: &[&str]) -> u64 {
    sum_of(&procfs::read(pid, file).unwrap_or_default(), names)
}

/// The bytes that a process holds and that no file backs. Pages that it shares with others count in full.
pub fn memory(pid: Pid) -> u64 {
    KILOBYTE * of_process(pid, "status", &["RssAnon:", "RssShmem:", "VmSwap:"])
}

/// The same with only its share of those pages, which takes far longer to find.
pub fn memory_share(pid: Pid) -> Option<u64> {
    let table = procfs::read(pid, "smaps_rollup").ok()?;
    Some(KILOBYTE * sum_of(&table, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]))
}

/// At least as many bytes as a process has written to files, with the children that it has waited for.
pub fn written(pid: Pid) -> u64 {
    let table = procfs::read(pid, "io").unwrap_or_default();
    sum_of(&table, &["wchar:"]).max(sum_of(&table, &["write_bytes:"]))
}

#[derive(Clone, Copy, Default)]
pub struct MachineMemory {
    pub total: u64,
    pub available: u64,
}

pub fn machine_memory() -> MachineMemory {
    let table = fs::read("/proc/meminfo").unwrap_or_default();
    MachineMemory {
        total: KILOBYTE * sum_of(&table, &["MemTotal:"]),
        available: KILOBYTE * sum_of(&table, &["MemAvailable:"]),
    }
}

/// How many threads there are on the machine.
pub fn machine_threads() -> Option<u64> {
    let line = fs::read_to_string("/proc/loadavg").ok()?;
    line.split_once('/')?.1.split(' ').next()?.parse().ok()
}

/// Has a process's forks fail once its user has this many threads, unless its limit is lower already.
pub fn limit_threads(pid: Pid, most: u64) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        check(libc::prlimit(
            pid,
            libc::RLIMIT_NPROC,
            std::ptr::null(),
            &mut limit,
        ))?;
        limit.rlim_cur = limit.rlim_cur.min(most);
        check(libc::prlimit(
            pid,
            libc::RLIMIT_NPROC,
            &limit,
            std::ptr::null_mut(),
        ))?;
    }
    Ok(())
}

/// The path of a process's control group in the unified hierarchy.
pub fn control_group(pid: Pid) -> Option<String> {
    let table = String::from_utf8(procfs::read(pid, "cgroup").ok()?).ok()?;
    table
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .map(Into::into)
}
