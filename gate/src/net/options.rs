//! Serves `setsockopt` for a run that shares the machine's network, where an option could lead a datagram out of the run.

use std::io;
use std::os::fd::AsFd;

use libc::*;
use warden_sys::notify::Call;
use warden_sys::socket;

use super::network::is_udp;
use crate::support::errno;

const SO_BINDTOIFINDEX: c_int = 62;
/// Longer than any value that an internet or a netlink socket takes.
const MAX_VALUE: usize = 64 << 10;

/// What an option does to a UDP socket.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Harmless,
    /// Another socket, which may be outside the run, could have the same port.
    SharesPort,
    /// It may choose a device or a route, announce a group to the network, or hold a datagram back.
    Unknown,
}

fn effect_of(level: c_int, name: c_int) -> Effect {
    match (level, name) {
        (SOL_SOCKET, SO_REUSEADDR | SO_REUSEPORT) => Effect::SharesPort,
        (SOL_SOCKET, SO_BINDTODEVICE | SO_BINDTOIFINDEX) => Effect::Unknown,
        (SOL_SOCKET, _) => Effect::Harmless,
        (
            IPPROTO_IP,
            IP_TOS | IP_TTL | IP_PKTINFO | IP_MTU_DISCOVER | IP_RECVERR | IP_RECVTOS | IP_RECVTTL
            | IP_MULTICAST_ALL | IP_MULTICAST_LOOP | IP_MULTICAST_TTL,
        ) => Effect::Harmless,
        (
            IPPROTO_IPV6,
            IPV6_V6ONLY | IPV6_TCLASS | IPV6_UNICAST_HOPS | IPV6_RECVPKTINFO | IPV6_MTU_DISCOVER
            | IPV6_DONTFRAG | IPV6_RECVERR | IPV6_RECVTCLASS | IPV6_RECVHOPLIMIT
            | IPV6_MULTICAST_ALL | IPV6_MULTICAST_LOOP | IPV6_MULTICAST_HOPS,
        ) => Effect::Harmless,
        _ => Effect::Unknown,
    }
}

/// The call is made on our copy, since the caller's descriptor may be a UDP socket by the time that the kernel looks.
fn set_on_copy(call: &Call, level: c_int, name: c_int) -> io::Result<i64> {
    let socket = call.descriptor(call.args[0] as i32)?;
    if is_udp(socket.as_fd())? {
        return match effect_of(level, name) {
            // Many servers ask for this by habit. One that does share a port is told so by `bind`.
            Effect::SharesPort => Ok(0),
            Effect::Harmless | Effect::Unknown => Err(errno(EPERM)),
        };
    }
    let length = call.args[4] as u32 as usize;
    if length > MAX_VALUE {
        return Err(errno(EINVAL));
    }
    let value = call.read(call.args[3], length)?;
    socket::set_option_raw(socket.as_fd(), level, name, &value)
}

pub fn set_option(call: Call) {
    let level = call.args[1] as c_int;
    let name = call.args[2] as c_int;
    if effect_of(level, name) == Effect::Harmless {
        return call.proceed();
    }
    let result = set_on_copy(&call, level, name);
    call.finish(result);
}
