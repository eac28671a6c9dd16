//! Who is asking, and their share of the daemon.

use std::sync::Arc;

use anyhow::{Result, ensure};
use warden_protocol::{Account, GATE_NAME, KEEPER_NAME};
use warden_sys::socket::Peer;
use warden_sys::{process, procfs};

use crate::state::Daemon;

/// How many passes over the whole journal one user may have going.
const MAX_READINGS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Socket,
    Bus,
}

/// A client, as the kernel describes it.
#[derive(Clone)]
pub struct Caller {
    pub peer: Peer,
    pub door: Door,
}

impl Caller {
    /// The daemon itself, acting on a signal.
    pub fn ourselves() -> Self {
        let (uid, gid) = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        Self {
            peer: Peer {
                pid: process::own_id(),
                uid,
                gid,
                groups: Vec::new(),
            },
            door: Door::Socket,
        }
    }

    /// Whether it may see and act on what belongs to `uid`.
    pub fn owns(&self, uid: u32) -> bool {
        self.peer.uid == uid || self.peer.uid == 0
    }

    pub fn describe(&self) -> String {
        format!("uid {}, pid {}", self.peer.uid, self.peer.pid)
    }

    pub fn account(&self) -> Account {
        Account {
            uid: self.peer.uid,
            gid: self.peer.gid,
            groups: self.peer.groups.clone(),
        }
    }

    /// A gate lets no run connect here. This is the second lock, and it holds for runs of other daemons too.
    pub fn ensure_outside_runs(&self) -> Result<()> {
        let names: Vec<_> = procfs::lineage(self.peer.pid)
            .map(|process| process.name)
            .collect();
        ensure!(!names.is_empty(), "your process is not visible to wardend");
        let is_helper = |name: &Vec<u8>| {
            [GATE_NAME, KEEPER_NAME]
                .iter()
                .any(|helper| helper.to_bytes() == name)
        };
        ensure!(
            !names.iter().any(is_helper),
            "this cannot be done from inside a run"
        );
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    /// A connection to the socket, a call on the bus, or a subscription there.
    Connection,
    Reading,
}

/// Counts against its user's limit until dropped.
pub struct Seat {
    daemon: Arc<Daemon>,
    key: (u32, Use),
}

impl Seat {
    pub fn take(daemon: &Arc<Daemon>, caller: &Caller, purpose: Use) -> Result<Self> {
        let (mut state, key) = (daemon.lock(), (caller.peer.uid, purpose));
        let (limit, what) = match purpose {
            Use::Connection => (
                state.rules.limits.connections,
                "connections to wardend ([limits] connections)",
            ),
            Use::Reading => (MAX_READINGS, "readings of the journal going"),
        };
        let count = state.seats.entry(key).or_default();
        ensure!(
            *count < limit,
            "you have reached your limit of {limit} {what}"
        );
        *count += 1;
        Ok(Self {
            daemon: Arc::clone(daemon),
            key,
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.daemon.lock();
        state.seats.entry(self.key).and_modify(|count| *count -= 1);
        state.seats.retain(|_, count| *count > 0);
        self.daemon.alarm.wake();
    }
}
