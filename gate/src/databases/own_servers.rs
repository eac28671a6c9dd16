//! The database servers that the run has started, on data that the run has made.
//!
//! Not every server of the run is one: it may have opened the owner's data, or be a tunnel or a pooler.

use std::net::SocketAddr;

use warden_policy::{Facts, paths};
use warden_sys::{Pid, procfs};

use crate::approvals::Approvals;
use crate::net::Net;
use crate::program::link;

/// How a server shows whose data it has. Each of these works in its data folder.
enum Storage {
    /// This file is made with the data, and is never replaced.
    Marked(&'static str),
    /// It may keep no file, and replaces those that it keeps.
    Snapshots,
}

impl Storage {
    fn of(program: &[u8]) -> Option<Self> {
        match program {
            b"postgres" => Some(Self::Marked("PG_VERSION")),
            b"mysqld" | b"mariadbd" => Some(Self::Marked("ibdata1")),
            // Debian's servers are links to their checkers.
            b"redis-server" | b"redis-check-rdb" | b"valkey-server" | b"valkey-check-rdb" => {
                Some(Self::Snapshots)
            }
            _ => None,
        }
    }

    fn is_runs_own(&self, folder: &[u8], facts: &dyn Facts) -> bool {
        let is_snapshot = |name: &[u8]| {
            name.ends_with(b".rdb") || name.ends_with(b".aof") || name == b"appendonlydir"
        };
        match self {
            Self::Marked(name) => facts.is_born_in_run(&paths::join(folder, name.as_bytes())),
            Self::Snapshots => {
                let files = facts.list(folder);
                let mut snapshots = files.iter().filter(|(name, _)| is_snapshot(name));
                // A new folder may hold a file that was moved there.
                let is_new_folder = facts.is_born_in_run(folder);
                snapshots.all(|(name, _)| {
                    is_new_folder && facts.is_born_in_run(&paths::join(folder, name))
                })
            }
        }
    }
}

pub struct OwnServers {
    pub approvals: &'static Approvals,
    pub net: &'static Net,
}

impl OwnServers {
    fn is_own_server(&self, pid: Pid) -> bool {
        let (Ok(file), Ok(folder)) = (link(pid, "exe"), link(pid, "cwd")) else {
            return false;
        };
        Storage::of(paths::name(&file))
            .is_some_and(|storage| storage.is_runs_own(&folder, self.approvals.view.facts()))
    }

    fn processes(&self) -> Vec<Pid> {
        let mut processes = procfs::descendants(self.approvals.run.keeper);
        processes.retain(|pid| self.is_own_server(*pid));
        processes
    }

    /// The TCP addresses of this machine at which the run's own servers serve its own data. A command that connects only to these
    /// raises no card for what it does to a database.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let processes = self.processes();
        let mut addresses = self.net.containers_with_own_data();
        for (address, inode) in self.net.own_listeners().unwrap_or_default() {
            if processes
                .iter()
                .any(|pid| procfs::holds_socket(*pid, inode))
            {
                addresses.push(address);
            }
        }
        addresses
    }

    pub fn hold_socket(&self, inode: u32) -> bool {
        let processes = self.processes();
        processes
            .iter()
            .any(|pid| procfs::holds_socket(*pid, inode))
    }

    pub fn exist(&self) -> bool {
        !self.processes().is_empty() || !self.net.containers_with_own_data().is_empty()
    }
}
