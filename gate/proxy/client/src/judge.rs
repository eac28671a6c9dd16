//! What the gate decides for the proxy.

use crate::messages::Addresses;
use crate::messages::{Admission, Request};
use std::net::IpAddr;

use warden_policy::hosts::{Endpoint, Passage};

use crate::messages::{Access, Refusal};

/// Decides for the process that made one connection. Each method may wait for the owner.
pub trait Judge: Send + Sync {
    fn host(&self, to: &Endpoint) -> Result<Passage, Refusal>;
    /// The same, for a watched connection that has turned out to carry no HTTP.
    fn host_unread(&self, to: &Endpoint) -> Result<Passage, Refusal>;

    /// A protocol that is neither HTTP nor TLS, on a host that has rules for those.
    fn opaque(&self, to: &Endpoint) -> Result<(), Refusal>;
    fn address(&self, to: &Endpoint, address: IpAddr) -> Result<(), Refusal>;
    fn request(&self, to: &Endpoint, request: &Request) -> Result<Admission, Refusal>;

    /// A response sends the client on to this URL.
    fn redirected(&self, url: &str);

    /// What the client gets of the response to a renewal.
    fn renewed(&self, response: &[u8]) -> Vec<u8>;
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

/// Decides what the run's resolver answers.
pub trait Names: Sync {
    /// The addresses that stand for a name inside the run.
    fn look_up(&self, name: &str) -> Option<Addresses>;

    /// Whether its other records may be asked of the real resolver.
    fn may_forward(&self, name: &str) -> bool;
}
