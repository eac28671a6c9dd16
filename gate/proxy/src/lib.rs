//! A run's resolver and proxy. They decide nothing: each connection comes with a [`Judge`].

pub mod dns;
mod greeting;
mod http;
mod origin;
mod redaction;
mod relay;
mod response;
mod revocation;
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
use tokio::sync::{Semaphore, watch};
pub use tokio::task::AbortHandle;
use warden_policy::hosts::{Endpoint, Passage};
use warden_protocol::{Context, Credential, Network};

pub use crate::greeting::Greeting;
pub use crate::revocation::{Access, Protocol};
use crate::session::Session;
use crate::tls::Tls;
use crate::upstream::Upstream;

/// Of one run, and as many again from outside to its servers.
pub const MAX_CONNECTIONS: usize = 1024;
/// How long a peer may take over a handshake, or over the head of a request.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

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
    /// Whether what was allowed may go on, after a change of the policy. It asks nobody.
    fn recheck(&self, to: &Endpoint, access: &Access) -> Result<(), Refusal>;
    /// Tells the program of something that it would not meet unguarded, and that is no refusal.
    fn report(&self, to: &Endpoint, problem: &str);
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
    policy_changes: watch::Sender<()>,
}

pub struct Proxy {
    runtime: Handle,
    shared: Arc<Shared>,
    /// A permit for each connection from outside.
    visitors: Arc<Semaphore>,
}

impl Proxy {
    pub fn start(network: &Network, context: &Context) -> io::Result<Self> {
        // Each connection may wait for a card on a thread, and that must hold up no other.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(2 * MAX_CONNECTIONS)
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        let shared = Shared {
            tls: Tls::new(network),
            upstream: Upstream::new(context),
            policy_changes: watch::Sender::new(()),
        };
        Ok(Self {
            runtime: handle,
            shared: shared.into(),
            visitors: Semaphore::new(MAX_CONNECTIONS).into(),
        })
    }

    /// Has all that is under way judged again.
    pub fn policy_changed(&self) {
        self.shared.policy_changes.send_replace(());
    }

    fn serve<Work: Future<Output = io::Result<()>> + Send + 'static>(
        &self,
        listener: std::net::TcpListener,
        mut work: impl FnMut(TcpStream, SocketAddr) -> Option<Work> + Send + 'static,
    ) -> io::Result<AbortHandle> {
        listener.set_nonblocking(true)?;
        let _within = self.runtime.enter();
        let listener = TcpListener::from_std(listener)?;
        let accepting = async move {
            loop {
                let Ok((stream, peer)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                if let Some(work) = work(stream, peer) {
                    tokio::spawn(work);
                }
            }
        };
        Ok(self.runtime.spawn(accepting).abort_handle())
    }

    /// Serves the run's connections. `claim` knows each by its source, and one that it does not is dropped.
    /// The judge is kept for as long as its connection lasts.
    pub fn accept(
        &self,
        listener: std::net::TcpListener,
        claim: impl Fn(SocketAddr) -> Option<(Destination, Arc<dyn Judge>)> + Send + 'static,
    ) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let work = move |stream, peer| {
            claim(peer).map(|(destination, judge)| {
                Session::serve(Arc::clone(&shared), judge, destination, stream)
            })
        };
        self.serve(listener, work).map(drop)
    }

    /// Passes connections from outside to a server of the run, through sockets that `make` gives.
    /// Those beyond the limit are reset, and `on_full` is called for the first of each series.
    pub fn forward(
        &self,
        listener: std::net::TcpListener,
        server: SocketAddr,
        make: impl Fn() -> io::Result<OwnedFd> + Send + 'static,
        on_full: impl Fn() + Send + 'static,
    ) -> io::Result<AbortHandle> {
        let visitors = Arc::clone(&self.visitors);
        let mut was_full = false;
        self.serve(listener, move |client, _| {
            let Ok(permit) = Arc::clone(&visitors).try_acquire_owned() else {
                if !std::mem::replace(&mut was_full, true) {
                    on_full();
                }
                relay::spoil(&client);
                return None;
            };
            was_full = false;
            let socket = TcpSocket::from_std_stream(make().ok()?.into());
            Some(async move {
                let _permit = permit;
                relay::splice(&client, &socket.connect(server).await?).await
            })
        })
    }
}
