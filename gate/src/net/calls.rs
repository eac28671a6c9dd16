//! Serves `socket`, `connect` and `listen` for internet sockets.

use super::names::is_name_server;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::OFlags;
use warden_policy::draft::Need;
use warden_policy::hosts::{Endpoint, name_of};
use warden_proxy_client::engine::Port;
use warden_proxy_client::{Destination, Judge, Listening};
use warden_sys::notify::Call;
use warden_sys::{Pid, address, procfs};

use super::datagrams::Datagrams;
use super::hosts::Hosts;
use super::judge::ConnectionJudge;
use super::limits::Limit;
use super::names::{Names, aliases};
use super::namespace::Namespace;
use super::network::{Family, Network, TYPE_FLAGS, canonical, is_tcp, is_udp, local_address};
use super::proxy::LazyProxy;
use super::published::{Ports, Published};
use super::servers::Servers;
use crate::addresses::connect_copy;
use crate::approvals::Approvals;
use crate::ceilings::Watch;
use crate::notes::Notes;
use crate::support::{errno, forever};

/// What the proxy variables name where there is no namespace. The gate turns it to the proxy.
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 3128);
const SOCK_PACKET: i32 = 10;

fn is_in_progress(result: &io::Result<i64>) -> bool {
    result
        .as_ref()
        .is_err_and(|error| error.raw_os_error() == Some(libc::EINPROGRESS))
}

pub struct Net {
    approvals: &'static Approvals,
    ceilings: &'static Watch,
    network: &'static Network,
    names: &'static Names,
    hosts: &'static Hosts,
    proxy: &'static LazyProxy,
    servers: &'static Servers,
    ports: &'static Ports,
    /// Present where the run shares the machine's network, and its filter traps what that needs.
    datagrams: Option<Datagrams>,
}

impl Net {
    pub fn new(
        namespace: Option<Namespace>,
        approvals: &'static Approvals,
        ceilings: &'static Watch,
        notes: &'static Notes,
    ) -> io::Result<Self> {
        let network = forever(namespace.map_or(Network::Shared, Network::Apart));
        let names = forever(Names::new(approvals, notes)?);
        let hosts = forever(Hosts::new(approvals, notes)?);
        let proxy = forever(LazyProxy::new(
            approvals.run,
            approvals.rules,
            network,
            names,
        ));
        let servers = forever(Servers::new(approvals, network, proxy));
        let run = approvals.run;
        let datagrams = run.setup.shares_network.then(|| Datagrams::new(run.keeper));
        Ok(Self {
            datagrams,
            approvals,
            ceilings,
            network,
            names,
            hosts,
            proxy,
            servers,
            ports: forever(Ports::new(approvals, network, proxy)),
        })
    }

    pub fn is_apart(&self) -> bool {
        self.network.is_apart()
    }

    /// Who must make the calls on this socket that name an address, if it is UDP in the machine's own network.
    pub fn datagrams_for(&self, socket: BorrowedFd<'_>) -> io::Result<Option<&Datagrams>> {
        match &self.datagrams {
            Some(datagrams) if is_udp(socket)? => Ok(Some(datagrams)),
            _ => Ok(None),
        }
    }

    /// The addresses at which the run's processes listen, each with its socket's inode.
    pub fn own_listeners(&self) -> io::Result<Vec<(SocketAddr, u32)>> {
        self.servers.own_servers()
    }

    pub fn leaves_run(&self, wanted: SocketAddr) -> io::Result<bool> {
        Ok(!self.is_published(wanted) && self.servers.leaves_run(wanted)?)
    }

    pub fn review_connections(&self) {
        self.proxy.review_connections();
    }

    pub fn close_ports(&self) {
        self.servers.close_all();
    }

    /// Has the connections that containers make to `port` judged as those of the process `filter`.
    pub fn serve_containers(
        &'static self,
        listener: TcpListener,
        port: u16,
        filter: Pid,
    ) -> io::Result<Listening> {
        let process = procfs::stat(filter)?;
        let claim = move |_| {
            let slot = self.proxy.connections.open(filter).ok()?;
            let judge =
                ConnectionJudge::new(self.approvals, self.hosts, self.ceilings, &process, slot);
            Some((
                Destination::Greeted(port),
                Arc::new(judge) as Arc<dyn Judge>,
            ))
        };
        self.proxy.started()?.proxy.accept(listener, claim)
    }

    pub fn publish(
        &self,
        port: &Port,
        make: impl Fn() -> io::Result<OwnedFd> + Clone + Send + Sync + 'static,
    ) -> io::Result<Published> {
        self.ports.publish(port, make)
    }

    /// The published ports of the containers whose data the run has made.
    pub fn containers_with_own_data(&self) -> Vec<SocketAddr> {
        self.ports.with_own_data()
    }

    pub fn is_published(&self, address: SocketAddr) -> bool {
        self.ports.is_open(address)
    }

