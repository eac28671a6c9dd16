//! Keeps a run within its ceilings on time, memory, processes, disk growth and requests.

pub mod cgroup;
mod disks;
mod meter;
mod watch;

pub use watch::Watch;
