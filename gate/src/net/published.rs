//! The ports that the run's containers publish. They are on loopback, in the run's network and in the machine's.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use warden_proxy_client::Listening;
use warden_proxy_client::engine::Port;

use super::limits::Limit;
use super::network::{Family, Network};
use super::proxy::LazyProxy;
use crate::approvals::Approvals;
use crate::support::lock;

const BACKLOG: i32 = 1024;

pub struct Ports {
    approvals: &'static Approvals,
    network: &'static Network,
    proxy: &'static LazyProxy,
    /// Where the run reaches each.
    open: Mutex<HashMap<SocketAddr, Port>>,
}

/// It is closed when this is dropped.
pub struct Published {
    pub port: u16,
    ports: &'static Ports,
    listeners: Vec<Listening>,
    inside: Vec<SocketAddr>,
}

impl Drop for Published {
    fn drop(&mut self) {
        lock(&self.ports.open).retain(|address, _| !self.inside.contains(address));
    }
}

fn listen(network: &Network, family: Family, port: u16) -> io::Result<TcpListener> {
    let socket = network.stream(family)?;
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &SocketAddr::new(family.loopback(), port))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

impl Ports {
    pub fn new(
        approvals: &'static Approvals,
        network: &'static Network,
        proxy: &'static LazyProxy,
    ) -> Self {
        Self {
            approvals,
            network,
            proxy,
            open: Mutex::default(),
        }
    }

    pub fn is_open(&self, address: SocketAddr) -> bool {
        lock(&self.open).contains_key(&address)
    }

    pub fn with_own_data(&self) -> Vec<SocketAddr> {
        let open = lock(&self.open);
        open.iter()
            .filter(|(_, port)| port.has_own_data)
            .map(|(address, _)| *address)
            .collect()
    }

    /// `make` gives a socket on the container's network.
    pub fn publish(
        &'static self,
        wanted: &Port,
        make: impl Fn() -> io::Result<OwnedFd> + Clone + Send + Sync + 'static,
    ) -> io::Result<Published> {
        let first = listen(self.network, Family::V4, wanted.wanted)?;
        let port = first.local_addr()?.port();
        let mut listeners = vec![first];
        listeners.extend(listen(self.network, Family::V6, port));
        let inside = listeners
            .iter()
            .map(TcpListener::local_addr)
            .collect::<io::Result<_>>()?;
        // If the owner has a server on that port, the run still has its own.
        if self.network.is_apart() {
            listeners.extend(listen(&Network::Shared, Family::V4, port));
        }
        let mut published = Published {
            port,
            ports: self,
            listeners: Vec::new(),
            inside,
        };
        for listener in listeners {
            let on_full = move || {
                Limit::Visitors.explain(
                    self.approvals,
                    format!("a connection to port {port}"),
                    None,
                )
            };
            published
                .listeners
                .push(self.proxy.started()?.proxy.forward(
                    listener,
                    wanted.server.into(),
                    make.clone(),
                    on_full,
                )?);
        }
        lock(&self.open).extend(
            published
                .inside
                .iter()
                .map(|address| (*address, wanted.clone())),
        );
        Ok(published)
    }
}
