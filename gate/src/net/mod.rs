//! The run's internet sockets. They come from a namespace with no way out, and the gate turns each
//! connection that is not to the run's own servers to its proxy.
//!
//! With no namespace they are the machine's own. Then only TCP is given, and no `connect` is left to the kernel.

mod connections;
mod judge;
mod limits;
mod names;
mod namespace;
mod servers;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType, sockopt};
use warden_policy::Policy;
use warden_policy::hosts::{Endpoint, HostPattern, name_of};
use warden_protocol::Credential;
use warden_proxy_client::{Destination, Judge, Listening, Program, Proxy, Resolver, Settings};
use warden_sys::notify::Call;
use warden_sys::{address, procfs};

use self::connections::Connections;
use self::judge::Caller;
pub use self::judge::HostPass;
use self::limits::Limit;
use self::names::Names;
pub use self::namespace::Namespace;
use self::servers::Servers;
use crate::notes::Note;
use crate::sockets::connect_copy;
use crate::{Gate, errno, lock};

/// What the proxy variables name where there is no namespace. The gate turns it to the proxy.
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 3128);
const SOCK_PACKET: i32 = 10;
const BACKLOG: i32 = 4096;
/// An open connection makes no trapped call, so while there is one the policy's files are looked at this often.
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
const FLAGS: i32 = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;

type Intent = (Destination, Arc<dyn Judge>);

pub struct Net {
    namespace: Option<Namespace>,
    proxy_program: io::Result<Arc<Program>>,
    /// Started with the run's first internet socket.
    started: OnceLock<io::Result<Started>>,
    /// The connections that the proxy has yet to accept, by their source.
    intents: Mutex<HashMap<SocketAddr, Intent>>,
    connections: Arc<Connections>,
    /// The policy by which the open connections were last judged.
    reviewed: Mutex<Weak<Policy>>,
    /// The last problem that a program was told of, so that one that keeps trying is told once.
    last_report: Mutex<String>,
    names: Mutex<Names>,
    servers: Mutex<Servers>,
    passes: Mutex<Vec<HostPass>>,
    credentials: Vec<(HostPattern, Credential)>,
}

struct Started {
    proxy: Proxy,
    /// Where it listens, for IPv4 and for IPv6.
    ports: [u16; 2],
    _listening: Vec<Listening>,
}

fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn loopback(is_v6: bool) -> IpAddr {
    if is_v6 {
        Ipv6Addr::LOCALHOST.into()
    } else {
        Ipv4Addr::LOCALHOST.into()
    }
}

fn local_address(socket: impl AsFd) -> io::Result<SocketAddr> {
    Ok(SocketAddr::try_from(rustix::net::getsockname(socket)?)?)
}

fn is_tcp(socket: BorrowedFd<'_>) -> io::Result<bool> {
    let is_internet =
        [AddressFamily::INET, AddressFamily::INET6].contains(&sockopt::socket_domain(socket)?);
    Ok(is_internet
        && sockopt::socket_protocol(socket)? == Some(rustix::net::ipproto::TCP)
        && sockopt::socket_type(socket)? == SocketType::STREAM)
}

impl Net {
    pub fn new(namespace: Option<Namespace>, notes: &[Note], credentials: &[Credential]) -> Self {
        let bound = |credential: &Credential| {
            Some((
                HostPattern::parse(&credential.host).ok()?,
                credential.clone(),
            ))
        };
        let passes = notes.iter().filter_map(|note| {
            if let Note::Host(pass) = note {
                Some(pass.clone())
            } else {
                None
            }
        });
        let (started, intents, servers) = Default::default();
        Self {
            namespace,
            proxy_program: Program::find().map(Arc::new),
            started,
            intents,
            connections: Arc::default(),
            reviewed: Mutex::default(),
            last_report: Mutex::default(),
            credentials: credentials.iter().filter_map(bound).collect(),
            names: Names::from_notes(notes).into(),
            servers,
            passes: Mutex::new(passes.collect()),
        }
    }

    pub fn is_apart(&self) -> bool {
        self.namespace.is_some()
    }

