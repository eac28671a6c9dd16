//! The run's internet sockets. They come from a namespace with no way out, and the gate turns each
//! connection that is not to the run's own servers to its proxy.
//!
//! With no namespace they are the machine's own. Then no `connect` is left to the kernel, and UDP reaches only the run's own sockets.

mod calls;
mod connections;
mod datagrams;
mod hosts;
mod judge;
mod limits;
mod logins;
mod names;
mod namespace;
mod network;
mod options;
mod proxy;
mod published;
mod requests;
mod servers;

pub use calls::{Net, PROXY};
pub use namespace::Namespace;
pub use network::{canonical, is_tcp};
pub use options::set_option;
pub use published::Published;
pub use servers::serves;
