//! Load, disks, services, logs and the clock.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;
use warden_protocol::mask::masked;
use warden_protocol::text;

use super::found::{Found, present};
use crate::Machine;

const USUAL_SERVICES: [&str; 7] = [
    "cups",
    "bluetooth",
    "cron",
    "ssh",
    "sshd",
    "NetworkManager",
    "systemd-resolved",
];
/// Local ones, since asking a dead server's would hang.
const FILE_SYSTEMS: [&str; 11] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "vfat", "tmpfs", "overlay",
];

pub fn load_per_core(machine: &Machine) -> Option<f64> {
    let load: f64 = machine
        .text("proc/loadavg")
        .split(' ')
        .next()?
        .parse()
        .ok()?;
    Some(load / std::thread::available_parallelism().ok()?.get() as f64)
}

pub fn load(machine: &Machine) -> Found {
    let memory = machine.text("proc/meminfo");
    let size = |key: &str| {
        memory.lines().find_map(|line| {
            line.strip_prefix(key)?
                .trim()
                .strip_suffix(" kB")?
                .parse::<u64>()
                .ok()
        })
    };
    Ok(Some(
        json!({ "load_per_core": load_per_core(machine), "memory_kb": size("MemTotal:"), "available_kb": size("MemAvailable:") }),
    ))
}

/// The device and the mount point in a line of `mountinfo`, if that is a writable file system on a disk.
fn writable_disk(line: &str) -> Option<(&str, String)> {
    let (own, kind) = line.split_once(" - ")?;
    let [_, _, device, _, point, options, ..] = Vec::from_iter(own.split(' '))[..] else {
        return None;
    };
    if !FILE_SYSTEMS.contains(&kind.split(' ').next()?) || !options.starts_with("rw") {
        return None;
    }
    Some((device, point.replace("\\040", " ")))
}

pub fn disks(machine: &Machine) -> Found {
    let mounts = machine.text("proc/self/mountinfo");
    let mut seen = HashSet::new();
    let mut disks = Vec::new();
    for (device, point) in mounts.lines().filter_map(writable_disk) {
        let place = machine.root.join(point.trim_start_matches('/'));
        if seen.insert(device)
            && let Ok(found) = rustix::fs::statvfs(place)
            && found.f_blocks > 0
        {
            let used = found.f_blocks.saturating_sub(found.f_bfree);
            disks.push(json!({
                "name": text::visible(point),
                "used_share": used as f64 / (used + found.f_bavail) as f64,
                "free_bytes": found.f_bavail.saturating_mul(found.f_frsize),
            }));
        }
    }
    present(disks.into_iter())
}

/// The five that hold the most memory.
pub fn processes(machine: &Machine) -> Found {
    let read = |(pid, folder): (String, std::path::PathBuf)| {
        let pid = pid.parse::<u32>().ok()?;
        let line = machine.text(folder.join("stat"));
        let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
        Some((
            rest.split(' ').nth(21)?.parse::<u64>().ok()?,
            pid,
            text::visible(name),
        ))
    };
    let mut found = Vec::from_iter(machine.list("proc").into_iter().filter_map(read));
    found.sort();
    present(
        found
            .into_iter()
            .rev()
            .take(5)
            .map(|(pages, pid, name)| json!({ "name": name, "pid": pid, "resident_pages": pages })),
    )
}

/// The watched ones, and any that has failed.
pub fn services(machine: &Machine) -> Found {
    let Some(failed) = machine.ask_systemd(&[
        "systemctl",
        "list-units",
        "--type=service",
        "--state=failed",
        "--plain",
        "--no-legend",
    ])?
    else {
        return Ok(None);
    };
    let failed = failed
        .lines()
        .filter_map(|line| line.split_whitespace().next());
    let mut argv = vec![
        "systemctl",
        "show",
        "--property=Id,LoadState,ActiveState,UnitFileState,Type,TriggeredBy,ConditionResult,ConditionTimestampMonotonic",
        "--",
    ];
    argv.extend(
        USUAL_SERVICES
            .into_iter()
            .chain(machine.settings.services.iter().map(String::as_str))
            .chain(failed),
    );
    let shown = machine.ask_systemd(&argv)?.unwrap_or_default();
    let mut seen = HashSet::new();
    let units = shown
        .split("\n\n")
        .map(|unit| BTreeMap::from_iter(unit.lines().filter_map(|line| line.split_once('='))));
    let units = units.filter(|unit| {
        unit.get("LoadState")
            .is_some_and(|state| *state != "not-found")
            && seen.insert(unit.get("Id").copied())
    });
    Ok(Some(units.map(|unit| json!(unit)).collect()))
}

pub fn errors(machine: &Machine) -> Found {
    let log = machine.ask_systemd(&[
        "journalctl",
        "--priority=err",
        "--since=-30min",
        "--lines=40",
        "--output=cat",
        "--quiet",
    ])?;
    Ok(log.map(|log| {
        log.lines()
            .take(40)
            .map(|line| text::shortened(masked(&text::visible(line)), 200))
            .collect()
    }))
}

pub fn clock(machine: &Machine) -> Found {
    let shown = machine.ask_systemd(&[
        "timedatectl",
        "show",
        "--property=CanNTP",
        "--property=NTP",
        "--property=NTPSynchronized",
    ])?;
    Ok(shown.map(|shown| {
        shown
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(key, value)| (key, value == "yes"))
            .collect()
    }))
}

pub fn upkeep(machine: &Machine) -> Found {
    let governor = machine.text("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor");
    Ok(Some(
        json!({ "reboot_required": machine.root.join("run/reboot-required").exists(), "governor": governor }),
    ))
}
