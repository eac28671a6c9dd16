//! The gate's part in git's work: whose work a command discards, what a push may send, and the owner's ssh and signatures.

mod errands;
mod hook_stashes;
mod intents;
mod outside;
mod own_work;
pub mod pushes;
mod signing;
mod ssh;

pub use errands::Errand;
pub use hook_stashes::HookStashes;
pub use intents::Intents;
pub use own_work::OwnWork;
