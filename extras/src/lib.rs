//! The commands that a run does not need: contracts with their workflows, recipes and templates, the MCP server, and the doctor.
//! They are a program of their own, so that `warden` links no HTTP client and no MCP library. It has no privilege.

mod cli;
mod contract;
mod doctor;
mod generate;
mod http;
mod mcp;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use warden_client::output::exit_code;
use warden_protocol::exit;

use crate::cli::{Cli, Command};

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Contract(action) => contract::contract(action),
        Command::Workflow(action) => contract::workflow(action),
        Command::Recipe(options) => contract::recipes::recipe(options),
        Command::Template(options) => contract::templates::template(options),
        Command::Mcp(action) => mcp::serve(action),
        Command::Doctor(options) => doctor::doctor(options),
        Command::Elevate(options) => doctor::elevate::elevate(options),
        Command::Generate { share } => generate::generate(&Cli::command(), &share),
    };
    exit_code(result, exit::FAILURE)
}
