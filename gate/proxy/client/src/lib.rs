//! The gate's side of a run's proxy, which is the program `warden-proxy`.
//!
//! The gate keeps the listening sockets, and hands the proxy each connection that it accepts. The proxy reads the
//! connection and asks what it may do. Its questions are not trusted: they are bounded, and checked against what the
//! gate knows of the connection, before a [`Judge`] sees them.

mod acceptor;
mod connection;
pub mod engine;
mod judge;
pub mod messages;
mod process;
mod proxy;
mod supervisor;
mod sync;

pub use acceptor::Listening;
pub use judge::{Judge, Names};
pub use messages::{Access, Destination, MAX_CONNECTIONS, Protocol, Refusal, Settings};
pub use process::Program;
pub use proxy::Proxy;
pub use supervisor::Resolver;
