//! What the launcher and its keeper tell each other.

use serde::{Deserialize, Serialize};
use warden_protocol::GateFeatures;
use warden_sys::Pid;

/// From the keeper, or the process that it starts, to the launcher.
#[derive(Serialize, Deserialize)]
pub enum KeeperReport {
    /// The run's first process is confined. Carries the listener and the lifeline.
    Confined(Pid),
    Failed(String),
    /// The command was stopped by this signal.
    Stopped(i32),
    Ended {
        status: u8,
        signal: Option<i32>,
        lingering: bool,
        stop: Option<Stop>,
    },
    GuardLost,
}

/// Why warden has ended a run.
#[derive(Clone, Serialize, Deserialize)]
pub enum Stop {
    Owner,
    Ceiling { status: u8, reason: String },
}

/// From the launcher to the keeper.
#[derive(Serialize, Deserialize)]
pub enum KeeperRequest {
    Start(GateFeatures),
    /// Make the command the foreground job of its pty.
    Foreground,
    /// The command has been sent a signal to end, which it cannot heed while it is paused.
    Interrupted,
}
