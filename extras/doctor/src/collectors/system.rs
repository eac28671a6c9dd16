//! Load, disks, services, logs and the clock.

use std::collections::HashSet;

use serde_json::json;
use warden_protocol::mask::masked;
use warden_protocol::text;

use super::found::{Found, present};
use crate::Machine;
use crate::disk::{Mounts, Usage};
use crate::service::{Fault, Unit};

const USUAL_SERVICES: [&str; 8] = [
    "cups",
    "bluetooth",
    "cron",
    "crond",
    "ssh",
    "sshd",
    "NetworkManager",
    "systemd-resolved",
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

/// A size in a file such as `/proc/meminfo`.
fn kilobytes(table: &str, key: &str) -> Option<u64> {
    let value = table.lines().find_map(|line| line.strip_prefix(key))?;
    value.trim().strip_suffix(" kB")?.parse().ok()
}

pub fn load(machine: &Machine) -> Found {
    let memory = machine.text("proc/meminfo");
    let size = |key| kilobytes(&memory, key);
    Ok(Some(
        json!({ "load_per_core": load_per_core(machine), "memory_kb": size("MemTotal:"), "available_kb": size("MemAvailable:") }),
    ))
}

pub fn disks(machine: &Machine) -> Found {
    let mounts = Mounts::read(machine);
    let usages = mounts
        .local_disks()
        .filter_map(|mount| Usage::of(machine, mount));
    present(usages.map(|usage| json!(usage)))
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
    present(found.into_iter().rev().take(5).map(|(pages, pid, name)| {
        let bytes = kilobytes(&machine.text(format!("proc/{pid}/status")), "VmRSS:")
            .map(|size| size.saturating_mul(1024));
        json!({ "name": name, "pid": pid, "resident_pages": pages, "resident_bytes": bytes })
    }))
}

/// The watched ones, and any that fails.
pub fn services(machine: &Machine) -> Found {
    let Some(mut watched) = Unit::show(machine, &USUAL_SERVICES)? else {
        return Ok(None);
    };
    watched.retain(Unit::is_installed);
    // One at a time, since systemctl stops at a name that it cannot take. One that is not installed stays in the report.
    watched.extend(
        machine
            .settings
            .services
            .iter()
            .filter_map(|name| Unit::show(machine, &[name]).ok()?)
            .flatten(),
    );
    let mut others = Unit::show(machine, &["*.service"])?.unwrap_or_default();
    others.retain(|unit| matches!(unit.fault(), Some(Fault::Failed | Fault::KeepsFailing)));
    others.sort_by(|one, other| one.id().cmp(other.id()));
    let mut seen = HashSet::new();
    let units = watched
        .iter()
        .chain(&others)
        .filter(|unit| seen.insert(unit.id()));
    Ok(Some(units.map(Unit::reading).collect()))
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
