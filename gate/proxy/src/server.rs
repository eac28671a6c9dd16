//! The proxy's process: it confines itself, and then serves the sockets that its gate hands over.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use warden_proxy_client::Destination;

use anyhow::{Context, Result};
use rustix::process::{DumpableBehavior, Signal};
use serde::de::DeserializeOwned;
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Handle;
use warden_protocol::Channel;
use warden_proxy_client::messages::{Handover, MAX_CONNECTIONS, Settings, Started};
use warden_sys::process;
use warden_sys::signals::Mask;

use crate::confinement::confine;
use crate::gate::{Gate, Judge};
use crate::session::Shared;
use crate::tls::Tls;
use crate::upstream::CompanyProxies;
use crate::{relay, resolver, route};

fn channel_on(socket: BorrowedFd<'_>) -> io::Result<Channel> {
    Ok(Channel::new(socket.try_clone_to_owned()?.into()))
}

/// Ties this process to the gate at the other end of standard input, and takes its settings.
pub fn begin<T: DeserializeOwned>() -> Result<(Channel, T)> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"warden-proxy")?;
    process::close_all_but(io::stderr().as_fd());
    Mask::empty().restore()?;

    let mut gate = channel_on(io::stdin().as_fd())?;
    let settings = gate
        .receive()
        .context("only a run's gate starts this program")?;
    Ok((gate, settings))
}

pub fn confine_and_report(gate: &Channel, landlock: u32) -> Result<()> {
    let confined = confine(landlock);
    let started: Started = match &confined {
        Ok(()) => Ok(()),
        Err(error) => Err(format!("it cannot confine itself: {error:#}")),
    };
    gate.send(&started)?;
    confined
}

/// Serves the gate at the other end of standard input and output, until it has gone. The caller must have one thread.
pub fn serve() -> Result<()> {
    let (answers, settings): (_, Settings) = begin()?;
    let shared = Arc::new(Shared {
        tls: Tls::new(&settings),
        company_proxies: CompanyProxies::new(&settings),
        web_servers: Default::default(),
    });
    confine_and_report(&answers, settings.landlock)?;

    // A slow look-up of one name must hold up no other.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(MAX_CONNECTIONS)
        .enable_all()
        .build()?;
    let gate = Arc::new(Gate::new(channel_on(io::stdin().as_fd())?));
    let server = Server {
        runtime: runtime.handle().clone(),
        shared,
        gate: Arc::clone(&gate),
    };
    let handovers = channel_on(io::stdout().as_fd())?;
    spawn_essential(move || server.take_handovers(handovers))?;
    spawn_essential(move || gate.listen(answers))?;
    runtime.block_on(std::future::pending())
}

/// Starts a thread without which the proxy cannot work. When it ends, so does the process.
fn spawn_essential(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().spawn(move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        process::exit_now(1)
    })?;
    Ok(())
}

struct Server {
    runtime: Handle,
    shared: Arc<Shared>,
    gate: Arc<Gate>,
}

impl Server {
    fn take_handovers(&self, mut channel: Channel) -> io::Result<()> {
        loop {
            // Where descriptors have run out, a connection's sockets do not arrive. Dropping its judge closes it.
            match channel.receive()? {
                Handover::Resolver => {
                    let [socket] = channel.descriptors()?;
                    let gate = Arc::clone(&self.gate);
                    spawn_essential(move || resolver::serve_datagrams(socket, &gate))?;
                }
                Handover::Outgoing(id, destination) => {
                    let judge = Arc::new(Judge::new(Arc::clone(&self.gate), id));
                    let Ok([client]) = channel.descriptors() else {
                        continue;
                    };
                    if matches!(destination, Destination::Resolver) {
                        let gate = Arc::clone(&self.gate);
                        self.runtime.spawn_blocking(move || {
                            let _ = resolver::serve_stream(client.into(), &gate);
                            drop(judge);
                        });
                        continue;
                    }
                    let shared = Arc::clone(&self.shared);
                    self.runtime.spawn(async move {
                        route::serve(shared, judge, destination, adopt(client)?).await
                    });
                }
                Handover::Incoming(id, server) => {
                    let judge = Judge::new(Arc::clone(&self.gate), id);
                    let Ok([client, inner]) = channel.descriptors() else {
                        continue;
                    };
                    self.runtime.spawn(async move {
                        let _ = forward(client, inner, server).await;
                        drop(judge);
                    });
                }
            }
        }
    }
}

fn adopt(socket: OwnedFd) -> io::Result<TcpStream> {
    let stream = std::net::TcpStream::from(socket);
    stream.set_nonblocking(true)?;
    let _ = stream.set_nodelay(true);
    TcpStream::from_std(stream)
}

/// Passes a connection from outside to a server of the run.
async fn forward(client: OwnedFd, inner: OwnedFd, server: SocketAddr) -> io::Result<()> {
    let client = adopt(client)?;
    let inner = TcpSocket::from_std_stream(inner.into());
    relay::splice(&client, &inner.connect(server).await?).await
}
