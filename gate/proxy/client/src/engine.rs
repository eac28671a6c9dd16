//! What a gate says to the two programs that serve a run's containers: `warden-proxy filter`, which reads the engine's
//! API, and `warden-proxy router`, which runs in a container on the run's networks.
//!
//! The filter's standard input carries [`Settings`], the reply to them, and then each [`Handover`]. A handover brings a
//! channel of its own, on which the filter asks one [`Question`] at a time.

use std::net::SocketAddrV4;

use serde::{Deserialize, Serialize};
use warden_policy::containers::Reach;

use crate::messages::Refusal;

/// The arguments that make `warden-proxy` one or the other.
pub const FILTER: &str = "filter";
pub const ROUTER: &str = "router";
/// Where the router finds its gate.
pub const ROUTER_SOCKET: &str = "/warden.sock";
/// The ports at which the router takes connections for other hosts. Their first bytes name the host.
pub const WEB_PORTS: [u16; 2] = [80, 443];

/// Its paths are as the engine sees them.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub run: String,
    pub landlock: u32,
    /// `warden-proxy` itself, and the folders with its libraries.
    pub program: String,
    pub libraries: Vec<String>,
    pub router_socket: String,
    /// The certificates that a container must trust, the run's own among them.
    pub authorities: String,
    /// Those that the run has made under an earlier gate.
    pub volumes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Handover {
    /// Comes first, with the channel for what no client asks for.
    Upkeep,
    /// With a client's connection, and its channel.
    Client,
    /// The run has ended. The filter removes what must not outlast it, and exits.
    End,
}

/// A port of a running container that is to be reached on loopback.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Port {
    pub container: String,
    pub server: SocketAddrV4,
    /// Zero stands for any.
    pub wanted: u16,
    /// Whether the run has made all that is mounted in the container for writing.
    pub has_own_data: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Amounts {
    pub memory: u64,
    pub processes: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// For a new connection to the engine.
    Engine,
    /// May wait for the owner.
    Permit(Vec<Reach>),
    /// Has a refusal of the filter's own recorded.
    Refuse {
        what: String,
        reason: String,
    },
    /// What the engine is to mount for this path of the run's.
    Mount {
        path: String,
        is_read_only: bool,
    },
    /// Brings the copies that stand in for the workspace up to date.
    Refresh,
    /// Pauses the run until `Release`, and checks that these paths have no link in them.
    Hold(Vec<String>),
    /// Checks them again, and lets the run go on.
    Release(Vec<String>),
    /// Waits for the router, and gives the socket on which its queries arrive.
    Router,
    /// All that are to be open now.
    Publish(Vec<Port>),
    /// For the kernel's limits on one container.
    Limits,
    /// What all the run's containers use.
    Usage(Amounts),
    /// The bytes in the run's containers and volumes.
    Stored(u64),
    MadeContainer {
        name: String,
        image: String,
    },
    /// By their names in the engine.
    MadeVolumes(Vec<String>),
    /// Those of them that are left at the end.
    KeptVolumes(Vec<String>),
    /// Something could not be removed at the end.
    LeftBehind(String),
}

#[derive(Serialize, Deserialize)]
pub enum Source {
    /// The run's own socket to the filter.
    Socket(String),
    /// A masked copy, which must be mounted read-only.
    Copy(String),
    /// The files themselves, which needs a yes.
    Real {
        path: String,
        reach: Reach,
        is_movable: bool,
    },
}

/// What the run's containers must do.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Run,
    Pause,
    Die,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// Comes with one.
    Socket,
    Source(Source),
    /// For each port: where it is reached, or why it is not.
    Published(Vec<Result<u16, String>>),
    Limits(Amounts),
    Order(Order),
    Refused(Refusal),
}
