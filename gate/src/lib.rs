//! The gate: serves the trapped calls of one run from its own copy of the policy.
//!
//! `start` builds its parts, and `dispatcher` hands each call to one of them. Each part owns its state, and holds
//! references to the parts that it uses.

mod addresses;
mod approvals;
mod attempt;
mod ceilings;
mod checkpoints;
mod commands;
mod connect;
mod containers;
mod controls;
mod databases;
mod debuggers;
mod diagnostics;
mod dispatcher;
mod familiar;
mod files;
mod git;
mod grant_store;
mod harness;
mod inbox;
mod inside;
mod interruptions;
mod ipc;
mod keeper;
mod learning;
mod link;
mod net;
pub mod notes;
mod outreach;
mod pause;
mod policy_files;
mod program;
mod programs;
mod question;
mod receivers;
mod reporter;
mod rules;
mod run;
mod secrets;
mod sends;
pub mod service;
mod shield;
mod signals;
mod sockets;
mod start;
mod support;
mod tracer;
pub mod traps;
mod variables;
mod workers;

pub use ceilings::cgroup;
pub use net::{Namespace, PROXY};
pub use rules::Origin;
pub use start::{GateArgs, serve};
