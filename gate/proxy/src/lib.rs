//! A run's resolver and proxy: the program `warden-proxy`. It reads DNS, TLS and HTTP in a confined process, and
//! decides nothing: it asks its gate, whose side is in `warden-proxy-client`.

mod confinement;
pub mod dns;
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
pub use crate::server::serve;
