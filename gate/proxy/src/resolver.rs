//! The run's resolver, over UDP and TCP. Only the SRV and TXT records of hosts that a rule allows come from outside.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage};
use rustix::net::{AddressFamily, SocketType};
use tokio::sync::Semaphore;

use crate::dns;
use crate::gate::Gate;

const PORT: u16 = 53;
const MAX_DATAGRAM: usize = 1500;
const TIMEOUT: Duration = Duration::from_secs(3);
/// How many queries may wait for the real resolver at once. A client repeats one that is dropped.
const MAX_FORWARDED: usize = 16;

fn name_servers() -> Vec<SocketAddr> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let addresses = settings.lines().filter_map(|line| {
        line.strip_prefix("nameserver")?
            .trim()
            .parse::<IpAddr>()
            .ok()
    });
    addresses.map(|address| (address, PORT).into()).collect()
}

fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}

fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat())
}

fn ask_over_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    write_message(&mut stream, query)?;
    read_message(&mut stream)
}

/// The proxy may not bind a socket, and the standard library makes no other for UDP.
fn ask_over_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let family = if server.is_ipv6() {
        AddressFamily::INET6
    } else {
        AddressFamily::INET
    };
    let socket = UdpSocket::from(rustix::net::socket(family, SocketType::DGRAM, None)?);
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send(query)?;
    let mut answer = vec![0; MAX_DATAGRAM];
    let length = socket.recv(&mut answer)?;
    answer.truncate(length);
    Ok(answer)
}

/// The query to send on, if this one may go to the real resolver.
fn to_forward(query: &[u8], gate: &Gate) -> Option<Vec<u8>> {
    dns::to_forward(query)
        .filter(|(name, _)| gate.may_forward(name))
        .map(|(_, query)| query)
}

/// Serves one connection, until it closes or falls silent.
pub fn serve_stream(mut client: TcpStream, gate: &Gate) -> io::Result<()> {
    client.set_nonblocking(false)?;
    client.set_read_timeout(Some(10 * TIMEOUT))?;
    loop {
        let query = read_message(&mut client)?;
        let reply = match to_forward(&query, gate) {
            Some(query) => name_servers()
                .into_iter()
                .find_map(|server| ask_over_tcp(server, &query).ok()),
            None => dns::reply(&query, &|name| gate.look_up(name)),
        };
        write_message(&mut client, &reply.ok_or(io::ErrorKind::InvalidData)?)?;
    }
}

/// Answers from the address that was asked.
fn send(
    server: &OwnedFd,
    reply: &[u8],
    asked: &ControlMessageOwned,
    client: Option<SockaddrStorage>,
) {
    let from = match asked {
        ControlMessageOwned::Ipv4PacketInfo(info) => ControlMessage::Ipv4PacketInfo(info),
        ControlMessageOwned::Ipv6PacketInfo(info) => ControlMessage::Ipv6PacketInfo(info),
        _ => return,
    };
    let _ = socket::sendmsg(
        server.as_raw_fd(),
        &[IoSlice::new(reply)],
        &[from],
        MsgFlags::MSG_DONTWAIT,
        client.as_ref(),
    );
}

/// Answers for every address at once. Returns only with an error.
pub fn serve_datagrams(server: OwnedFd, gate: &Gate) -> io::Result<()> {
    let server = Arc::new(server);
    let permits = Arc::new(Semaphore::new(MAX_FORWARDED));
    let mut query = [0; MAX_DATAGRAM];
    let mut control = nix::cmsg_space!(libc::in6_pktinfo);
    loop {
        let mut pieces = [IoSliceMut::new(&mut query)];
        let Ok(received) = socket::recvmsg::<SockaddrStorage>(
            server.as_raw_fd(),
            &mut pieces,
            Some(&mut control),
            MsgFlags::empty(),
        ) else {
            continue;
        };
        let (length, client) = (received.bytes, received.address);
        let Some(asked) = received.cmsgs()?.next() else {
            continue;
        };
        let Some(forwarded) = to_forward(&query[..length], gate) else {
            if let Some(reply) = dns::reply(&query[..length], &|name| gate.look_up(name)) {
                send(&server, &reply, &asked, client);
            }
            continue;
        };
        let Ok(permit) = Arc::clone(&permits).try_acquire_owned() else {
            continue;
        };
        let server = Arc::clone(&server);
        let _ = std::thread::Builder::new().spawn(move || {
            if let Some(reply) = name_servers()
                .into_iter()
                .find_map(|upstream| ask_over_udp(upstream, &forwarded).ok())
            {
                send(&server, &reply, &asked, client);
            }
            drop(permit);
        });
    }
}
