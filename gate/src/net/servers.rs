//! The run's own servers: they work inside it, and the owner reaches them on this machine's loopback.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::BorrowedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr as UnixAddress, UnixDatagram};
use std::sync::Mutex;
use std::time::Duration;

use warden_proxy_client::Listening;
use warden_sys::{Pid, diag, procfs, socket};

use super::limits::Limit;
use super::network::{Family, Network, canonical, is_tcp, local_address};
use super::proxy::LazyProxy;
use crate::approvals::Approvals;
use crate::support::{errno, lock};

/// How often the ports of servers that have closed are given back.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// From here up the kernel picks ports, so one that is taken outside is no reason for a program to fail.
const EPHEMERAL: u16 = 32768;

#[derive(Default)]
struct Forwards {
    by_outside_address: HashMap<SocketAddr, Forward>,
    is_swept: bool,
}

struct Forward {
    server: SocketAddr,
    _listening: Listening,
    /// While it is bound, other gates can tell that the address is a run's.
    _sign: Option<UnixDatagram>,
}

fn sign_of(outside: SocketAddr) -> io::Result<UnixAddress> {
    UnixAddress::from_abstract_name(format!("warden-forward-{outside}"))
}

fn is_of_a_run(outside: SocketAddr) -> bool {
    sign_of(outside).is_ok_and(|sign| {
        UnixDatagram::unbound().is_ok_and(|socket| socket.connect_addr(&sign).is_ok())
    })
}

/// Whether a server that is bound to `server` gets a connection to this machine at `wanted`.
pub fn serves(server: SocketAddr, wanted: SocketAddr) -> bool {
    let server = canonical(server);
    let is_any = server.ip().is_unspecified() && (server.is_ipv6() || wanted.is_ipv4());
    server.port() == wanted.port()
        && (is_any || server.ip() == wanted.ip() || wanted.ip().is_unspecified())
}

/// The addresses on the machine's loopback at which the owner should find a server of the run.
fn outside_addresses(socket: BorrowedFd<'_>, server: SocketAddr) -> io::Result<Vec<IpAddr>> {
    let address = canonical(server).ip();
    if address.is_loopback() {
        return Ok(vec![address]);
    }
    if !address.is_unspecified() {
        return Ok(Vec::new());
    }
    if server.is_ipv6() && !rustix::net::sockopt::ipv6_v6only(socket)? {
        return Ok(vec![Family::V4.loopback(), Family::V6.loopback()]);
    }
    Ok(vec![Family::of(server).loopback()])
}

pub struct Servers {
    approvals: &'static Approvals,
    network: &'static Network,
    proxy: &'static LazyProxy,
    forwards: Mutex<Forwards>,
}

impl Servers {
    pub fn new(
        approvals: &'static Approvals,
        network: &'static Network,
        proxy: &'static LazyProxy,
    ) -> Self {
        Self {
            approvals,
            network,
            proxy,
            forwards: Mutex::default(),
        }
    }

    /// Each with its inode.
    pub fn own_servers(&self) -> io::Result<Vec<(SocketAddr, u32)>> {
        let Network::Apart(namespace) = self.network else {
            let processes = procfs::descendants(self.approvals.run.keeper);
            let mut servers = diag::tcp_servers(diag::open()?)?;
            servers.retain(|(_, inode)| {
                processes
                    .iter()
                    .any(|pid| procfs::holds_socket(*pid, *inode))
            });
            return Ok(servers);
        };
        let mut servers = diag::tcp_servers(namespace.diagnostics()?)?;
        if let Some(proxy) = self.proxy.if_started() {
            servers.retain(|(address, _)| proxy.port(Family::of(*address)) != Some(address.port()));
        }
        Ok(servers)
    }

    /// Whether a connection is to anything but the run's own server. A port where nothing listens raises no card.
    pub fn leaves_run(&self, wanted: SocketAddr) -> io::Result<bool> {
        let is_loopback = wanted.ip().is_loopback() || wanted.ip().is_unspecified();
        // Only an address of this machine can be bound.
        if !is_loopback && (!self.network.is_apart() || UdpSocket::bind((wanted.ip(), 0)).is_err())
        {
            return Ok(true);
        }
        // A server of the run that starts or stops during one look passes for a stranger.
        Ok(self.has_stranger(wanted, is_loopback)? && self.has_stranger(wanted, is_loopback)?)
    }

