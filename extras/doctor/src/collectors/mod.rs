//! Each collector reads one aspect of the machine.

mod found;
mod hardware;
mod network;
mod system;

pub use self::found::Found;
pub(crate) use self::system::processes;
use crate::Machine;

#[derive(Clone, Copy)]
pub struct Collector {
    pub id: &'static str,
    pub seconds: u64,
    pub source: &'static str,
    /// Below 1 where the source is a proxy for what is wanted, or may be partial.
    pub confidence: f64,
    pub read: fn(&Machine) -> Found,
}

pub const fn collector(
    id: &'static str,
    seconds: u64,
    source: &'static str,
    confidence: f64,
    read: fn(&Machine) -> Found,
) -> Collector {
    Collector {
        id,
        seconds,
        source,
        confidence,
        read,
    }
}

pub const ALL: [Collector; 15] = [
    collector(
        "sys.perf",
        2,
        "/proc/loadavg, /proc/meminfo",
        1.0,
        system::load,
    ),
    collector(
        "sys.disks",
        5,
        "/proc/self/mountinfo, statvfs",
        1.0,
        system::disks,
    ),
    collector(
        "sys.processes",
        15,
        "/proc/PID/stat",
        1.0,
        system::processes,
    ),
    collector("sys.services", 10, "systemctl show", 1.0, system::services),
    collector(
        "sys.eventlog",
        30,
        "journalctl --priority err",
        0.7,
        system::errors,
    ),
    collector("sys.time", 60, "timedatectl show", 1.0, system::clock),
    collector(
        "sys.audit",
        120,
        "/run/reboot-required, cpufreq",
        0.9,
        system::upkeep,
    ),
    collector(
        "net.wifi",
        2,
        "/sys/class/net, /sys/class/rfkill",
        0.9,
        network::wireless,
    ),
    collector(
        "net.config",
        20,
        "/etc/resolv.conf, /etc/hosts, /etc/environment",
        1.0,
        network::configuration,
    ),
    collector(
        "net.connectivity",
        3,
        "/proc/net/route, the gateway, the resolvers, the owner's targets",
        0.8,
        network::connectivity,
    ),
    collector(
        "thermal",
        3,
        "/sys/class/hwmon, cpufreq",
        0.9,
        hardware::thermal,
    ),
    collector(
        "sys.devices",
        20,
        "/sys/bus/pci/devices",
        0.7,
        hardware::devices,
    ),
    collector(
        "sys.privacy",
        30,
        "/sys/class/video4linux, /sys/class/sound",
        0.7,
        hardware::sensors,
    ),
    collector(
        "hw.battery",
        60,
        "/sys/class/power_supply",
        0.9,
        hardware::batteries,
    ),
    collector("hw.storage", 60, "/sys/block", 0.6, hardware::drives),
];
