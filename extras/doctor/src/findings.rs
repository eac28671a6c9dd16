//! What a person needs to know of a fault, beyond its symptom.

use bytesize::ByteSize;

use crate::code::Code;
use crate::link::Link;
use crate::needs::Facts;
use crate::resolvers::{self, RESOLV_CONF, RESOLVED_STUB};
use crate::{Machine, collectors, service};

fn largest_processes(machine: &Machine) -> Vec<String> {
    let processes = collectors::processes(machine)
        .ok()
        .flatten()
        .unwrap_or_default();
    let line = |process: &serde_json::Value| {
        let bytes = process["resident_bytes"].as_u64()?;
        Some(format!(
            "largest: {}, {} (process {})",
            ByteSize(bytes),
            process["name"].as_str()?,
            process["pid"]
        ))
    };
    processes
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(line)
        .collect()
}

fn of_resolvers(facts: &Facts<'_>) -> String {
    let addresses = resolvers::listed(facts.machine, RESOLV_CONF);
    let listed = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", ");
    match &facts.unit {
        Some(unit) if unit.is_running() => {
            format!("/etc/resolv.conf leads to {}, which runs", unit.id())
        }
        Some(unit) => format!(
            "/etc/resolv.conf leads to {}, which is not running",
            unit.id()
        ),
        None if addresses.is_empty() => "/etc/resolv.conf is missing, or names no resolver".into(),
        None if addresses.contains(&RESOLVED_STUB) => {
            format!("/etc/resolv.conf names {listed}, but systemd-resolved is not installed")
        }
        None => format!(
            "/etc/resolv.conf names {listed}, which is no resolver that the doctor knows on this machine"
        ),
    }
}

fn of_link(link: &Link<'_>) -> &'static str {
    if !link.is_switched_on() {
        "it is switched off"
    } else if link.has_signal() {
        "it is switched on, and has a signal"
    } else {
        "it is switched on, and has no signal"
    }
}

/// For every fault but a full disk.
pub fn findings(facts: &Facts<'_>) -> Vec<String> {
    let Facts {
        machine,
        symptom,
        unit,
        ..
    } = facts;
    let mut findings = match symptom.code {
        Code::MemoryLow => largest_processes(machine),
        Code::DnsFailure => vec![of_resolvers(facts)],
        Code::LinkDown | Code::GatewayUnreachable | Code::WifiDisconnected => Vec::from_iter(
            Link::named(machine, &symptom.subject).map(|link| of_link(&link).to_owned()),
        ),
        Code::InternetUnreachable => vec![warden_protocol::text::visible(format!(
            "tried: {}",
            machine.settings.targets.join(", ")
        ))],
        _ => Vec::new(),
    };
    let Some(unit) = unit else {
        return findings;
    };
    findings.extend(service::findings(machine, unit));
    if let Some((other, _)) = service::blocking_dependency(machine, unit) {
        findings.extend(
            service::findings(machine, &other)
                .iter()
                .map(|finding| format!("{}: {finding}", other.id())),
        );
    }
    findings
}
