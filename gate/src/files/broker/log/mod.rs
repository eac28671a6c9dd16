//! The change log: what each path held before the run changed it, for undo. It has no say in any verdict.

mod recorder;
mod retention;
mod selection;
mod state;

pub use recorder::{Loss, Recorder};
pub use state::{ChangeLog, OpenLog};
