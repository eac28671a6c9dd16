//! A process, told apart from any later one with the same id.

use serde::{Deserialize, Serialize};
use warden_sys::{Pid, procfs};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: Pid,
    started: u64,
}

impl Identity {
    /// `None` if the process has ended.
    pub fn of(pid: Pid) -> Option<Self> {
        let process = procfs::stat(pid).ok()?;
        if process.is_zombie {
            return None;
        }
        Some(Self {
            pid,
            started: process.started,
        })
    }

    pub fn is_alive(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    /// Whether `pid` names this very process now.
    pub fn is(self, pid: Pid) -> bool {
        self.pid == pid && self.is_alive()
    }
}
