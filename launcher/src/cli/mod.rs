//! The command line.

mod approve;
mod audit;
mod changes;
mod check;
mod harness;
mod policy;

use std::ffi::OsString;

use clap::{Args, Parser, Subcommand, ValueEnum};
use warden_client::args::{Choice, Output};

pub use self::approve::*;
pub use self::audit::*;
pub use self::changes::*;
pub use self::check::*;
pub use self::harness::*;
pub use self::policy::*;

/// Leave a coding agent working unattended: ordinary work goes ahead, and what cannot be undone waits for you.
#[derive(Parser)]
#[command(name = "warden", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command under the guard
    #[command(
        after_help = "Exits with the command's status, 126 if it was refused, 127 if it was not found, and 125 if the guard failed."
    )]
    Run(Run),
    /// Give the verdict on a command, file or URL, and do nothing
    #[command(after_help = "Exits 0 for allow, 10 for ask and 16 for deny.")]
    Check(Check),
    /// Say yes to a card; with no ID, wait for cards and answer them here
    Approve(Approve),
    /// Say no to a card
    Deny {
        /// The card
        id: String,
        #[command(flatten)]
        output: Output,
    },
    /// Explain what a run was refused, and how to allow it
    Why {
        /// The run [default: the last one in this workspace]
        run: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Show what a run changed
    Diff(Diff),
    /// Put back what a run changed
    #[command(
        after_help = "Exits 11 if you decline, 17 if there is no terminal to ask on, and 1 if a path was edited outside the run."
    )]
    Undo(Undo),
    /// List the active runs
    Runs {
        /// List the ended ones too
        #[arg(long, short)]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
    /// End a run with all its processes
    Stop {
        /// The run
        run: String,
        #[command(flatten)]
        output: Output,
    },
    /// Show, check, draft or trust the policy
    #[command(subcommand)]
    Policy(Policy),
    /// Verify, search or export the journal
    Audit(Audit),
    #[command(flatten)]
    Extra(Extra),
    /// Run one contract for another warden process
    #[command(hide = true)]
    Guarded,
    /// Judge the tool call on standard input, as a harness's hook
    #[command(
        after_help = "Exits 0 in silence for no objection, and otherwise 2 with the reason on standard error."
    )]
    Hook {
        /// Whose protocol to speak
        #[arg(value_enum, ignore_case = true)]
        harness: Harness,
    },
    /// Add warden's hook to a harness's settings
    Setup(Setup),
    /// Check that this kernel has all that a run needs; the installer uses this
    #[command(hide = true)]
    Probe,
    /// List the helper programs; the installer uses this
    #[command(hide = true)]
    Helpers,
    /// Print the version of the protocol between warden's programs; the installer uses this
    #[command(hide = true)]
    Protocol,
}

// These only fill the list in `warden --help`. Their options are in extras/src/cli.rs.
#[derive(Subcommand)]
pub enum Extra {
    /// Approve one exact command, and run it within its bounds
    Contract,
    /// Check or run several steps under one approval
    Workflow,
    /// Find, write and share recipes, which `contract run --recipe` runs
    Recipe,
    /// Check and explain templates, which `contract run --template` runs
    Template,
    /// Offer checks and contracts to an agent over MCP
    Mcp,
    /// Look for faults in this machine, and propose repairs
    Doctor,
    /// Ask for one listed action to be done as root
    Elevate,
    /// Write the manual pages and shell completions of both programs; the installer uses this
    #[command(hide = true)]
    Generate,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub choice: Choice,
    /// How files are guarded
    #[arg(long, value_enum, default_value_t = Files::Brokered)]
    pub files: Files,
    /// Deny whatever would ask
    #[arg(long)]
    pub non_interactive: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Files {
    /// Through the gate: protected paths, cards for files, and undo
    Brokered,
    /// By the kernel alone: native speed, and the workspace is open as a whole
    Kernel,
}
