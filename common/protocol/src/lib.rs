//! Every type that crosses a process boundary, and the framing that carries it.
//!
//! Paths and arguments are bytes. Only the launcher and the gate see them as such: what reaches the
//! daemon has been through [`text`], so the process that runs as root handles nothing but text.

mod briefing;
mod card;
mod changes;
mod channel;
mod check;
mod client;
mod control;
pub mod daemon;
pub mod elevation;
mod event;
mod journal;
mod link;
pub mod machine_name;
pub mod mask;
mod message;
pub mod phone;
pub mod places;
mod resources;
mod setup;
pub mod text;
pub mod web;

pub use briefing::{Briefing, Proposal, Undo};
pub use card::*;
pub use changes::*;
pub use channel::*;
pub use check::*;
pub use client::*;
pub use control::*;
pub use event::*;
pub use journal::*;
pub use link::*;
pub use message::*;
pub use resources::*;
pub use setup::*;

/// Both ends of a connection must speak this version. Raise it when a message or a gate's notes change so that an
/// earlier build cannot read them: the installer then knows that it cannot carry live runs over.
pub const VERSION: u32 = 2;

/// The process names of a run's two helpers. The daemon takes no requests from them or from beneath them.
pub const GATE_NAME: &std::ffi::CStr = c"warden-gate";
pub const KEEPER_NAME: &std::ffi::CStr = c"warden-keeper";

/// The exit statuses that scripts rely on.
pub mod exit {
    pub const FAILURE: u8 = 1;
    pub const ASK: u8 = 10;
    pub const DECLINED: u8 = 11;
    pub const DENY: u8 = 16;
    pub const NO_TERMINAL: u8 = 17;
    pub const INTERNAL: u8 = 19;
    pub const JOURNAL_BROKEN: u8 = 22;
    pub const OUT_OF_TIME: u8 = 124;
    pub const GUARD_FAILED: u8 = 125;
    pub const REFUSED: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
    /// As if by `SIGKILL`.
    pub const OVER_CEILING: u8 = 137;
    /// As if by `SIGPIPE`.
    pub const READER_LEFT: u8 = 141;

    /// The status with which the helper program `name` ends. An error is first written to standard error.
    pub fn of_helper(name: &str, result: anyhow::Result<()>) -> std::process::ExitCode {
        use std::io::Write;
        let Err(error) = result else {
            return std::process::ExitCode::SUCCESS;
        };
        // Unlike `eprintln!`, this survives a closed standard error.
        let _ = writeln!(std::io::stderr(), "{name}: {error:#}");
        FAILURE.into()
    }
}
