//! What a run uses, and the ceilings on that.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    /// In seconds, without those for which the run was paused.
    Time,
    /// In bytes, without the cache of files.
    Memory,
    Processes,
    /// In bytes by which the disks have filled.
    Disk,
    Requests,
}

impl Resource {
    pub const ALL: [Self; 5] = [
        Self::Time,
        Self::Memory,
        Self::Processes,
        Self::Disk,
        Self::Requests,
    ];
}

/// The most of each resource. [`UNLIMITED`] lifts a default.
pub type Ceilings = BTreeMap<Resource, u64>;
pub const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub seconds: u64,
    pub cpu_seconds: u64,
    pub memory: u64,
    pub peak_memory: u64,
    pub processes: u64,
    pub peak_processes: u64,
    pub disk: u64,
    pub requests: u64,
}
