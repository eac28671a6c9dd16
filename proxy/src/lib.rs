//! A run's resolver and proxy. They decide nothing: each connection comes with a [`Judge`].

pub mod dns;
mod greeting;
mod http;
mod origin;
mod relay;
mod session;
pub mod tls;
mod upstream;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
pub use tokio::task::AbortHandle;
use warden_policy::hosts::{Endpoint, Passage};
use warden_protocol::{Context, Credential, Network};

pub use crate::greeting::Greeting;
use crate::session::Session;
use crate::tls::Tls;
use crate::upstream::Upstream;

/// Of one run. Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 1024;
/// How long a peer may take over a handshake, or over the head of a request.
const PATIENCE: Duration = Duration::from_secs(60);

/// The line that says what was refused, why, and how to allow it.
pub type Refusal = String;

/// Decides for the process that made one connection. Each method may wait for the owner.
pub trait Judge: Send + Sync {
    fn host(&self, to: &Endpoint) -> Result<Passage, Refusal>;
    /// A protocol that is neither HTTP nor TLS, on a host that has rules for those.
    fn opaque(&self, to: &Endpoint) -> Result<(), Refusal>;
    fn address(&self, to: &Endpoint, address: IpAddr) -> Result<(), Refusal>;
    /// Gives the credentials that go with it.
    fn request(
        &self,
        to: &Endpoint,
        is_secure: bool,
        method: &str,
        path: &str,
    ) -> Result<Vec<Credential>, Refusal>;
    /// Whether the host is inspected only to learn about it, and has yet to be tried for that.
    fn may_probe(&self, to: &Endpoint) -> bool;
    /// Notes that such a host cannot be inspected, and whether the client has lost a connection to it.
    fn give_up_inspecting(&self, to: &Endpoint, has_failed: bool);
    /// Records what the proxy refuses whatever the policy says.
    fn refuse(&self, to: &Endpoint, reason: &str) -> Refusal;
}

/// Where a program meant to connect.
pub enum Destination {
    Host {
        to: Endpoint,
        /// The address that it used, unless that was one of the resolver's.
        address: Option<IpAddr>,
        /// The names that `/etc/hosts` gives that address.
        aliases: Vec<String>,
    },
    /// To the proxy as such, which it will tell.
    Proxy,
}

struct Shared {
    tls: Tls,
    upstream: Upstream,
    seats: Arc<Semaphore>,
}

pub struct Proxy {
    runtime: Handle,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn start(network: &Network, context: &Context) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        let seats = Semaphore::new(MAX_CONNECTIONS).into();
        Ok(Self {
            runtime: handle,
            shared: Shared { tls: Tls::new(network), upstream: Upstream::new(context), seats }.into(),
        })
    }

    fn serve<Work: Future<Output = io::Result<()>> + Send + 'static>(
        &self,
        listener: std::net::TcpListener,
        work: impl Fn(TcpStream, SocketAddr) -> Option<Work> + Send + 'static,
    ) -> io::Result<AbortHandle> {
        listener.set_nonblocking(true)?;
        let (_within, seats) = (self.runtime.enter(), Arc::clone(&self.shared.seats));
        let listener = TcpListener::from_std(listener)?;
        let accepting = async move {
            loop {
                let (Ok((stream, peer)), Ok(seat)) =
                    (listener.accept().await, Arc::clone(&seats).acquire_owned().await)
                else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                if let Some(work) = work(stream, peer) {
                    tokio::spawn(async move { (work.await, drop(seat)) });
                }
            }
        };
        Ok(self.runtime.spawn(accepting).abort_handle())
    }

    /// Serves the run's connections. `claim` knows each by its source, and one that it does not is dropped.
    pub fn accept(
        &self,
        listener: std::net::TcpListener,
        claim: impl Fn(SocketAddr) -> Option<(Destination, Arc<dyn Judge>)> + Send + 'static,
    ) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let work = move |stream, peer| {
            claim(peer)
                .map(|(destination, judge)| Session::serve(Arc::clone(&shared), judge, destination, stream))
        };
        self.serve(listener, work).map(drop)
    }

    /// Passes connections from outside to a server of the run, through sockets that `make` gives.
    pub fn forward(
        &self,
        listener: std::net::TcpListener,
        server: SocketAddr,
        make: impl Fn() -> io::Result<OwnedFd> + Send + 'static,
    ) -> io::Result<AbortHandle> {
        self.serve(listener, move |client, _| {
            let socket = TcpSocket::from_std_stream(make().ok()?.into());
            Some(async move { relay::splice(&client, &socket.connect(server).await?).await })
        })
    }
}
