//! `wardend`: the service that owns runs, cards and the journal, and its administration.

mod admin;
mod cards;
mod gates;
mod helper;
mod recorder;
mod rules;
mod runs;
mod service;
mod session;
mod state;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use warden_protocol::exit;

/// warden's service: it keeps the runs, their cards and the journal.
#[derive(Parser)]
#[command(name = "wardend", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve every user (as root), or just the caller
    Serve {
        /// Serve just the caller, even as root
        #[arg(long)]
        user: bool,
        /// Go into the background once ready, and exit when idle, as `warden` starts it
        #[arg(long, requires = "user")]
        detach: bool,
    },
    /// Show the mode, the runs, the waiting cards and the state of the journal
    Status {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Read the policy files again, for live runs too; a bad file keeps the last good policy
    Reload {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Become the gate of one run; only the service starts this
    #[command(hide = true)]
    Gate,
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve { user, detach } => service::serve(user, detach).map(|()| 0),
        Command::Status { json } => admin::status(json),
        Command::Reload { json } => admin::reload(json),
        Command::Gate => helper::become_gate().map(|()| 0),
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
