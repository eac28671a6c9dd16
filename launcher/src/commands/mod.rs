//! The commands other than `run`.

pub mod apply;
pub mod approve;
pub mod audit;
mod audit_summary;
mod changes;
pub mod check;
pub mod checkpoint;
pub mod diff;
mod draft;
pub mod guarded;
mod history;
pub mod layers;
mod missing;
pub mod policy;
mod recorded;
pub mod review;
pub mod runs;
pub mod status;
pub mod undo;
mod volumes;
pub mod why;
