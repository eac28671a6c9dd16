//! The life of a run, from its launch to its last process.

mod activity;
mod calls;
mod control;
mod descriptors;
mod halt;
mod lifecycle;
mod mailbox;
mod record;
mod registry;
mod run;

pub use self::calls::{call_gates, flush_gates};
pub use self::halt::Halt;
pub use self::lifecycle::Lifecycle;
pub use self::registry::Runs;
pub use self::run::{GateCheck, LiveRun};
