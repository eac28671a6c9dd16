//! The journal: JSON Lines, each entry chained to the last by SHA-256, each write signed with Ed25519.
//!
//! `docs/journal.md` gives the format.

pub mod alerts;
mod anchor;
mod atomic;
mod chain;
mod files;
mod health;
mod keys;
mod proofs;
mod reader;
mod search;
mod signer;
pub mod signing;
mod summary;
mod sync;
mod writer;

use warden_protocol::{Details, Event, EventName, Status};

pub use anchor::project_anchor;
pub use atomic::replace;
pub use keys::{OwnKey, own_key};
pub use reader::read;
pub use search::{history, recall};
pub use summary::summarize;
pub use sync::{PendingSync, Synced};
pub use writer::{Journal, Limits};

/// The version of the format, in each entry and in the head.
const FORMAT: u32 = 1;
/// The longest entry, in bytes.
const MAX_LINE: u64 = 1 << 20;

/// The entry for something that was found wrong with the journal's own files.
fn finding(event: EventName, reason: String) -> Event {
    Event::now(
        event,
        Status::Failed,
        Details {
            reason: Some(reason),
            ..Details::default()
        },
    )
}
