//! A run's containers. What connects to the engine's socket gets `warden-proxy filter` in its place, which reads the
//! requests and asks here: for the engine, for the owner's yes, for mounts and for ports.

mod clients;
mod filter;
mod judge;
mod mirror;
mod mounts;
mod router;

pub use clients::Containers;
