//! The protected files that their programs rewrite in ordinary work, and that are therefore judged by content.

mod role;
mod rules;
mod verdicts;

pub use role::Role;
pub(crate) use rules::{ContentRule, MAX_SHOWN_SETTINGS};
