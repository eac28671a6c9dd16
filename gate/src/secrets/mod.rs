//! The real values that a run is shown placeholders for, and the processes that have been given them after all.

mod confidants;
mod direnv;
mod store;
mod traces;
mod uncommitted;

pub use confidants::Confidants;
pub use store::{Secrets, Shown};
pub use traces::Traces;
