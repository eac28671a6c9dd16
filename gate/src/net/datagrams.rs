//! UDP for a run that shares the machine's network: its sockets reach each other on loopback, and nothing else.
//!
//! The gate ties each socket to the loopback device, and makes every call that names an address. It holds the recipient
//! open meanwhile, and no socket shares its port, so a process outside the run cannot come to have that address.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};
use warden_sys::{Pid, address, process, procfs, socket};

use super::network::{Family, canonical, is_udp, local_address};
use crate::support::{errno, lock};

/// How many connected sockets a run may have. The gate holds two descriptors for each.
const MAX_CONNECTED: usize = 256;

/// A connected socket sends with no trapped call, so its recipient is held for as long as it is open.
struct Connected {
    sender: OwnedFd,
    sender_inode: u64,
    recipient_inode: u64,
    family: Family,
    _recipient: OwnedFd,
}

pub struct Datagrams {
    keeper: Pid,
    /// Locked from the search for a recipient until the call has been made.
    connected: Mutex<Vec<Connected>>,
}

fn inode_of(socket: impl AsFd) -> io::Result<u64> {
    Ok(rustix::fs::fstat(socket)?.st_ino)
}

/// The address in `raw`, if it is 127.0.0.1 or ::1. The kernel takes the unspecified address to mean those.
fn loopback_address(raw: &[u8]) -> io::Result<SocketAddr> {
    let asked = canonical(address::parse_internet(raw).ok_or_else(|| errno(libc::EPERM))?);
    let loopback = Family::of(asked).loopback();
    if asked.ip() != loopback && !asked.ip().is_unspecified() {
        return Err(errno(libc::ENETUNREACH));
    }
    Ok(SocketAddr::new(loopback, asked.port()))
}

/// Whether what is sent to `wanted` can go to no other socket than this one.
fn is_sole_recipient(socket: BorrowedFd<'_>, wanted: SocketAddr) -> io::Result<bool> {
    if !is_udp(socket)? {
        return Ok(false);
    }
    let bound = canonical(local_address(socket)?);
    if bound.port() == 0 || bound.port() != wanted.port() {
        return Ok(false);
    }
    // A socket that came from outside the run may share its port.
    if sockopt::socket_reuseaddr(socket)? || sockopt::socket_reuseport(socket)? {
        return Ok(false);
    }
    if !bound.ip().is_unspecified() {
        return Ok(bound.ip() == wanted.ip());
    }
    Ok(match (Family::of(bound), Family::of(wanted)) {
        (Family::V4, Family::V6) => false,
        (Family::V6, Family::V4) => !sockopt::ipv6_v6only(socket)?,
        _ => true,
    })
}

impl Datagrams {
    pub fn new(keeper: Pid) -> Self {
        Self {
            keeper,
            connected: Mutex::default(),
        }
    }

    /// Each socket that a process of the run has open.
    fn open_sockets(&self) -> Vec<(Pid, procfs::OpenSocket)> {
        let mut sockets = Vec::new();
        for pid in procfs::descendants(self.keeper) {
            sockets.extend(procfs::sockets(pid).map(|socket| (pid, socket)));
        }
        sockets
    }

    /// Our copy of the run's socket at `wanted`.
    fn recipient(&self, wanted: SocketAddr) -> Option<OwnedFd> {
        for (pid, socket) in self.open_sockets() {
            if let Ok(copy) = process::descriptor(pid, socket.number)
                && inode_of(&copy).is_ok_and(|inode| inode == socket.inode)
                && is_sole_recipient(copy.as_fd(), wanted).unwrap_or(false)
            {
                return Some(copy);
            }
        }
        None
    }

    /// Gives back the ports that are held for connected sockets which the run has closed.
    fn release_closed(&self, connected: &mut Vec<Connected>) {
        if connected.is_empty() {
            return;
        }
        // One look can miss a socket that is passing from a process to its child.
        let mut open = self.open_sockets();
        open.extend(self.open_sockets());
        connected.retain(|pair| {
            if open.iter().any(|(_, open)| open.inode == pair.sender_inode) {
                return true;
            }
            // It may only be out of sight, in a message that has yet to be received.
            let _ = rustix::net::shutdown(&pair.sender, Shutdown::Write);
            false
        });
    }

    /// `flags` are those that socket(2) takes with a type.
    pub fn make(&self, family: i32, flags: i32) -> io::Result<OwnedFd> {
        // The new socket may be meant for one of those ports.
        self.release_closed(&mut lock(&self.connected));
        let made = rustix::net::socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::DGRAM,
            SocketFlags::from_bits_retain(flags as u32) | SocketFlags::CLOEXEC,
            None,
        )?;
        socket::bind_to_loopback(made.as_fd())?;
        Ok(made)
    }

    /// Dissolving a connection is refused, since the kernel would untie the socket from loopback and give up its port.
    pub fn connect(&self, sender: BorrowedFd<'_>, raw: &[u8]) -> io::Result<i64> {
        let wanted = loopback_address(raw)?;
        let family = Family::of(wanted);
        let sender_inode = inode_of(sender)?;
        let mut connected = lock(&self.connected);
        self.release_closed(&mut connected);
        if connected.len() >= MAX_CONNECTED {
            return Err(errno(libc::ENOBUFS));
        }
        // Connecting narrows a socket to one family, and would free the address at which another reaches it.
        if connected
            .iter()
            .any(|pair| pair.recipient_inode == sender_inode && pair.family != family)
        {
            return Err(errno(libc::EPERM));
        }
        let recipient = self
            .recipient(wanted)
            .ok_or_else(|| errno(libc::ECONNREFUSED))?;
        let pair = Connected {
            sender: sender.try_clone_to_owned()?,
            sender_inode,
            recipient_inode: inode_of(&recipient)?,
            family,
            _recipient: recipient,
        };
        let result = socket::connect_raw(sender, &address::internet(wanted))?;
        connected.retain(|old| {
            old.sender_inode != sender_inode
                || old.recipient_inode != pair.recipient_inode
                || old.family != family
        });
        connected.push(pair);
        Ok(result)
    }

    /// An empty `raw` stands for the socket's peer.
    pub fn send(
        &self,
        sender: BorrowedFd<'_>,
        raw: &[u8],
        data: &[u8],
        control: &[u8],
        flags: i32,
    ) -> io::Result<i64> {
        // Control data can choose a device or a route, and a datagram that is held back would outlast the check.
        if !control.is_empty() || flags & libc::MSG_MORE != 0 {
            return Err(errno(libc::EPERM));
        }
        let flags = flags | libc::MSG_DONTWAIT;
        if raw.is_empty() {
            return socket::send_raw(sender, &[], data, &[], flags);
        }
        let wanted = loopback_address(raw)?;
        let _turn = lock(&self.connected);
        let _recipient = self
            .recipient(wanted)
            .ok_or_else(|| errno(libc::ECONNREFUSED))?;
        socket::send_raw(sender, &address::internet(wanted), data, &[], flags)
    }
}
