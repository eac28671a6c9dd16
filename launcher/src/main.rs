//! `warden`: the command line, the ordered launch and the terminal. It is never privileged.

mod cli;
mod commands;
mod extras;
mod harness;
mod masks;
mod run;
mod trust;

use std::process::ExitCode;

use clap::Parser;
use warden_client::output::{exit_code, print};
use warden_protocol::{exit, places};

use crate::cli::{Cli, Command};

fn list_helpers() -> anyhow::Result<u8> {
    print(places::HELPERS.join("\n"))?;
    Ok(0)
}

fn print_protocol() -> anyhow::Result<u8> {
    print(warden_protocol::VERSION)?;
    Ok(0)
}

fn main() -> ExitCode {
    if extras::is_wanted() {
        return exit_code(extras::exec(), exit::FAILURE);
    }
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
        Command::Deny {
            id,
            message,
            output,
            ..
        } => (commands::approve::deny(id, message, output), exit::FAILURE),
        Command::Status { output } => (commands::status::status(output), exit::FAILURE),
        Command::Review(options) => (commands::review::review(options), exit::FAILURE),
        Command::Checkpoint(options) => (commands::checkpoint::checkpoint(options), exit::FAILURE),
        Command::Pause(options) => (commands::runs::pause(options), exit::FAILURE),
        Command::Resume(options) => (commands::runs::resume(options), exit::FAILURE),
        Command::Why { run, output } => (commands::why::why(run, output), exit::FAILURE),
        Command::Diff(options) => (commands::diff::diff(options), exit::FAILURE),
        Command::Undo(options) => (commands::undo::undo(&options), exit::FAILURE),
        Command::Apply(options) => (commands::apply::apply(&options), exit::FAILURE),
        Command::Discard(options) => (commands::layers::discard(options), exit::FAILURE),
        Command::Runs { all, output } => (commands::runs::list(all, output), exit::FAILURE),
        Command::Stop { run, output, .. } => (commands::runs::stop(run, output), exit::FAILURE),
        Command::Policy(command @ cli::Policy::Draft(_)) => {
            (commands::policy::policy(command), exit::GUARD_FAILED)
        }
        Command::Policy(command) => (commands::policy::policy(command), exit::FAILURE),
        Command::Audit(options) => (commands::audit::audit(options), exit::INTERNAL),
        Command::Extra(_) => (extras::exec(), exit::FAILURE),
        Command::Guarded => (commands::guarded::serve(), exit::GUARD_FAILED),
        Command::Hook { harness } => (harness::hook(&harness), harness::BLOCK),
        Command::Setup(options) => (harness::setup(&options), exit::FAILURE),
        Command::Probe => (run::probe(), exit::FAILURE),
        Command::Helpers => (list_helpers(), exit::FAILURE),
        Command::Protocol => (print_protocol(), exit::FAILURE),
    };
    exit_code(result, on_error)
}
