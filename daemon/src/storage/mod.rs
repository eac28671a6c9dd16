//! The daemon's files, other than the journal.

pub mod durable;
pub mod ownership;
mod records;

pub use self::records::RecordFolder;