    /// A TCP socket where the run's are.
    fn stream(&self, is_v6: bool) -> io::Result<OwnedFd> {
        let family = if is_v6 { libc::AF_INET6 } else { libc::AF_INET };
        match &self.namespace {
            Some(namespace) => namespace.socket(family, libc::SOCK_STREAM | FLAGS, 0),
            None => Ok(rustix::net::socket(
                AddressFamily::from_raw(family as u16),
                SocketType::from_raw((libc::SOCK_STREAM | FLAGS) as u32),
                None,
            )?),
        }
    }
}

impl Gate {
    fn listen_for_run(
        self: &Arc<Self>,
        proxy: &Proxy,
        is_v6: bool,
    ) -> io::Result<(u16, Listening)> {
        let socket = self.net.stream(is_v6)?;
        let anywhere: IpAddr = if is_v6 {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        rustix::net::bind(
            &socket,
            &SocketAddr::new(
                if self.net.is_apart() {
                    anywhere
                } else {
                    loopback(is_v6)
                },
                0,
            ),
        )?;
        rustix::net::listen(&socket, BACKLOG)?;
        let port = local_address(&socket)?.port();
        let gate = Arc::clone(self);
        let claim = move |peer| lock(&gate.net.intents).remove(&plain(peer));
        Ok((port, proxy.accept(TcpListener::from(socket), claim)?))
    }

    /// Closes the connections that the policy has stopped allowing.
    pub(crate) fn review_connections(&self) {
        let Some(Ok(started)) = self.net.started.get() else {
            return;
        };
        let policy = Arc::downgrade(&self.policy());
        let reviewed = std::mem::replace(&mut *lock(&self.net.reviewed), policy.clone());
        if !reviewed.ptr_eq(&policy) {
            started.proxy.policy_changed();
        }
    }

    fn keep_reviewing_connections(&self) {
        loop {
            self.net.connections.wait_for_any();
            std::thread::sleep(REVIEW_INTERVAL);
            self.follow_edits(REVIEW_INTERVAL / 2);
            self.review_connections();
        }
    }

    fn resolver(self: &Arc<Self>) -> io::Result<Resolver> {
        let mut sockets = Vec::new();
        if let Some(namespace) = &self.net.namespace {
            sockets.push(namespace.resolver(false)?);
            // A kernel may have no IPv6.
            sockets.extend(namespace.resolver(true));
        }
        let gate = Arc::clone(self);
        let look_up = Box::new(move |name: &str| gate.look_up(name));
        Ok(Resolver { sockets, look_up })
    }

    fn start_proxy(self: &Arc<Self>) -> io::Result<Started> {
        let program = match &self.net.proxy_program {
            Ok(program) => Arc::clone(program),
            Err(error) => return Err(io::Error::other(error.to_string())),
        };
        let setup = &self.setup;
        let settings = Settings::new(&setup.network, &setup.context, setup.landlock);
        let proxy = Proxy::start(program, settings, self.resolver()?)?;
        let (port, listener) = self.listen_for_run(&proxy, false)?;
        let mut ports = [port, 0];
        let mut listening = vec![listener];
        // A kernel may have no IPv6.
        if let Ok((port, listener)) = self.listen_for_run(&proxy, true) {
            ports[1] = port;
            listening.push(listener);
        }
        *lock(&self.net.reviewed) = Arc::downgrade(&self.policy());
        let gate = Arc::clone(self);
        std::thread::Builder::new().spawn(move || gate.keep_reviewing_connections())?;
        Ok(Started {
            proxy,
            ports,
            _listening: listening,
        })
    }

    fn started(self: &Arc<Self>) -> io::Result<&Started> {
        let started = self.net.started.get_or_init(|| self.start_proxy());
        started.as_ref().map_err(|_| errno(libc::ENETDOWN))
    }

    /// Tells a program why it gets no internet socket, unless that has just been said.
    fn report_missing_proxy(&self, call: &Call) {
        let Some(Err(error)) = self.net.started.get() else {
            return;
        };
        let line =
            format!("warden: the run has no network, because its proxy cannot start: {error}\n");
        let last = std::mem::replace(&mut *lock(&self.net.last_report), line.clone());
        if last != line
            && let Ok(process) = procfs::process_of(call.tid)
        {
            self.tell(process.pid, line);
        }
    }

    /// Serves socket(2) for IPv4 and IPv6.
    pub(crate) fn make_socket(self: &Arc<Self>, call: Call) {
        let [family, kind, protocol] = [0, 1, 2].map(|index| call.args[index] as i32);
        let is_tcp =
            kind & !FLAGS == libc::SOCK_STREAM && [0, libc::IPPROTO_TCP].contains(&protocol);
        let made = match (&self.net.namespace, self.started()) {
            (_, Err(error)) => {
                self.report_missing_proxy(&call);
                Err(error)
            }
            _ if [libc::SOCK_RAW, SOCK_PACKET].contains(&(kind & !FLAGS)) => {
                Err(errno(libc::EPERM))
            }
            // Programs fall back to TCP.
            _ if protocol == libc::IPPROTO_MPTCP => Err(errno(libc::EPROTONOSUPPORT)),
            (Some(namespace), _) => namespace.socket(family, kind, protocol),
            (None, _) if is_tcp => return call.proceed(),
            (None, _) => Err(errno(libc::EACCES)),
        };
        match made {
            Ok(socket) => call.finish_with(socket, kind & libc::SOCK_CLOEXEC != 0),
            Err(error) => call.finish(Err(error)),
        }
    }

    fn destination_of(&self, wanted: SocketAddr) -> Destination {
        let (address, port) = (wanted.ip(), wanted.port());
        match lock(&self.net.names).behind(address) {
            _ if wanted == PROXY => Destination::Proxy,
            Some(host) => Destination::Host {
                to: Endpoint { host, port },
                address: None,
                aliases: Vec::new(),
            },
            None => Destination::Host {
                to: Endpoint {
                    host: name_of(address),
                    port,
                },
                address: Some(address),
                aliases: names::aliases(wanted, &self.policy(), &self.machine),
            },
        }
    }

    fn connect_to_proxy(
        self: &Arc<Self>,
        call: &Call,
        socket: BorrowedFd<'_>,
        asked: SocketAddr,
    ) -> io::Result<i64> {
        let (wanted, process) = (plain(asked), procfs::process_of(call.tid)?);
        let is_v6 = wanted.is_ipv6();
        // In the namespace every address leads to the proxy, so the program sees the one that it asked for.
        let address = match (self.net.is_apart(), asked.is_ipv6() && !is_v6) {
            (true, _) => asked.ip(),
            (false, true) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
            (false, false) => loopback(is_v6),
        };
        let (proxy, intent) = (
            (address, self.started()?.ports[usize::from(is_v6)]).into(),
            self.destination_of(wanted),
        );
        let slot = match self.net.connections.open(process.pid) {
            Ok(slot) => slot,
            Err(full) => {
                if !full.is_repeated {
                    let subject = match &intent {
                        Destination::Host { to, .. } => format!("reaching {to}"),
                        Destination::Proxy => "another connection".into(),
                    };
                    self.refuse_over_limit(Limit::Connections, subject, Some(process.pid));
                }
                return Err(errno(libc::ECONNREFUSED));
            }
        };
        // Held, so that the proxy cannot look for the connection before it is there.
        let mut intents = lock(&self.net.intents);
        let result = connect_copy(call, socket, &address::internet(proxy), false);
        if result
            .as_ref()
            .err()
            .is_none_or(|error| error.raw_os_error() == Some(libc::EINPROGRESS))
        {
            intents.insert(
                plain(local_address(socket)?),
                (
                    intent,
                    Arc::new(Caller::new(Arc::clone(self), process, slot)),
                ),
            );
        }
        drop(intents);
        let waits = !rustix::fs::fcntl_getfl(socket)?.contains(rustix::fs::OFlags::NONBLOCK);
        match result {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) && waits => {
                connect_copy(call, socket, &address::internet(proxy), true)
            }
            result => result,
        }
    }

    /// Serves `connect` for any socket that is not a Unix one. Gives `None` where the kernel may make the call itself.
    pub(crate) fn connect_outward(
        self: &Arc<Self>,
        call: &Call,
        socket: BorrowedFd<'_>,
        raw: &[u8],
        may_continue: bool,
    ) -> io::Result<Option<i64>> {
        match address::parse_internet(raw).filter(|_| is_tcp(socket).unwrap_or(false)) {
            Some(asked) if self.leaves_run(plain(asked))? => {
                self.connect_to_proxy(call, socket, asked).map(Some)
            }
            _ if may_continue => Ok(None),
            _ => connect_copy(call, socket, raw, true).map(Some),
        }
    }
}
