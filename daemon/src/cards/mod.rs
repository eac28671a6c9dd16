//! Questions that wait for the owner, and the answers to them.
//!
//! Each card has a lock of its own in the [`CardStore`]. Whoever asks, answers or expires a card holds that lock
//! while the journal and the card's file are written, so each such step happens whole and once, and a slow
//! disk holds up no other card.

mod answers;
mod audience;
mod card;
mod deadline;
mod expiry;
mod history;
mod limits;
mod listing;
mod questions;
mod receipts;
mod rule_writer;
mod store;
mod subscribers;
mod waiter;

pub use self::answers::{Answers, Attribution};
pub use self::audience::Audience;
pub use self::expiry::Expiry;
pub use self::history::{History, LENGTH as HISTORY_LENGTH};
pub use self::listing::Listing;
pub use self::questions::Questions;
pub use self::store::CardStore;
pub use self::waiter::Asker;
