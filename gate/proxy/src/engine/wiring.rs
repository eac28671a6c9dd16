//! Where the router stands on the run's networks, and which ports are published.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use warden_proxy_client::engine::Port;

/// The router's address on one network.
#[derive(Clone, Copy)]
pub struct Leg {
    pub address: Ipv4Addr,
    pub prefix_length: u32,
}

#[derive(Default)]
pub struct Networks {
    pub default: OnceCell<()>,
    pub router: OnceCell<()>,
    /// By the engine's name for the network.
    pub legs: Mutex<HashMap<String, Leg>>,
}

impl Networks {
    /// The router's address on the network that `container` is on.
    pub async fn router_for(&self, container: Ipv4Addr) -> Option<Ipv4Addr> {
        let is_near = |leg: &&Leg| {
            (leg.address.to_bits() ^ container.to_bits()).leading_zeros() >= leg.prefix_length
        };
        Some(self.legs.lock().await.values().find(is_near)?.address)
    }
}

/// Each port of each running container, with where it is reached or why it is not.
#[derive(Default)]
pub struct Published(pub Mutex<Vec<(Port, Result<u16, String>)>>);

impl Published {
    /// As the port inside, and the one on loopback.
    pub async fn of(&self, container: &Value) -> Vec<(u16, u16)> {
        let all = self.0.lock().await;
        let own = all
            .iter()
            .filter(|(port, _)| container["Id"] == port.container);
        own.filter_map(|(port, outer)| Some((port.server.port(), *outer.as_ref().ok()?)))
            .collect()
    }
}