    fn has_stranger(&self, wanted: SocketAddr, is_loopback: bool) -> io::Result<bool> {
        let own = self.own_servers()?;
        let is_own = own.iter().any(|(server, _)| serves(*server, wanted));
        if self.network.is_apart() && (is_own || !is_loopback) {
            return Ok(!is_own);
        }
        let forwards = lock(&self.forwards);
        let is_stranger = |server: &(SocketAddr, u32)| {
            // To an isolated run that waits for its own server, another run's on that port is not there.
            let is_unseen = self.approvals.run.setup.isolated.is_some()
                && self.network.is_apart()
                && is_of_a_run(server.0);
            !forwards.by_outside_address.contains_key(&server.0)
                && !own.contains(server)
                && !is_unseen
        };
        if diag::tcp_servers(diag::open()?)?
            .iter()
            .any(|server| serves(server.0, wanted) && is_stranger(server))
        {
            return Ok(true);
        }
        // Something could begin to listen there before we connect.
        if !is_own && !self.network.is_apart() {
            return Err(errno(libc::ECONNREFUSED));
        }
        Ok(false)
    }

    /// Gives back the ports of servers that have closed, until none is left.
    fn keep_sweeping(&self) {
        loop {
            std::thread::sleep(SWEEP_INTERVAL);
            let mut forwards = lock(&self.forwards);
            let open = self.own_servers().unwrap_or_default();
            forwards
                .by_outside_address
                .retain(|_, forward| open.iter().any(|(server, _)| *server == forward.server));
            if forwards.by_outside_address.is_empty() {
                forwards.is_swept = false;
                return;
            }
        }
    }

    fn forward(
        &'static self,
        forwards: &mut Forwards,
        server: SocketAddr,
        inside: SocketAddr,
    ) -> io::Result<SocketAddr> {
        let mut known = forwards.by_outside_address.iter();
        if let Some((outside, _)) =
            known.find(|(outside, forward)| forward.server == server && outside.ip() == inside.ip())
        {
            return Ok(*outside);
        }
        forwards.by_outside_address.remove(&inside);
        let listener = match TcpListener::bind(inside) {
            // Isolated runs work side by side, and the tests of each expect their usual port.
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse
                    && self.approvals.run.setup.isolated.is_some() =>
            {
                TcpListener::bind((inside.ip(), 0))?
            }
            listener => listener?,
        };
        let outside = listener.local_addr()?;
        let make = move || self.network.stream(Family::of(outside));
        let on_full = move || {
            Limit::Visitors.explain(self.approvals, format!("a connection to {outside}"), None)
        };
        let listening = self
            .proxy
            .started()?
            .proxy
            .forward(listener, inside, make, on_full)?;
        forwards.by_outside_address.insert(
            outside,
            Forward {
                server,
                _listening: listening,
                _sign: UnixDatagram::bind_addr(&sign_of(outside)?).ok(),
            },
        );
        Ok(outside)
    }

    /// Makes the call on our copy of the socket of the thread `caller`.
    pub fn listen(
        &'static self,
        caller: Pid,
        socket: BorrowedFd<'_>,
        backlog: i32,
    ) -> io::Result<()> {
        if !is_tcp(socket)? {
            return Ok(rustix::net::listen(socket, backlog)?);
        }
        if !self.network.is_apart() {
            // Others on the network could otherwise connect, and be sent anything.
            if !canonical(local_address(socket)?).ip().is_loopback() {
                socket::bind_to_loopback(socket)?;
            }
            return Ok(rustix::net::listen(socket, backlog)?);
        }
        let mut forwards = lock(&self.forwards);
        rustix::net::listen(socket, backlog)?;
        let server = local_address(socket)?;
        let mut results = Vec::new();
        for address in outside_addresses(socket, server)? {
            results.push(self.forward(&mut forwards, server, (address, server.port()).into()));
        }
        if !forwards.is_swept {
            forwards.is_swept = std::thread::Builder::new()
                .spawn(move || self.keep_sweeping())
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
            Some(Ok(outside)) if outside.port() != server.port() && server.port() < EPHEMERAL => {
                drop(forwards);
                let line = format!(
                    "warden: this run has its own port {}. Outside it that is taken, so the owner reaches this server at {outside}\n",
                    server.port()
                );
                self.approvals
                    .reporter
                    .tell(procfs::status(caller)?.process, line);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn close_all(&self) {
        lock(&self.forwards).by_outside_address.clear();
    }
}
