//! Hands the commands for contracts, MCP and the doctor to the program that has them.

use std::env::args_os;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Subcommand;
use warden_protocol::{places, text};

use crate::cli::Extra;

/// Whether the command line is one of those commands, or `warden help` for one.
pub fn is_wanted() -> bool {
    let mut words = args_os().skip(1);
    let name = match words.next() {
        Some(first) if first == "help" => words.next(),
        first => first,
    };
    name.is_some_and(|name| name.to_str().is_some_and(Extra::has_subcommand))
}

/// Becomes that program, with the same arguments. It returns only with an error.
pub fn exec() -> Result<u8> {
    let program = places::helper(places::EXTRAS)?;
    let error = Command::new(&program).args(args_os().skip(1)).exec();
    Err(error).with_context(|| format!("cannot run {}", text::path(&program)))
}
