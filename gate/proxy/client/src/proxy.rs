//! A run's proxy, as its gate uses it.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::acceptor::{Acceptor, Listening};
use crate::connection::Connection;
use crate::judge::Judge;
use crate::messages::{Destination, FromGate, MAX_CONNECTIONS, Settings};
use crate::process::{Program, reset};
use crate::supervisor::{Resolver, Supervisor};

pub struct Proxy {
    supervisor: Arc<Supervisor>,
    acceptor: Arc<Acceptor>,
}

impl Proxy {
    /// Starts `warden-proxy`, and another whenever it ends. It cannot outlive this process.
    pub fn start(
        program: Arc<Program>,
        settings: Settings,
        resolver: Resolver,
    ) -> io::Result<Self> {
        Ok(Self {
            supervisor: Supervisor::start(program, settings, resolver)?,
            acceptor: Acceptor::start()?,
        })
    }

    /// Has all that is under way judged again.
    pub fn policy_changed(&self) {
        if let Some(process) = self.supervisor.process() {
            process.send(&FromGate::PolicyChanged);
        }
    }

    /// Serves the run's connections. `claim` knows each by its source, and one that it does not is dropped.
    /// The judge is kept for as long as its connection lasts.
    pub fn accept(
        &self,
        listener: TcpListener,
        claim: impl Fn(SocketAddr) -> Option<(Destination, Arc<dyn Judge>)> + Send + Sync + 'static,
    ) -> io::Result<Listening> {
        let supervisor = Arc::clone(&self.supervisor);
        self.acceptor.add(listener, move |socket, source| {
            let Some((destination, judge)) = claim(source) else {
                return;
            };
            match supervisor.await_process() {
                Ok(process) => process.add_outgoing(socket, destination, judge),
                Err(problem) => {
                    let problem = format!("warden's proxy cannot start: {problem}");
                    Connection::new(destination, judge).report(&problem);
                    reset(socket);
                }
            }
        })
    }

    /// Passes connections from outside to a server of the run, through sockets that `make` gives.
    /// Those beyond the limit are reset, and `on_full` is called for the first of each series.
    pub fn forward(
        &self,
        listener: TcpListener,
        server: SocketAddr,
        make: impl Fn() -> io::Result<OwnedFd> + Send + Sync + 'static,
        on_full: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Listening> {
        let supervisor = Arc::clone(&self.supervisor);
        let was_full = AtomicBool::new(false);
        self.acceptor.add(listener, move |socket, _| {
            let Ok(process) = supervisor.await_process() else {
                return reset(socket);
            };
            if process.incoming() >= MAX_CONNECTIONS {
                if !was_full.swap(true, Ordering::Relaxed) {
                    on_full();
                }
                return reset(socket);
            }
            was_full.store(false, Ordering::Relaxed);
            match make() {
                Ok(inner) => process.add_incoming(socket, inner, server),
                Err(_) => reset(socket),
            }
        })
    }
}
