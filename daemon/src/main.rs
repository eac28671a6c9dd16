//! `wardend`: the service that owns runs, cards and the journal, and its administration.

mod access;
mod admin;
mod approvers;
mod bus;
mod caller;
mod cards;
mod cli;
mod config;
mod devices;
mod elevation;
mod helpers;
mod housekeeping;
mod identity;
mod journal;
mod parts;
mod phone;
mod runs;
mod server;
mod service;
mod slots;
mod storage;
mod util;

use std::process::ExitCode;

use clap::Parser;
use warden_protocol::exit;

use crate::cli::{Cli, Command};
use crate::util::log;

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve { check: true, .. } => parts::check_system_files().map(|()| 0),
        Command::Serve { user, detach, .. } => service::serve(user, detach).map(|()| 0),
        Command::Status { json } => admin::status(json),
        Command::Reload { json } => admin::reload(json),
        Command::Acknowledge { json } => admin::acknowledge(json),
        Command::Metrics { http } => admin::metrics(http),
        Command::Halt {
            lift: true, json, ..
        } => admin::lift_halt(json),
        Command::Halt { message, json, .. } => admin::halt(message, json),
        Command::RotateKey { json } => admin::rotate_key(json),
        Command::Pair(options) => admin::pair(options),
        Command::App { action } => admin::app(action),
        Command::Devices { action, json } => admin::devices(action, json),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        log(format_args!("{error:#}"));
        exit::FAILURE
    }))
}
