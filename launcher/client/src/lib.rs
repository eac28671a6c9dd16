//! What the commands of `warden` and `warden-extras` share: the project that they are given in, their output,
//! the owner's terminal, and requests to the daemon.

pub mod args;
pub mod consult;
pub mod contract_run;
pub mod gate;
pub mod journal;
pub mod kernel;
pub mod output;
pub mod project;
pub mod terminal;
