//! A small process that stays in the run's network namespace, and makes sockets there.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};
use warden_protocol::{Channel, REPLY_TIMEOUT};
use warden_sys::{creds, diag, netns, process};

use crate::support::{errno, lock};

const NOBODY: u32 = 65534;
const DNS_PORT: u16 = 53;

#[derive(Serialize, Deserialize)]
enum Order {
    /// The arguments of socket(2).
    Socket(u16, u32, u32),
    /// The resolver's socket, for IPv6 or else IPv4.
    Resolver(bool),
    Diagnostics,
}

pub struct Namespace(Mutex<Channel>);

fn resolver(address: IpAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv6() {
        AddressFamily::INET6
    } else {
        AddressFamily::INET
    };
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    warden_sys::socket::answer_from_any_address(socket.as_fd(), address.is_ipv6())?;
    rustix::net::bind(&socket, &SocketAddr::new(address, DNS_PORT))?;
    Ok(socket)
}

fn serve(mut channel: Channel) -> io::Result<()> {
    rustix::process::setsid()?;
    process::drop_inherited_descriptors()?;
    process::close_all_but(channel.as_fd());
    let is_root = rustix::process::geteuid().is_root();
    netns::enter()?;
    // Port 53 needs the privilege that is given up next.
    let mut resolvers = [
        resolver(Ipv4Addr::UNSPECIFIED.into()),
        resolver(Ipv6Addr::UNSPECIFIED.into()),
    ]
    .map(Result::ok);
    if is_root {
        let _ = creds::become_user(NOBODY, NOBODY, &[]);
    }
    creds::drop_privileges()?;
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    channel.send(&resolvers[0].is_some())?;
    loop {
        let made = match channel.receive()? {
            Order::Socket(family, kind, protocol) => {
                let protocol = std::num::NonZeroU32::new(protocol).map(Protocol::from_raw);
                rustix::net::socket(
                    AddressFamily::from_raw(family),
                    SocketType::from_raw(kind),
                    protocol,
                )
                .map_err(Into::into)
            }
            Order::Resolver(is_v6) => resolvers[usize::from(is_v6)]
                .take()
                .ok_or_else(|| errno(libc::EAFNOSUPPORT)),
            Order::Diagnostics => diag::open(),
        };
        match made {
            Ok(socket) => channel.send_with(&0, &[socket.as_fd()])?,
            Err(error) => channel.send(&error.raw_os_error().unwrap_or(libc::EACCES))?,
        }
    }
}

impl Namespace {
    /// Starts making one. The caller must have one thread. It lasts until every copy of this has been dropped.
    pub fn begin() -> io::Result<Self> {
        let (ours, theirs) = Channel::pair()?;
        if process::fork()?.is_none() {
            process::exit_now(serve(theirs).is_err().into());
        }
        Ok(Self(ours.into()))
    }

    /// `None` where the system forbids it.
    pub fn ready(self) -> Option<Self> {
        let is_ready = lock(&self.0).receive_within(REPLY_TIMEOUT).unwrap_or(false);
        is_ready.then_some(self)
    }

    fn order(&self, order: &Order) -> io::Result<OwnedFd> {
        let mut channel = lock(&self.0);
        channel.send(order)?;
        match channel.receive_within(REPLY_TIMEOUT)? {
            0 => channel.descriptors().map(|[socket]| socket),
            number => Err(errno(number)),
        }
    }

    /// `kind` may have flags in it.
    pub(crate) fn socket(&self, family: i32, kind: i32, protocol: i32) -> io::Result<OwnedFd> {
        self.order(&Order::Socket(family as u16, kind as u32, protocol as u32))
    }

    pub(crate) fn resolver(&self, is_v6: bool) -> io::Result<OwnedFd> {
        self.order(&Order::Resolver(is_v6))
    }

    pub(crate) fn diagnostics(&self) -> io::Result<OwnedFd> {
        self.order(&Order::Diagnostics)
    }
}
