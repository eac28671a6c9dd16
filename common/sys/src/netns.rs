//! Makes a network namespace with no way out, in which every address is local (rtnetlink(7)).

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;

use libc::*;
use nix::sched::{CloneFlags, unshare};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const LOOPBACK: u32 = 1;
// From <linux/fib_rules.h>.
const TO_TABLE: u8 = 1;
const UNREACHABLE: u8 = 7;
const DESTINATION: u16 = 1;
const PRIORITY: u16 = 6;
const PROTOCOL: u16 = 22;
const SOURCE_PORTS: u16 = 23;
const DESTINATION_PORTS: u16 = 24;

fn order(socket: &OwnedFd, kind: u16, head: &[u8], attributes: &[(u16, &[u8])]) -> io::Result<()> {
    let flags = (NLM_F_REQUEST
        | NLM_F_ACK
        | if [RTM_NEWROUTE, RTM_NEWRULE].contains(&kind) {
            NLM_F_CREATE
        } else {
            0
        }) as u16;
    let mut message = [
        &[0; 4][..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        head,
    ]
    .concat();
    for (name, value) in attributes {
        message.extend(
            [
                &(4 + value.len() as u16).to_ne_bytes()[..],
                &name.to_ne_bytes(),
                value,
            ]
            .concat(),
        );
        message.resize(message.len().next_multiple_of(4), 0);
    }
    let length = message.len() as u32;
    message[..4].copy_from_slice(&length.to_ne_bytes());
    rustix::net::send(socket, &message, SendFlags::empty())?;
    let mut reply = [0; 20];
    rustix::net::recv(socket, &mut reply, RecvFlags::empty())?;
    match i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

fn route(socket: &OwnedFd, family: c_int, loopback: &[u8], prefix: u8) -> io::Result<()> {
    // The kernel takes an address for a source only if it is in this table.
    let head = [
        family as u8,
        0,
        0,
        0,
        RT_TABLE_LOCAL,
        RTPROT_BOOT,
        RT_SCOPE_HOST,
        RTN_LOCAL,
        0,
        0,
        0,
        0,
    ];
    order(
        socket,
        RTM_NEWROUTE,
        &head,
        &[(RTA_OIF, &LOOPBACK.to_ne_bytes())],
    )?;
    let rule = |kind, priority: u32, action, prefix, attributes: &[(u16, &[u8])]| {
        let head = [
            family as u8,
            prefix,
            0,
            0,
            RT_TABLE_LOCAL,
            0,
            0,
            action,
            0,
            0,
            0,
            0,
        ];
        order(
            socket,
            kind,
            &head,
            &[&[(PRIORITY, &priority.to_ne_bytes()[..])], attributes].concat(),
        )
    };
    // UDP that is neither DNS nor on loopback finds no route, so that it fails at once.
    // On a kernel without such rules it merely goes nowhere.
    let (udp, dns) = (
        (PROTOCOL, &[IPPROTO_UDP as u8][..]),
        [53u16.to_ne_bytes(); 2].concat(),
    );
    let _ = rule(RTM_NEWRULE, 5, TO_TABLE, 0, &[])
        .and_then(|()| {
            rule(
                RTM_NEWRULE,
                1,
                TO_TABLE,
                0,
                &[udp, (DESTINATION_PORTS, &dns)],
            )
        })
        .and_then(|()| rule(RTM_NEWRULE, 2, TO_TABLE, 0, &[udp, (SOURCE_PORTS, &dns)]))
        .and_then(|()| rule(RTM_NEWRULE, 3, TO_TABLE, prefix, &[(DESTINATION, loopback)]))
        .and_then(|()| rule(RTM_NEWRULE, 4, UNREACHABLE, 0, &[udp]))
        .and_then(|()| rule(RTM_DELRULE, 0, TO_TABLE, 0, &[]));
    Ok(())
}

/// Moves the calling process, which must have one thread. Without privilege it gets a user namespace too.
pub fn enter() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)
        .or_else(|_| unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET))?;
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let up = [0, LOOPBACK, IFF_UP as u32, IFF_UP as u32].map(u32::to_ne_bytes);
    order(&socket, RTM_SETLINK, up.as_flattened(), &[])?;
    // A kernel may have no IPv6.
    let _ = route(&socket, AF_INET6, &Ipv6Addr::LOCALHOST.octets(), 128);
    route(&socket, AF_INET, &[127, 0, 0, 0], 8)
}
