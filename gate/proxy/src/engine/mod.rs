//! Stands between a run and its container engine, as `warden-proxy filter`.
//!
//! It reads each request by a list of endpoints and fields, and writes a new one from what it has understood. All that
//! the run makes has the run's id before its name, which the run never sees. The run's networks have no way out but
//! the router, which hands its sockets to the gate.

mod client;
mod containers;
mod creation;
mod failure;
mod fields;
mod gate;
mod images;
mod inventory;
mod listing;
mod mounts;
mod names;
mod networks;
mod plan;
mod ports;
mod privileges;
mod query;
mod resolver;
mod router;
mod routes;
mod server;
mod session;
mod shapes;
mod storage;
mod upkeep;
mod volumes;
mod wiring;

pub use client::remove_volume;
pub use router::serve as route;
pub use server::serve as filter;