    /// Serves socket(2) for IPv4 and IPv6.
    pub fn make_socket(&self, call: Call) {
        if let Err(error) = self.proxy.started() {
            if let Ok(process) = procfs::process_of(call.tid) {
                let line = format!(
                    "warden: the run has no network, because its proxy cannot start: {error}\n"
                );
                self.hosts.tell_once(process.pid, line);
            }
            return call.fail(libc::ENETDOWN);
        }
        let [family, type_and_flags, protocol] = [0, 1, 2].map(|index| call.args[index] as i32);
        let kind = type_and_flags & !TYPE_FLAGS;
        if [libc::SOCK_RAW, SOCK_PACKET].contains(&kind) {
            return call.fail(libc::EPERM);
        }
        // Programs fall back to TCP.
        if protocol == libc::IPPROTO_MPTCP {
            return call.fail(libc::EPROTONOSUPPORT);
        }
        let is_stream = kind == libc::SOCK_STREAM && [0, libc::IPPROTO_TCP].contains(&protocol);
        let is_datagram = kind == libc::SOCK_DGRAM && [0, libc::IPPROTO_UDP].contains(&protocol);
        let made = match (self.network, &self.datagrams) {
            (Network::Apart(namespace), _) => namespace.socket(family, type_and_flags, protocol),
            (Network::Shared, _) if is_stream => return call.proceed(),
            (Network::Shared, Some(datagrams)) if is_datagram => {
                datagrams.make(family, type_and_flags & TYPE_FLAGS)
            }
            (Network::Shared, _) => Err(errno(libc::EACCES)),
        };
        match made {
            Ok(socket) => call.finish_with(socket, type_and_flags & libc::SOCK_CLOEXEC != 0),
            Err(error) => call.finish(Err(error)),
        }
    }

    fn is_resolver(&self, wanted: SocketAddr) -> bool {
        is_name_server(wanted, self.approvals.view.facts())
    }

    fn destination_of(&self, wanted: SocketAddr) -> Destination {
        if wanted == PROXY {
            return Destination::Proxy;
        }
        if self.is_resolver(wanted) {
            return Destination::Resolver;
        }
        let port = wanted.port();
        if let Some(host) = self.names.behind(wanted.ip()) {
            return Destination::Host {
                to: Endpoint { host, port },
                address: None,
                aliases: Vec::new(),
            };
        }
        Destination::Host {
            to: Endpoint {
                host: name_of(wanted.ip()),
                port,
            },
            address: Some(wanted.ip()),
            aliases: aliases(
                wanted,
                &self.approvals.rules.policy(),
                self.approvals.view.facts(),
            ),
        }
    }

    /// Where a socket that asks for this address has to go, to reach the proxy.
    fn proxy_address(&self, asked: SocketAddr) -> io::Result<SocketAddr> {
        let family = Family::of(canonical(asked));
        let started = self.proxy.started().map_err(|_| errno(libc::ENETDOWN))?;
        let port = started
            .port(family)
            .ok_or_else(|| errno(libc::ECONNREFUSED))?;
        let address = match self.network {
            // There every address leads to the proxy, so the program sees the one that it asked for.
            Network::Apart(_) => asked.ip(),
            Network::Shared if asked.is_ipv6() && family == Family::V4 => {
                Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
            }
            Network::Shared => family.loopback(),
        };
        Ok(SocketAddr::new(address, port))
    }

    fn connect_to_proxy(
        &self,
        call: &Call,
        socket: BorrowedFd<'_>,
        asked: SocketAddr,
    ) -> io::Result<i64> {
        let process = procfs::process_of(call.tid)?;
        let proxy = address::internet(self.proxy_address(asked)?);
        let destination = self.destination_of(canonical(asked));
        let slot = match self.proxy.connections.open(process.pid) {
            Ok(slot) => slot,
            Err(full) => {
                if !full.is_repeated {
                    let subject = match &destination {
                        Destination::Host { to, .. } => format!("reaching {to}"),
                        Destination::Proxy | Destination::Greeted(_) | Destination::Resolver => {
                            "another connection".into()
                        }
                    };
                    Limit::Connections.explain(self.approvals, subject, Some(process.pid));
                }
                return Err(errno(libc::ECONNREFUSED));
            }
        };
        // Held, so that the proxy cannot look for the connection before it is there.
        let mut expected = self.proxy.expected();
        let result = connect_copy(call, socket, &proxy, false);
        if result.is_ok() || is_in_progress(&result) {
            let judge =
                ConnectionJudge::new(self.approvals, self.hosts, self.ceilings, &process, slot);
            expected.insert(
                canonical(local_address(socket)?),
                (destination, Arc::new(judge)),
            );
        }
        drop(expected);
        if is_in_progress(&result) && !rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK) {
            return connect_copy(call, socket, &proxy, true);
        }
        result
    }

    /// Serves `connect` for any socket that is not a Unix one. Gives `None` where the kernel may make the call itself.
    pub fn connect(
        &self,
        call: &Call,
        socket: BorrowedFd<'_>,
        raw: &[u8],
        may_continue: bool,
    ) -> io::Result<Option<i64>> {
        if let Some(datagrams) = self.datagrams_for(socket)? {
            return datagrams.connect(socket, raw).map(Some);
        }
        if let Some(asked) = address::parse_internet(raw)
            && is_tcp(socket).unwrap_or(false)
            && (self.is_resolver(canonical(asked)) || self.leaves_run(canonical(asked))?)
        {
            return self.connect_to_proxy(call, socket, asked).map(Some);
        }
        if may_continue {
            Ok(None)
        } else {
            connect_copy(call, socket, raw, true).map(Some)
        }
    }

    pub fn listen(&self, call: Call) {
        let socket = match call.descriptor(call.args[0] as i32) {
            Ok(socket) => socket,
            Err(error) => return call.finish(Err(error)),
        };
        // A Unix socket's clients are told who made this call.
        if self.network.is_apart() && matches!(is_tcp(socket.as_fd()), Ok(false)) {
            // Our copy would keep a server that closes at once listening.
            drop(socket);
            return call.proceed();
        }
        let result = self
            .servers
            .listen(call.tid, socket.as_fd(), call.args[1] as i32);
        if result.is_ok()
            && let Some(learner) = self.approvals.learner
            && let Ok(address) = local_address(&socket)
        {
            learner.note(Need::Listen(address.port()), None);
        }
        drop(socket);
        call.finish(result.map(|()| 0));
    }
}
