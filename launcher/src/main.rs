//! `warden`: the command line, the ordered launch and the terminal. It is never privileged.

mod cli;
mod commands;
mod consult;
mod contract;
mod doctor;
mod harness;
mod http;
mod mcp;
mod project;
mod run;
mod terminal;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use warden_protocol::exit;

use crate::cli::{Cli, Command};

/// Writes one line of warden's own to standard error. Unlike `eprintln!`, it survives that being closed.
fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("warden: {message}\n").as_bytes());
}

fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        // From `run`, any status below 125 is the command's own.
        Err(error)
            if error.use_stderr()
                && std::env::args_os().nth(1).is_some_and(|word| word == "run") =>
        {
            let _ = error.print();
            return exit::GUARD_FAILED.into();
        }
        Err(error) => error.exit(),
    };
    let (result, on_error) = match command {
        Command::Run(options) => (run::run(options), exit::GUARD_FAILED),
        Command::Check(options) => (commands::check::check(options), exit::DENY),
        Command::Approve(options) => (commands::approve::approve(options), exit::FAILURE),
        Command::Deny { id, output } => (commands::approve::deny(&id, output), exit::FAILURE),
        Command::Why { run, output } => (commands::runs::why(run, output), exit::FAILURE),
        Command::Diff(options) => (commands::diff::diff(options), exit::FAILURE),
        Command::Undo(options) => (commands::undo::undo(options), exit::FAILURE),
        Command::Runs { all, output } => (commands::runs::list(all, output), exit::FAILURE),
        Command::Stop { run, output } => (commands::runs::stop(&run, output), exit::FAILURE),
        Command::Policy(command @ cli::Policy::Draft(_)) => {
            (commands::policy::policy(command), exit::GUARD_FAILED)
        }
        Command::Policy(command) => (commands::policy::policy(command), exit::FAILURE),
        Command::Audit(options) => (commands::audit::audit(options), exit::INTERNAL),
        Command::Contract(action) => (contract::contract(action), exit::FAILURE),
        Command::Workflow(action) => (contract::workflow(action), exit::FAILURE),
        Command::Recipe(options) => (contract::recipes::recipe(options), exit::FAILURE),
        Command::Template(options) => (contract::templates::template(options), exit::FAILURE),
        Command::Mcp(action) => (mcp::serve(action), exit::FAILURE),
        Command::Doctor(options) => (doctor::doctor(options), exit::FAILURE),
        Command::Elevate(options) => (doctor::elevate::elevate(options), exit::FAILURE),
        Command::Guarded => (contract::guarded::serve(), exit::GUARD_FAILED),
        Command::Hook { harness } => (harness::hook(harness), harness::BLOCK),
        Command::Setup(options) => (harness::setup(&options), exit::FAILURE),
        Command::Probe => (run::probe(), exit::FAILURE),
        Command::Helpers => (commands::generate::list_helpers(), exit::FAILURE),
        Command::Generate { share } => (commands::generate::generate(&share), exit::FAILURE),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        // Whoever read our output, such as `head`, has seen enough.
        let reader_left = error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if !reader_left {
            say(format_args!("{error:#}"));
        }
        // The statuses of a run, a check and a hook mean more.
        if reader_left && [exit::FAILURE, exit::INTERNAL].contains(&on_error) {
            exit::READER_LEFT
        } else {
            on_error
        }
    }))
}
