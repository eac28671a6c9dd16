//! The part of `warden`'s command line that this program has.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::contract::cli as contract;

/// The commands that `warden` hands to warden-extras
#[derive(Parser)]
#[command(name = "warden", bin_name = "warden", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Approve one exact command, and run it within its bounds
    #[command(subcommand)]
    Contract(contract::Contract),
    /// Check or run several steps under one approval
    #[command(subcommand)]
    Workflow(contract::Workflow),
    /// Find, write and share recipes, which `contract run --recipe` runs
    Recipe(contract::Recipes),
    /// Check and explain templates, which `contract run --template` runs
    Template(contract::Templates),
    /// Offer checks and contracts to an agent over MCP
    #[command(subcommand)]
    Mcp(crate::mcp::Mcp),
    /// Look for faults in this machine, and propose repairs
    Doctor(crate::doctor::Options),
    /// Ask for one listed action to be done as root
    #[command(
        after_help = "Exits 16 if it is not listed or not allowed, 11 if it is declined, 10 if nobody is at hand, and 13 if it did not work."
    )]
    Elevate(crate::doctor::elevate::Elevate),
    /// Write the manual pages and shell completions of both programs; the installer uses this
    #[command(hide = true)]
    Generate {
        /// The folder that stands for /usr/share
        share: PathBuf,
    },
}
