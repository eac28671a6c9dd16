//! Hardware, as sysfs shows it.

use serde_json::json;

use super::found::{Found, present};
use crate::Machine;

pub fn thermal(machine: &Machine) -> Found {
    let sensors = machine
        .list("sys/class/hwmon")
        .into_iter()
        .flat_map(|(_, chip)| machine.list(chip));
    let degrees = sensors
        .filter(|(name, _)| name.starts_with("temp") && name.ends_with("_input"))
        .filter_map(|(_, file)| machine.number(file));
    // A sensor that is not wired up reads 127 or more.
    let Some(peak) = degrees
        .map(|value| value / 1000.0)
        .filter(|value| *value < 125.0)
        .reduce(f64::max)
    else {
        return Ok(None);
    };
    let clock = |name: &str| machine.number(format!("sys/devices/system/cpu/cpu0/cpufreq/{name}"));
    let share = clock("scaling_cur_freq")
        .zip(clock("base_frequency"))
        .map(|(now, rated)| now / rated);
    Ok(Some(
        json!({ "peak_celsius": peak, "clock_share": share, "load_per_core": super::system::load_per_core(machine) }),
    ))
}

/// Controllers of storage, networks, displays and sound, which are of no use without a driver.
pub fn devices(machine: &Machine) -> Found {
    let all = machine
        .list("sys/bus/pci/devices")
        .into_iter()
        .map(|(name, device)| (name, machine.text(device.join("class")), device));
    let wanted = all.filter(|(_, class, _)| {
        ["0x01", "0x02", "0x03", "0x04"]
            .iter()
            .any(|start| class.starts_with(start))
    });
    present(wanted.map(|(name, class, device)| json!({ "name": name, "class": class, "has_driver": device.join("driver").exists() })))
}

pub fn sensors(machine: &Machine) -> Found {
    let cameras = machine
        .list("sys/class/video4linux")
        .into_iter()
        .map(|(_, device)| json!({ "camera": machine.text(device.join("name")) }));
    let inputs = machine
        .list("sys/class/sound")
        .into_iter()
        .filter(|(name, _)| name.starts_with("pcm") && name.ends_with('c'));
    present(cameras.chain(inputs.map(|(name, _)| json!({ "microphone": name }))))
}

pub fn batteries(machine: &Machine) -> Found {
    let supplies = machine.list("sys/class/power_supply").into_iter();
    present(supplies.filter(|(_, supply)| machine.text(supply.join("type")) == "Battery").map(|(name, battery)| {
        let number = |file: &str| machine.number(battery.join(file));
        let share = |unit: &str| Some(number(&format!("{unit}_full"))? / number(&format!("{unit}_full_design")).filter(|design| *design > 0.0)?);
        json!({ "name": name, "health": share("energy").or_else(|| share("charge")), "percent": number("capacity"), "cycles": number("cycle_count") })
    }))
}

pub fn drives(machine: &Machine) -> Found {
    let real = machine
        .list("sys/block")
        .into_iter()
        .filter(|(_, drive)| drive.join("device").exists() || drive.join("md").exists());
    present(real.map(|(name, drive)| {
        json!({ "name": name, "state": machine.text(drive.join("device/state")), "missing_members": machine.number(drive.join("md/degraded")) })
    }))
}
