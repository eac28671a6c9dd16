//! What a run's containers may reach beyond the run.

mod reach;
mod verdicts;

pub use reach::{Reach, Thing};
