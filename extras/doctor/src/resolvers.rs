//! Which resolvers this machine uses, and whether they answer.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Duration;

use crate::Machine;
use crate::service::Unit;

pub const PROBE_TIMEOUT: Duration = Duration::from_millis(1200);
pub const RESOLV_CONF: &str = "etc/resolv.conf";
/// The servers to which systemd-resolved passes queries on.
pub const UPSTREAM_CONF: &str = "run/systemd/resolve/resolv.conf";
pub const RESOLVED: &str = "systemd-resolved.service";
pub const RESOLVED_STUB: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53));
const OTHER_LOCAL_RESOLVERS: [&str; 4] = ["dnsmasq", "unbound", "named", "dnscrypt-proxy"];

const HEADER: [u8; 12] = [0x77, 0x64, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
/// The root's name servers, to ask for which tells nobody anything.
const ROOT_SERVERS: &[u8] = b"\0\0\x02\0\x01";
const LOCALHOST: &[u8] = b"\x09localhost\0\0\x01\0\x01";
const SERVER_FAILURE: u8 = 2;

pub fn listed(machine: &Machine, file: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        line.strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    machine
        .text(file)
        .lines()
        .filter_map(address)
        .take(3)
        .collect()
}

pub fn send(to: IpAddr, port: u16, bytes: &[u8]) -> Option<UdpSocket> {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((to, port)).ok()?;
    socket.set_read_timeout(Some(PROBE_TIMEOUT)).ok()?;
    socket.send(bytes).ok()?;
    Some(socket)
}

fn answers_question(resolver: IpAddr, question: &[u8]) -> bool {
    let Some(socket) = send(resolver, 53, &[&HEADER, question].concat()) else {
        return false;
    };
    let mut reply = [0; 512];
    socket.recv(&mut reply).is_ok() && reply[3] & 0xf != SERVER_FAILURE
}

pub fn answers(resolver: &IpAddr) -> bool {
    answers_question(*resolver, ROOT_SERVERS)
}

pub fn answers_for_localhost(resolver: IpAddr) -> bool {
    answers_question(resolver, LOCALHOST)
}

/// The installed service that should answer at the addresses in `/etc/resolv.conf`.
pub fn local_service(machine: &Machine) -> Option<Unit> {
    let addresses = listed(machine, RESOLV_CONF);
    let link = machine.path(RESOLV_CONF).read_link().unwrap_or_default();
    let is_link_broken = addresses.is_empty() && link.to_string_lossy().contains("systemd/resolve");
    if addresses.contains(&RESOLVED_STUB) || is_link_broken {
        return Unit::named(machine, RESOLVED).filter(Unit::is_installed);
    }
    if !addresses.iter().any(IpAddr::is_loopback) {
        return None;
    }
    let units = Unit::show(machine, &OTHER_LOCAL_RESOLVERS).ok()??;
    units
        .into_iter()
        .filter(Unit::is_installed)
        .min_by_key(|unit| (!unit.is_running(), unit.is_disabled()))
}
