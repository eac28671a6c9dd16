//! The journal: JSON Lines, each entry chained to the last by SHA-256, each write signed with Ed25519.
//!
//! `docs/journal.md` gives the format.

mod chain;
mod files;
mod proofs;
mod reader;
mod search;
pub mod signing;
mod writer;

pub use files::{own_key, replace};
pub use reader::read;
pub use search::recall;
pub use writer::{Journal, Limits};

/// The version of the format, in each entry and in the head.
const FORMAT: u32 = 1;
/// The longest entry, in bytes.
const MAX_LINE: u64 = 1 << 20;
