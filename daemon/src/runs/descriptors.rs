//! The descriptors by which a run outlives its daemon and its gate.
//!
//! While anyone holds a run's listener its calls wait, and while anyone holds its lifeline its keeper
//! lets it live. The system daemon holds both, and systemd holds them for the next daemon.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::net::SendFlags;
use warden_sys::{manager, process, procfs};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Listener,
    Lifeline,
    Setup,
    Notes,
}

/// How the link of each descriptor in `/proc` begins.
const LINKS: [(&str, Role); 4] = [
    ("anon_inode:seccomp", Role::Listener),
    ("socket:", Role::Lifeline),
    ("/memfd:warden-setup ", Role::Setup),
    ("/memfd:warden-notes ", Role::Notes),
];

fn role_of(fd: &OwnedFd) -> Option<Role> {
    let link = procfs::link(process::own_id(), &format!("fd/{}", fd.as_raw_fd())).ok()?;
    let (_, role) = LINKS
        .iter()
        .find(|(start, _)| link.starts_with(start.as_bytes()))?;
    Some(*role)
}

/// Those that a launcher sends.
pub struct LaunchDescriptors {
    listener: OwnedFd,
    /// Writing to it stops the run. When its last copy closes, the keeper kills the run.
    pub lifeline: OwnedFd,
    setup: OwnedFd,
}

impl LaunchDescriptors {
    /// Fails for any other sort of file, which could block whoever reads it.
    pub fn check([listener, lifeline, setup]: [OwnedFd; 3]) -> Result<Self> {
        ensure!(
            role_of(&listener) == Some(Role::Listener)
                && role_of(&lifeline) == Some(Role::Lifeline)
                && role_of(&setup) == Some(Role::Setup)
                && rustix::fs::fcntl_get_seals(&setup).is_ok(),
            "a launch must carry a listener, a lifeline and a setup"
        );
        Ok(Self {
            listener,
            lifeline,
            setup,
        })
    }
}

pub struct Descriptors {
    launch: LaunchDescriptors,
    notes: OwnedFd,
}

impl Descriptors {
    pub fn new(launch: LaunchDescriptors) -> Result<Self> {
        let notes = warden_sys::ledger::create()?;
        Ok(Self { launch, notes })
    }

    /// Sorts the descriptors that systemd hands back in any order. `None` if one is missing.
    pub fn from_systemd(stored: Vec<OwnedFd>) -> Option<Self> {
        let mut by_role = HashMap::new();
        for fd in stored {
            if let Some(role) = role_of(&fd) {
                by_role.insert(role, fd);
            }
        }
        Some(Self {
            launch: LaunchDescriptors {
                listener: by_role.remove(&Role::Listener)?,
                lifeline: by_role.remove(&Role::Lifeline)?,
                setup: by_role.remove(&Role::Setup)?,
            },
            notes: by_role.remove(&Role::Notes)?,
        })
    }

    pub fn store_in_systemd(&self, run: &str) -> Result<()> {
        let launch = &self.launch;
        let all = [
            &launch.listener,
            &launch.lifeline,
            &launch.setup,
            &self.notes,
        ];
        manager::store(run, &all.map(AsFd::as_fd))
            .context("systemd does not take the run's descriptors")
    }

    pub fn for_gate(&self) -> [BorrowedFd<'_>; 3] {
        [&self.launch.listener, &self.launch.setup, &self.notes].map(AsFd::as_fd)
    }

    /// Asks the keeper to end the run. It cannot fail but for a keeper that has gone.
    pub fn request_stop(&self) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let _ = rustix::net::send(&self.launch.lifeline, b"s", flags);
    }
}
