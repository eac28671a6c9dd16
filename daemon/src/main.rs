//! `wardend`: the service that owns runs, cards and the journal, and its administration.

mod admin;
mod approvers;
mod bus;
mod caller;
mod cards;
mod cli;
mod custody;
mod elevation;
mod gates;
mod health;
mod journald;
mod outside;
mod phone;
mod quota;
mod recorder;
mod recruits;
mod rounds;
mod rules;
mod runs;
mod service;
mod session;
mod shelf;
mod state;
mod succession;
mod watchers;

use std::process::ExitCode;

use clap::Parser;
use warden_protocol::exit;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve { check: true, .. } => service::examine().map(|_| 0),
        Command::Serve { user, detach, .. } => service::serve(user, detach).map(|()| 0),
        Command::Status { json } => admin::status(json),
        Command::Reload { json } => admin::reload(json),
        Command::Acknowledge { json } => admin::acknowledge(json),
        Command::Pair(options) => admin::pair(options),
        Command::Devices { action, json } => admin::devices(action, json),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        log(format_args!("{error:#}"));
        exit::FAILURE
    }))
}

/// Writes one line to standard error. Unlike `eprintln!`, it survives that being closed.
fn log(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "wardend: {message}");
}
