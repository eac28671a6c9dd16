//! The command line. `warden` reads this file too, to write the manual pages and completions.

use clap::{Parser, Subcommand};

/// warden's service: it keeps the runs, their cards and the journal.
#[derive(Parser)]
#[command(name = "wardend", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve every user (as root), or just the caller
    Serve {
        /// Serve just the caller, even as root
        #[arg(long)]
        user: bool,
        /// Go into the background once ready, and exit when idle, as `warden` starts it
        #[arg(long, requires = "user")]
        detach: bool,
        /// Only check that the service would start with the system policy and keys as they are
        #[arg(long, conflicts_with = "user")]
        check: bool,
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
    /// Become the gate of one run, or judge one check; only the service starts this
    #[command(hide = true)]
    Gate,
}
