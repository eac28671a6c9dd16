//! Keeps the agent's own commands, such as `killall node`, from ending its harness.

use std::os::fd::AsRawFd;

use bstr::ByteSlice;
use warden_sys::notify::Call;
use warden_sys::{Pid, process, procfs};

use crate::harness::Harness;
use crate::traps::ENDING_SIGNALS;

/// Where no harness is known, the run's command is kept only from these, which pick their targets by name.
const KILL_BY_NAME: [&[u8]; 2] = [b"killall", b"pkill"];

/// What becomes of a signal.
pub enum Delivery {
    /// It does not end the harness.
    AsAsked,
    /// It is for the harness alone.
    Refused,
    /// It is for a group with the harness in it, and goes to these others.
    Only(Vec<Pid>),
}

/// The process behind the caller's pidfd, or behind its descriptor of a folder in `/proc`.
pub fn target_of_descriptor(copy: &impl AsRawFd) -> Option<Pid> {
    let fd = copy.as_raw_fd();
    let about = procfs::read(process::own_id(), &format!("fdinfo/{fd}")).ok()?;
    let link = procfs::link(process::own_id(), &format!("fd/{fd}")).ok()?;
    let number = about
        .lines()
        .find_map(|line| line.strip_prefix(b"Pid:"))
        .or(link.strip_prefix(b"/proc/"))?;
    number.to_str().ok()?.trim().parse().ok()
}

pub fn delivery(harness: &Harness, keeper: Pid, call: &Call) -> Delivery {
    let target = match call.number {
        _ if !ENDING_SIGNALS.contains(&(call.args[1] as i32)) => None,
        libc::SYS_kill => Some(call.args[0] as Pid),
        libc::SYS_pidfd_send_signal => call
            .descriptor(call.args[0] as i32)
            .ok()
            .as_ref()
            .and_then(target_of_descriptor),
        _ => None,
    };
    let (Some(target), Ok(status)) = (target, procfs::status(call.tid)) else {
        return Delivery::AsAsked;
    };
    let Ok(caller) = procfs::stat(status.process) else {
        return Delivery::AsAsked;
    };
    let is_shielded_from = harness.is_known() || KILL_BY_NAME.contains(&caller.name.as_slice());
    if !is_shielded_from || !status.shares_our_pids || harness.contains(caller.pid) {
        return Delivery::AsAsked;
    }
    if target > 0 {
        return if harness.contains(target) {
            Delivery::Refused
        } else {
            Delivery::AsAsked
        };
    }
    let is_meant = |pid: &Pid| match target {
        -1 => *pid != caller.pid,
        0 => procfs::stat(*pid).is_ok_and(|process| process.group == caller.group),
        _ => procfs::stat(*pid).is_ok_and(|process| process.group == target.wrapping_neg()),
    };
    let meant = procfs::descendants(keeper).into_iter().filter(is_meant);
    let (spared, others): (Vec<_>, Vec<_>) = meant.partition(|pid| harness.contains(*pid));
    if spared.is_empty() {
        Delivery::AsAsked
    } else {
        Delivery::Only(others)
    }
}
