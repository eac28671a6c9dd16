//! The daemon's use of the journal, whose format is in the crate `warden-journal`.

pub mod counters;
mod journald;
mod monitor;
mod names;
mod notes;
mod quota;
mod reading;
mod recorder;

pub use self::journald::Journald;
pub use self::monitor::Monitor;
pub use self::notes::record_note;
pub use self::quota::NOTICE as QUOTA_NOTICE;
pub use self::reading::Reader;
pub use self::recorder::Recorder;
