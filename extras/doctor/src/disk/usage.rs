//! How full a file system is, and when that is too full.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use warden_protocol::text;

use super::mounts::Mount;
use crate::Machine;

const FULL_SHARE: f64 = 0.92;
/// With more than this free, no share is too high.
const ENOUGH_BYTES: u64 = 12_000_000_000;
const ENOUGH_INODES: u64 = 100_000;
/// The unit of `st_blocks`.
const BLOCK: u64 = 512;

#[derive(Serialize, Deserialize)]
pub struct Usage {
    pub name: String,
    pub used_share: f64,
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub used_inodes: u64,
    pub free_inodes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Bytes,
    Inodes,
}

#[derive(Clone, Copy)]
pub struct Shortage {
    pub resource: Resource,
    pub used: u64,
    free: u64,
    /// How much must go for the symptom to end.
    pub excess: u64,
}

impl Resource {
    pub fn taken_by(self, file: &Metadata) -> u64 {
        match self {
            Self::Bytes => file.blocks().saturating_mul(BLOCK),
            Self::Inodes => 1,
        }
    }

    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Bytes => ByteSize(amount).to_string(),
            Self::Inodes => text::counted(amount as usize, "file"),
        }
    }
}

fn share(used: u64, free: u64) -> f64 {
    used as f64 / used.saturating_add(free).max(1) as f64
}

impl Shortage {
    fn of(resource: Resource, used: u64, free: u64, enough: u64) -> Option<Self> {
        if share(used, free) < FULL_SHARE || free > enough {
            return None;
        }
        let allowed = (used.saturating_add(free) as f64 * FULL_SHARE) as u64;
        let excess = used.saturating_sub(allowed).min(enough - free) + 1;
        Some(Self {
            resource,
            used,
            free,
            excess,
        })
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = 100.0 * share(self.used, self.free);
        match self.resource {
            Resource::Bytes => write!(formatter, "is {percent:.0}% full"),
            Resource::Inodes => write!(formatter, "has used {percent:.0}% of its inodes"),
        }
    }
}

impl Usage {
    pub(crate) fn of(machine: &Machine, mount: &Mount) -> Option<Self> {
        let found = rustix::fs::statvfs(machine.path(&mount.point))
            .ok()
            .filter(|found| found.f_blocks > 0)?;
        let used_bytes = found
            .f_blocks
            .saturating_sub(found.f_bfree)
            .saturating_mul(found.f_frsize);
        let free_bytes = found.f_bavail.saturating_mul(found.f_frsize);
        Some(Self {
            name: text::path(&mount.point),
            used_share: share(used_bytes, free_bytes),
            used_bytes,
            free_bytes,
            used_inodes: found.f_files.saturating_sub(found.f_ffree),
            free_inodes: found.f_ffree,
        })
    }

    pub fn shortage(&self) -> Option<Shortage> {
        Shortage::of(
            Resource::Bytes,
            self.used_bytes,
            self.free_bytes,
            ENOUGH_BYTES,
        )
        .or(Shortage::of(
            Resource::Inodes,
            self.used_inodes,
            self.free_inodes,
            ENOUGH_INODES,
        ))
    }
}
