//! What the gate decides for the proxy.

use std::net::IpAddr;

use warden_policy::hosts::{Endpoint, Passage};
use warden_protocol::Credential;

use crate::messages::{Access, Refusal};

/// Decides for the process that made one connection. Each method may wait for the owner.
pub trait Judge: Send + Sync {
    fn host(&self, to: &Endpoint) -> Result<Passage, Refusal>;
    /// A protocol that is neither HTTP nor TLS, on a host that has rules for those.
    fn opaque(&self, to: &Endpoint) -> Result<(), Refusal>;
    fn address(&self, to: &Endpoint, address: IpAddr) -> Result<(), Refusal>;
    /// Gives the credentials that go with it.
    fn request(
        &self,
        to: &Endpoint,
        is_secure: bool,
        method: &str,
        path: &str,
    ) -> Result<Vec<Credential>, Refusal>;
    /// Whether the host is inspected only to learn about it, and has yet to be tried for that.
    fn may_probe(&self, to: &Endpoint) -> bool;
    /// Notes that such a host cannot be inspected, and whether the client has lost a connection to it.
    fn give_up_inspecting(&self, to: &Endpoint, has_failed: bool);
    /// Records what the proxy refuses whatever the policy says.
    fn refuse(&self, to: &Endpoint, reason: &str) -> Refusal;
    /// Whether what was allowed may go on, after a change of the policy. It asks nobody.
    fn recheck(&self, to: &Endpoint, access: &Access) -> Result<(), Refusal>;
    /// Tells the program of something that it would not meet unguarded, and that is no refusal.
    fn report(&self, to: &Endpoint, problem: &str);
}
