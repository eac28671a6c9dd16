//! The run's files: the one view of them, how a file call is read, and the back ends that guard them.

mod account;
pub mod backend;
pub mod broker;
mod caller;
mod calls;
pub mod isolated;
pub mod kernel;
mod outcome;
mod place;
mod resolve;
pub mod view;
