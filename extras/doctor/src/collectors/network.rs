//! The network. Packets go only to this machine's own gateway and resolvers, and to the owner's targets.

use std::net::{IpAddr, Ipv4Addr, TcpStream, ToSocketAddrs};

use serde_json::json;

use super::found::{Found, present};
use crate::Machine;
use crate::link::Link;
use crate::resolvers::{self, PROBE_TIMEOUT, RESOLV_CONF, answers, send};

pub fn wireless(machine: &Machine) -> Found {
    let mut radios = machine
        .list("sys/class/rfkill")
        .into_iter()
        .filter(|(_, radio)| machine.text(radio.join("type")) == "wlan");
    let is_blocked = radios.any(|(_, radio)| machine.text(radio.join("state")) != "1");
    let adapters = machine
        .list("sys/class/net")
        .into_iter()
        .filter(|(_, link)| link.join("wireless").exists());
    present(adapters.map(|(name, link)| json!({ "name": name, "blocked": is_blocked, "connected": machine.text(link.join("operstate")) == "up" })))
}

pub fn configuration(machine: &Machine) -> Found {
    let hosts = machine
        .text("etc/hosts")
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
        .count();
    Ok(Some(
        json!({ "resolvers": resolvers::listed(machine, RESOLV_CONF), "hosts_entries": hosts, "has_proxy": machine.text("etc/environment").to_lowercase().contains("_proxy=") }),
    ))
}

/// The interface of the default route, and whether its gateway answers, where that can be told.
fn gateway(machine: &Machine) -> Option<(String, Option<bool>)> {
    let routes = machine.text("proc/net/route");
    let (interface, address) =
        routes
            .lines()
            .find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
                [interface, "00000000", address, ..] => Some((
                    interface,
                    Ipv4Addr::from(u32::from_str_radix(address, 16).ok()?.to_ne_bytes()),
                )),
                _ => None,
            })?;
    // Any packet makes the kernel look for its neighbour, which needs no privilege.
    if !address.is_unspecified() && send(address.into(), 9, &[]).is_some() {
        std::thread::sleep(PROBE_TIMEOUT / 6);
    }
    let neighbours = machine.text("proc/net/arp");
    let flags = neighbours.lines().find_map(|line| {
        line.strip_prefix(&format!("{address} "))?
            .split_whitespace()
            .nth(1)
    });
    Some((interface.into(), flags.map(|flags| flags != "0x0")))
}

pub fn connectivity(machine: &Machine) -> Found {
    let mut resolvers = resolvers::listed(machine, RESOLV_CONF);
    let targets = &machine.settings.targets;
    let gateway = gateway(machine);
    let connects = |target: &String| {
        target
            .to_socket_addrs()
            .into_iter()
            .flatten()
            .take(2)
            .any(|address| TcpStream::connect_timeout(&address, PROBE_TIMEOUT).is_ok())
    };
    let has_v6_route = machine
        .text("proc/net/ipv6_route")
        .lines()
        .any(|line| line.starts_with(&format!("{} 00", "0".repeat(32))) && !line.ends_with(" lo"));
    let has_route = gateway.is_some() || has_v6_route;
    // This is where the C library asks if the file names no resolver.
    if resolvers.is_empty() && has_route && machine.root.join("etc").is_dir() {
        resolvers.push(Ipv4Addr::LOCALHOST.into());
    }
    let mut wired = Link::all(machine);
    wired.retain(Link::is_wired);
    // The likeliest to be in use comes first: one with a signal, and then one that may have a signal once it is on.
    wired.sort_by_key(|link| (!link.has_signal(), link.is_switched_on()));
    Ok(Some(json!({
        "has_route": has_route, "wired": Vec::from_iter(wired.iter().map(Link::name)),
        "interface": gateway.as_ref().map(|(interface, _)| interface), "gateway_answers": gateway.as_ref().and_then(|(_, answers)| *answers),
        "resolver_answers": (!resolvers.is_empty()).then(|| resolvers.iter().any(answers)), "resolver_is_local": resolvers.iter().all(IpAddr::is_loopback),
        "target_answers": (!targets.is_empty()).then(|| targets.iter().any(connects)),
    })))
}
