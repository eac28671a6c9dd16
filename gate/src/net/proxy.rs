//! Starts the run's proxy with its first internet socket, and tells it where each connection was meant to go.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use warden_policy::Policy;
use warden_proxy_client::{Destination, Judge, Listening, Program, Proxy, Resolver, Settings};

use super::connections::Connections;
use super::names::Names;
use super::network::{Family, Network, canonical, local_address};
use crate::rules::Rules;
use crate::run::Run;
use crate::support::lock;

const BACKLOG: i32 = 4096;
/// An open connection makes no trapped call, so while there is one the policy's files are looked at this often.
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);

/// The connections that the proxy has yet to accept, by their source.
type Expected = HashMap<SocketAddr, (Destination, Arc<dyn Judge>)>;

pub struct Started {
    pub proxy: Proxy,
    listeners: Vec<(Family, u16, Listening)>,
}

impl Started {
    /// Where it listens for the run's connections. A kernel may have no IPv6.
    pub fn port(&self, wanted: Family) -> Option<u16> {
        self.listeners
            .iter()
            .find(|(family, ..)| *family == wanted)
            .map(|(_, port, _)| *port)
    }
}

pub struct LazyProxy {
    pub connections: Arc<Connections>,
    run: &'static Run,
    rules: &'static Rules,
    network: &'static Network,
    names: &'static Names,
    program: io::Result<Arc<Program>>,
    started: OnceLock<io::Result<Started>>,
    expected: Mutex<Expected>,
    /// The policy by which the open connections were last judged.
    reviewed: Mutex<Weak<Policy>>,
}

impl LazyProxy {
    pub fn new(
        run: &'static Run,
        rules: &'static Rules,
        network: &'static Network,
        names: &'static Names,
    ) -> Self {
        Self {
            connections: Arc::default(),
            run,
            rules,
            network,
            names,
            program: Program::find().map(Arc::new),
            started: OnceLock::new(),
            expected: Mutex::default(),
            reviewed: Mutex::default(),
        }
    }

    pub fn if_started(&self) -> Option<&Started> {
        self.started.get()?.as_ref().ok()
    }

    pub fn started(&'static self) -> io::Result<&'static Started> {
        let started = self.started.get_or_init(|| self.start()).as_ref();
        started.map_err(|error| io::Error::other(error.to_string()))
    }

    /// The proxy accepts no connection while this is held.
    pub fn expected(&self) -> MutexGuard<'_, Expected> {
        lock(&self.expected)
    }

    fn listen(
        &'static self,
        proxy: &Proxy,
        family: Family,
    ) -> io::Result<(Family, u16, Listening)> {
        let socket = self.network.stream(family)?;
        let address = if self.network.is_apart() {
            family.anywhere()
        } else {
            family.loopback()
        };
        rustix::net::bind(&socket, &SocketAddr::new(address, 0))?;
        rustix::net::listen(&socket, BACKLOG)?;
        let port = local_address(&socket)?.port();
        let claim = move |source| self.expected().remove(&canonical(source));
        Ok((
            family,
            port,
            proxy.accept(TcpListener::from(socket), claim)?,
        ))
    }

    fn resolver(&self) -> io::Result<Resolver> {
        let mut sockets = Vec::new();
        if let Network::Apart(namespace) = self.network {
            sockets.push(namespace.resolver(false)?);
            sockets.extend(namespace.resolver(true));
        }
        Ok(Resolver {
            sockets,
            names: self.names,
        })
    }

    fn start(&'static self) -> io::Result<Started> {
        let program = self
            .program
            .as_ref()
            .map_err(|error| io::Error::other(error.to_string()))?;
        let setup = &self.run.setup;
        let settings = Settings::new(&setup.network, &setup.context, setup.landlock);
        let proxy = Proxy::start(Arc::clone(program), settings, self.resolver()?)?;
        let mut listeners = vec![self.listen(&proxy, Family::V4)?];
        listeners.extend(self.listen(&proxy, Family::V6));
        *lock(&self.reviewed) = Arc::downgrade(&self.rules.policy());
        std::thread::Builder::new().spawn(move || self.keep_reviewing())?;
        tracing::debug!("the proxy has started");
        Ok(Started { proxy, listeners })
    }

    /// Closes the connections that the policy has stopped allowing.
    pub fn review_connections(&self) {
        let Some(started) = self.if_started() else {
            return;
        };
        let policy = Arc::downgrade(&self.rules.policy());
        let reviewed = std::mem::replace(&mut *lock(&self.reviewed), policy.clone());
        if !reviewed.ptr_eq(&policy) {
            started.proxy.policy_changed();
        }
    }

    fn keep_reviewing(&self) {
        loop {
            self.connections.wait_for_any();
            std::thread::sleep(REVIEW_INTERVAL);
            self.rules.follow_edits(REVIEW_INTERVAL / 2);
            self.review_connections();
        }
    }
}
