//! The run's files: the one view of them, and the back ends that guard them.

pub mod backend;
pub mod broker;
pub mod kernel;
pub mod view;
