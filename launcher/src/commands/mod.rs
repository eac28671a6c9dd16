//! The commands other than `run`.

pub mod approve;
pub mod audit;
mod changes;
pub mod check;
pub mod diff;
mod draft;
pub mod guarded;
mod missing;
pub mod policy;
pub mod runs;
pub mod undo;
