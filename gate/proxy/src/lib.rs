//! A run's resolver and proxy: the program `warden-proxy`. It reads DNS, TLS and HTTP in a confined process, and
//! decides nothing: it asks its gate, whose side is in `warden-proxy-client`.

mod confinement;
pub mod dns;
pub mod engine;
mod gate;
mod greeting;
mod http;
mod limits;
mod origin;
mod redaction;
mod relay;
mod renewal;
mod request;
mod resolver;
mod response;
mod revocation;
mod route;
mod server;
mod session;
pub mod tls;
mod upstream;

pub use crate::greeting::Greeting;

use warden_proxy_client::engine::{FILTER, ROUTER};

/// Takes the part that its argument names.
pub fn main() -> anyhow::Result<()> {
    match std::env::args_os().nth(1) {
        Some(part) if part == FILTER => engine::filter(),
        Some(part) if part == ROUTER => engine::route(),
        _ => server::serve(),
    }
}
