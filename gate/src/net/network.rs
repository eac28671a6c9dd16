//! The network in which the run's sockets are made.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::namespace::Namespace;

/// The flags that socket(2) takes together with a socket's type.
pub const TYPE_FLAGS: i32 = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: SocketAddr) -> Self {
        if address.is_ipv6() {
            Self::V6
        } else {
            Self::V4
        }
    }

    pub fn loopback(self) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::LOCALHOST.into(),
            Self::V6 => Ipv6Addr::LOCALHOST.into(),
        }
    }

    pub fn anywhere(self) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::UNSPECIFIED.into(),
            Self::V6 => Ipv6Addr::UNSPECIFIED.into(),
        }
    }
}

/// An IPv4 address that was written as an IPv6 one becomes an IPv4 address again.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

pub fn local_address(socket: impl AsFd) -> io::Result<SocketAddr> {
    Ok(SocketAddr::try_from(rustix::net::getsockname(socket)?)?)
}

pub fn is_tcp(socket: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(
        [AddressFamily::INET, AddressFamily::INET6].contains(&sockopt::socket_domain(socket)?)
            && sockopt::socket_protocol(socket)? == Some(rustix::net::ipproto::TCP)
            && sockopt::socket_type(socket)? == SocketType::STREAM,
    )
}

pub fn is_udp(socket: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(
        [AddressFamily::INET, AddressFamily::INET6].contains(&sockopt::socket_domain(socket)?)
            && sockopt::socket_protocol(socket)? == Some(rustix::net::ipproto::UDP),
    )
}

pub enum Network {
    /// A namespace of the run's own.
    Apart(Namespace),
    /// The machine's.
    Shared,
}

impl Network {
    pub fn is_apart(&self) -> bool {
        matches!(self, Self::Apart(_))
    }

    /// A TCP socket that does not block.
    pub fn stream(&self, family: Family) -> io::Result<OwnedFd> {
        let family = match family {
            Family::V4 => AddressFamily::INET,
            Family::V6 => AddressFamily::INET6,
        };
        match self {
            Self::Apart(namespace) => {
                namespace.socket(family.as_raw().into(), libc::SOCK_STREAM | TYPE_FLAGS, 0)
            }
            Self::Shared => {
                let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
                Ok(rustix::net::socket_with(
                    family,
                    SocketType::STREAM,
                    flags,
                    None,
                )?)
            }
        }
    }
}
