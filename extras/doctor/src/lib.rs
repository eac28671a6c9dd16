//! Reads this machine, finds symptoms in the readings by plain rules, and works out which actions can help.
//! It changes nothing, and needs no privilege.

mod code;
pub mod collectors;
mod complaint;
mod diagnosis;
mod disk;
mod findings;
mod fit;
mod link;
mod machine;
mod monitor;
mod needs;
mod parameters;
mod probe;
mod resolvers;
mod rows;
mod service;
mod settings;
mod symptoms;

pub use code::Code;
pub use complaint::Complaint;
pub use diagnosis::{Candidate, Diagnosis, RuledOut};
pub use machine::Machine;
pub use monitor::{Measured, Monitor, Reading, Status};
pub use rows::rows;
pub use service::History;
pub use settings::{Endpoint, Settings};
pub use symptoms::Symptom;
