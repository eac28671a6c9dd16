//! File systems: how full each is, what fills it, and how much of that an action would free.

mod contents;
mod mounts;
mod reclaim;
mod tmpfiles;
mod usage;
mod walk;

pub use self::contents::findings;
pub use self::mounts::Mounts;
pub use self::reclaim::{Gain, gain};
pub use self::usage::Usage;
pub use self::walk::FullDisk;
