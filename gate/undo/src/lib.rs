//! Undo: what each path was before a run first changed it, what the run left, and the way back.
//!
//! A gate writes a run's record through a [`Saver`]. An undo writes one of its own in the same way, and so
//! can be undone.

mod builds;
mod content;
mod copies;
mod database;
mod doubt;
mod dropped;
mod eviction;
mod folder;
mod header;
mod holders;
mod log;
mod outcome;
mod plan;
mod planner;
mod record;
mod renamed;
mod restore;
mod saver;
mod scan;
mod stamp;
mod state;
mod store;
mod tree;
mod watch;
mod writers;

pub use doubt::Doubt;
pub use dropped::{Cause, DropList, Dropped};
pub use header::{Header, Undoes};
pub use holders::Held;
pub use outcome::{Effect, Outcome, Summary};
pub use plan::{Edited, Plan, Step};
pub use record::Record;
pub use saver::Saver;
pub use stamp::Aspect;
pub use state::{Kind, State};
pub use store::Store;
pub use tree::Tree;
pub use watch::Backlog;
