//! Masked files. A run reads one with a placeholder for each secret, and what it writes gets the real values back.
//!
//! A reader for each [`Format`] finds the fields, `secrets` says which of their bytes are secret, and the [`Vault`]
//! swaps those for placeholders and back.

mod assignments;
mod field;
mod format;
mod placeholder;
mod recipients;
mod rules;
mod secrets;
mod sign_in;
mod structured;
#[cfg(test)]
mod tests;
mod unmask;
mod vault;

pub use self::recipients::is_kept_for;
pub use self::sign_in::Renewal;
pub use format::Format;
pub use secrets::{MAX_MASKED, holds_no_secret};
pub(crate) use unmask::UnmaskRule;
pub use vault::{Lesson, Slot, Vault};
