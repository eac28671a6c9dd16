//! Reads this machine, and finds symptoms in the readings by plain rules. It changes nothing, and needs no privilege.

pub mod collectors;
mod machine;
mod monitor;
mod settings;
mod symptoms;

pub use machine::Machine;
pub use monitor::{Monitor, Reading};
pub use settings::{Endpoint, Settings};
pub use symptoms::Symptom;
