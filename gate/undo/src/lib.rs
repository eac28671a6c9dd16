//! Undo: what each path was before a run first changed it, what the run left, and the way back.
//!
//! A gate writes a run's record through a [`Saver`]. An undo writes one of its own in the same way, and so
//! can be undone.

mod builds;
pub mod content;
mod copies;
mod database;
mod diff;
mod doubt;
mod dropped;
mod eviction;
mod folder;
mod header;
mod holders;
mod intervals;
mod log;
mod open_databases;
mod originals;
mod outcome;
mod plan;
mod planner;
mod preview;
mod record;
mod renamed;
mod restore;
mod rewind;
mod saver;
mod scan;
mod since;
mod stamp;
mod state;
mod store;
mod thinning;
mod tree;
mod watch;
mod writers;

pub use diff::{DiffOptions, SECRET, Side, patch, remark};
pub use dropped::{Cause, DropList, Dropped};
pub use header::{Header, Undoes};
pub use outcome::Summary;
pub use plan::Plan;
pub use record::Record;
pub use rewind::{Planned, Rewind, Unfinished};
pub use saver::Saver;
pub use since::start_checkpoint;
pub use stamp::{Aspect, Time, is_racy};
pub use state::{Bytes, Kind, State, read};
pub use store::Store;
pub use thinning::{least_missed, quota};
pub use tree::{Tree, split};
pub use watch::Backlog;
