//! Who is asking, as the kernel describes them.

use warden_protocol::{Account, GATE_NAME, KEEPER_NAME, text};
use warden_sys::socket::Peer;
use warden_sys::{Pid, creds, process, procfs};

pub const ROOT: u32 = 0;
/// The most bytes that are kept of one text from a client.
const MAX_TEXT: usize = 2 * text::MAX_SHOWN;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Socket,
    Bus,
}

/// Where a process stands in the process tree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ancestry {
    OutsideRuns,
    /// It is the gate or the keeper of a run, or descends from one. The run may be another daemon's.
    InsideRun,
    /// It has ended, or is in a namespace that hides it.
    Unknown,
}

#[derive(Clone)]
pub struct Caller {
    pub peer: Peer,
    pub transport: Transport,
    pub ancestry: Ancestry,
}

impl Ancestry {
    fn of(pid: Pid) -> Self {
        let mut ancestry = Self::Unknown;
        for process in procfs::lineage(pid) {
            if process.name == GATE_NAME.to_bytes() || process.name == KEEPER_NAME.to_bytes() {
                return Self::InsideRun;
            }
            ancestry = Self::OutsideRuns;
        }
        ancestry
    }
}

impl Caller {
    pub fn new(peer: Peer, transport: Transport) -> Self {
        Self {
            ancestry: Ancestry::of(peer.pid),
            peer,
            transport,
        }
    }

    /// The daemon itself, acting on a signal.
    pub fn ourselves() -> Self {
        let peer = Peer {
            pid: process::own_id(),
            uid: own_uid(),
            gid: rustix::process::getegid().as_raw(),
            groups: Vec::new(),
        };
        Self::new(peer, Transport::Socket)
    }

    pub fn is_root(&self) -> bool {
        self.peer.uid == ROOT
    }

    /// Whether it may see and act on what belongs to `uid`.
    pub fn owns(&self, uid: u32) -> bool {
        self.peer.uid == uid || self.is_root()
    }

    pub fn describe(&self) -> String {
        let Peer { uid, pid, .. } = self.peer;
        format!("{}, uid {uid}, pid {pid}", creds::name_of(uid))
    }

    pub fn account(&self) -> Account {
        Account {
            uid: self.peer.uid,
            gid: self.peer.gid,
            groups: self.peer.groups.clone(),
        }
    }
}

/// The user as whom the daemon runs.
pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Makes a client's text safe to show and to store.
pub fn sanitize(sent: String) -> String {
    text::shortened(text::visible(sent), MAX_TEXT)
}
