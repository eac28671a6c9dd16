//! `warden-proxy router`, which runs in a container on each of the run's networks. It reads no traffic: it makes
//! sockets there, and hands them to the gate.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::Result;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use warden_protocol::Channel;
use warden_proxy_client::engine::{ROUTER_SOCKET, WEB_PORTS};

const DNS_PORT: u16 = 53;

/// Sends its name server's socket and its listeners, and then a new socket for each message. It ends with the gate.
pub fn serve() -> Result<()> {
    let mut gate = Channel::new(std::os::unix::net::UnixStream::connect(Path::new(
        ROUTER_SOCKET,
    ))?);
    let queries = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, DNS_PORT))?;
    let [http, https] = WEB_PORTS.map(|port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)));
    gate.send_with(&(), &[queries.as_fd(), http?.as_fd(), https?.as_fd()])?;
    while let Ok(()) = gate.receive() {
        let socket = rustix::net::socket_with(
            AddressFamily::INET,
            SocketType::STREAM,
            SocketFlags::NONBLOCK,
            None,
        )?;
        gate.send_with(&(), &[socket.as_fd()])?;
    }
    Ok(())
}
