//! The network. Packets go only to this machine's own gateway and resolvers, and to the owner's targets.

use std::net::{IpAddr, Ipv4Addr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use serde_json::json;

use super::found::{Found, present};
use crate::Machine;

const PROBE_TIMEOUT: Duration = Duration::from_millis(1200);
/// A DNS query for the root's name servers, which tells nobody anything.
const QUERY: [u8; 17] = [0x77, 0x64, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1];
const SERVER_FAILURE: u8 = 2;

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

fn resolvers(machine: &Machine) -> Vec<IpAddr> {
    machine
        .text("etc/resolv.conf")
        .lines()
        .filter_map(|line| {
            line.strip_prefix("nameserver")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .take(3)
        .collect()
}

pub fn configuration(machine: &Machine) -> Found {
    let hosts = machine
        .text("etc/hosts")
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
        .count();
    Ok(Some(
        json!({ "resolvers": resolvers(machine), "hosts_entries": hosts, "has_proxy": machine.text("etc/environment").to_lowercase().contains("_proxy=") }),
    ))
}

fn send(to: IpAddr, port: u16, bytes: &[u8]) -> Option<UdpSocket> {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket
        .connect((to, port))
        .and_then(|()| socket.set_read_timeout(Some(PROBE_TIMEOUT)))
        .and_then(|()| socket.send(bytes))
        .ok()
        .map(|_| socket)
}

fn answers(resolver: &IpAddr) -> bool {
    let mut reply = [0; 512];
    send(*resolver, 53, &QUERY)
        .and_then(|socket| socket.recv(&mut reply).ok())
        .is_some()
        && reply[3] & 0xf != SERVER_FAILURE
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
    let resolvers = resolvers(machine);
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
    let cards = machine
        .list("sys/class/net")
        .into_iter()
        .filter(|(_, link)| link.join("device").exists() && !link.join("wireless").exists());
    Ok(Some(json!({
        "has_route": gateway.is_some() || has_v6_route, "wired": Vec::from_iter(cards.map(|(name, _)| name)),
        "interface": gateway.as_ref().map(|(interface, _)| interface), "gateway_answers": gateway.as_ref().and_then(|(_, answers)| *answers),
        "resolver_answers": (!resolvers.is_empty()).then(|| resolvers.iter().any(answers)), "resolver_is_local": resolvers.iter().all(IpAddr::is_loopback),
        "target_answers": (!targets.is_empty()).then(|| targets.iter().any(connects)),
    })))
}
