//! The gate's part in judging database clients and migration tools.
//!
//! `input` reads a held client's SQL ahead. Which server a command means is not guessed from its options and settings
//! files. While the run has a database of its own (`own_servers`), the question waits until the command connects to
//! another (`postponed`).

mod input;
mod own_servers;
mod postponed;

pub use input::Client;
pub use own_servers::OwnServers;
pub use postponed::Postponed;
