//! The run's own servers: they work inside it, and the owner reaches them on this machine's loopback.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use warden_policy::draft::Need;
use warden_proxy_client::Listening;
use warden_sys::notify::Call;
use warden_sys::{diag, procfs};

use super::limits::Limit;
use super::{is_tcp, local_address, loopback, plain};
use crate::{Gate, errno, lock};

/// How often the ports of servers that have closed are given back.
const PATROL: Duration = Duration::from_millis(100);
/// From here up the kernel picks ports, so one that is taken outside is no reason for a program to fail.
const EPHEMERAL: u16 = 32768;

#[derive(Default)]
pub struct Servers {
    /// By the address outside.
    forwarded: HashMap<SocketAddr, Forward>,
    is_patrolled: bool,
}

struct Forward {
    server: SocketAddr,
    _listening: Listening,
}

fn serves(server: SocketAddr, wanted: SocketAddr) -> bool {
    let server = plain(server);
    let is_any = server.ip().is_unspecified() && (server.is_ipv6() || wanted.is_ipv4());
    server.port() == wanted.port()
        && (is_any || server.ip() == wanted.ip() || wanted.ip().is_unspecified())
}

impl Gate {
    /// Each with its inode.
    fn own_servers(&self) -> io::Result<Vec<(SocketAddr, u32)>> {
        let Some(namespace) = &self.net.namespace else {
            let processes = procfs::descendants(self.keeper);
            let mut servers = diag::tcp_servers(diag::open()?)?;
            servers.retain(|(_, inode)| {
                processes
                    .iter()
                    .any(|pid| procfs::holds_socket(*pid, *inode))
            });
            return Ok(servers);
        };
        let proxy = self
            .net
            .started
            .get()
            .and_then(|started| started.as_ref().ok())
            .map(|started| started.ports)
            .unwrap_or_default();
        let mut servers = diag::tcp_servers(namespace.diagnostics()?)?;
        servers.retain(|(address, _)| address.port() != proxy[usize::from(address.is_ipv6())]);
        Ok(servers)
    }

    /// Whether a connection is to anything but the run's own server. A port where nothing listens raises no card.
    pub(super) fn leaves_run(&self, wanted: SocketAddr) -> io::Result<bool> {
        let is_loopback = wanted.ip().is_loopback() || wanted.ip().is_unspecified();
        // Only an address of this machine can be bound.
        if !is_loopback && (!self.net.is_apart() || UdpSocket::bind((wanted.ip(), 0)).is_err()) {
            return Ok(true);
        }
        // A server of the run that starts or stops during one look passes for a stranger.
        Ok(self.has_stranger(wanted, is_loopback)? && self.has_stranger(wanted, is_loopback)?)
    }

    fn has_stranger(&self, wanted: SocketAddr, is_loopback: bool) -> io::Result<bool> {
        let own = self.own_servers()?;
        let is_own = own.iter().any(|(server, _)| serves(*server, wanted));
        if self.net.is_apart() && (is_own || !is_loopback) {
            return Ok(!is_own);
        }
        let Servers { forwarded, .. } = &*lock(&self.net.servers);
        let mut outside = diag::tcp_servers(diag::open()?)?
            .into_iter()
            .filter(|server| !forwarded.contains_key(&server.0) && !own.contains(server));
        match outside.any(|(server, _)| serves(server, wanted)) {
            // Something could begin to listen there before we connect.
            false if !is_own && !self.net.is_apart() => Err(errno(libc::ECONNREFUSED)),
            is_served => Ok(is_served),
        }
    }

    fn drop_closed(&self, servers: &mut Servers) {
        let open = self.own_servers().unwrap_or_default();
        servers
            .forwarded
            .retain(|_, forward| open.iter().any(|(server, _)| *server == forward.server));
    }

    fn patrol(&self) {
        loop {
            std::thread::sleep(PATROL);
            let mut servers = lock(&self.net.servers);
            self.drop_closed(&mut servers);
            servers.is_patrolled = !servers.forwarded.is_empty();
            if !servers.is_patrolled {
                return;
            }
        }
    }

    fn forward(
        self: &Arc<Self>,
        servers: &mut Servers,
        server: SocketAddr,
        outside: SocketAddr,
    ) -> io::Result<()> {
        if servers
            .forwarded
            .get(&outside)
            .is_none_or(|forward| forward.server != server)
        {
            servers.forwarded.remove(&outside);
            let (listener, gate) = (TcpListener::bind(outside)?, Arc::clone(self));
            let make = move || gate.net.stream(outside.is_ipv6());
            let gate = Arc::clone(self);
            let on_full = move || {
                gate.refuse_over_limit(Limit::Visitors, format!("a connection to {outside}"), None)
            };
            let proxy = &self.started()?.proxy;
            let forward = Forward {
                server,
                _listening: proxy.forward(listener, outside, make, on_full)?,
            };
            servers.forwarded.insert(outside, forward);
        }
        Ok(())
    }

    fn try_listen(self: &Arc<Self>, socket: BorrowedFd<'_>, backlog: i32) -> io::Result<()> {
        let listen = || Ok(rustix::net::listen(socket, backlog)?);
        if !is_tcp(socket)? {
            return listen();
        }
        if !self.net.is_apart() {
            // Others on the network could otherwise connect, and be sent anything.
            let is_local = local_address(socket)?.ip().to_canonical().is_loopback();
            return if is_local {
                Ok(())
            } else {
                warden_sys::socket::bind_to_loopback(socket)
            }
            .and_then(|()| listen());
        }
        let mut servers = lock(&self.net.servers);
        listen()?;
        let server = local_address(socket)?;
        let places = match plain(server).ip() {
            ip if ip.is_loopback() => vec![ip],
            ip if !ip.is_unspecified() => Vec::new(),
            _ if server.is_ipv6() && !rustix::net::sockopt::ipv6_v6only(socket)? => {
                vec![loopback(false), loopback(true)]
            }
            _ => vec![loopback(server.is_ipv6())],
        };
        let results: Vec<_> = places
            .into_iter()
            .map(|ip| self.forward(&mut servers, server, (ip, server.port()).into()))
            .collect();
        if !servers.is_patrolled {
            let gate = Arc::clone(self);
            servers.is_patrolled = std::thread::Builder::new()
                .spawn(move || gate.patrol())
                .is_ok();
        }
        match results.into_iter().next() {
            // As unguarded, so that a dev server moves on to the next port.
            Some(Err(error))
                if server.port() < EPHEMERAL && error.kind() == io::ErrorKind::AddrInUse =>
            {
                let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn listen(self: &Arc<Self>, call: Call) {
        let socket = call.descriptor(call.args[0] as i32);
        match socket.as_ref().map(|socket| is_tcp(socket.as_fd())) {
            // A Unix socket's clients are told who made this call.
            Ok(Ok(false)) if self.net.is_apart() => {
                // Our copy would keep a server that closes at once listening.
                drop(socket);
                call.proceed();
            }
            _ => {
                let result = socket.and_then(|socket| {
                    self.try_listen(socket.as_fd(), call.args[1] as i32)?;
                    if let Some(learner) = &self.learner
                        && let Ok(address) = local_address(socket.as_fd())
                    {
                        learner.note(Need::Listen(address.port()), None);
                    }
                    Ok(())
                });
                call.finish(result.map(|()| 0));
            }
        }
    }

    pub(crate) fn close_ports(&self) {
        lock(&self.net.servers).forwarded.clear();
    }
}
