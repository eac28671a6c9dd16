//! What a run's containers may reach beyond the run.

mod entries;
mod reach;
mod verdicts;

pub(crate) use entries::validate;
pub use reach::{Reach, Thing};
