//! The command line.

mod approve;
mod audit;
mod changes;
mod check;
mod harness;
mod policy;
mod run;

use clap::{Parser, Subcommand};
use warden_client::args::Output;

pub use self::approve::*;
pub use self::audit::*;
pub use self::changes::*;
pub use self::check::*;
pub use self::harness::*;
pub use self::policy::*;
pub use self::run::*;

/// Leave a coding agent working unattended: ordinary work goes ahead, and what cannot be undone waits for you.
#[derive(Parser)]
#[command(
    name = "warden",
    version,
    after_help = "Start with `warden run -- claude` in a project's folder, and look at `warden review` afterwards."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command under the guard
    #[command(
        after_help = "At a ceiling the run is paused and you are asked; `none` lifts one.\n\n\
            Exits with the command's status, 126 if it was refused, 127 if it was not found, 125 if the guard failed, \
            124 if it ran out of time, and 137 if it was ended at another ceiling."
    )]
    Run(Run),
    /// Show what is running, what waits for you, and what needs attention
    Status {
        #[command(flatten)]
        output: Output,
    },
    /// Go over a run: what it did and changed, its questions, refusals and usage
    Review(Review),
    /// Say yes to a card; with no ID, wait for cards and answer them here
    Approve(Approve),
    /// Say no to a card
    Deny {
        /// The card
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// Every card of yours
        #[arg(long, conflicts_with = "id")]
        all: bool,
        /// A sentence for the agent, such as what to do instead
        #[arg(long, short, value_name = "TEXT")]
        message: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Show what a run changed
    Diff(Diff),
    /// Put back what a run changed, or go back to a checkpoint
    #[command(
        after_help = "Exits 11 if you decline, 17 if there is no terminal to ask on, and 1 if a path was edited outside the run."
    )]
    Undo(Undo),
    /// Take an isolated run's work into your files
    #[command(
        after_help = "Exits 11 if you decline, 17 if there is no terminal to ask on, and 1 on a conflict."
    )]
    Apply(Apply),
    /// Drop what a run has left: an isolated run's layer, and the volumes of its containers
    Discard(Discard),
    /// Mark this moment of a run, or list the moments that it can go back to
    Checkpoint(Checkpoint),
    /// Explain what a run was refused, and how to allow it
    Why {
        /// The run [default: the last one in this workspace]
        run: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// List the active runs, with what they use
    Runs {
        /// List the ended ones too
        #[arg(long, short)]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Hold a run still, with all its processes
    Pause(LiveRun),
    /// Let a paused run go on
    Resume(LiveRun),
    /// End a run with all its processes
    Stop {
        /// The run
        #[arg(required_unless_present = "all")]
        run: Option<String>,
        /// Every run of yours
        #[arg(long, conflicts_with = "run")]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Give the verdict on a command, file or URL, and do nothing
    #[command(after_help = "Exits 0 for allow, 10 for ask and 16 for deny.")]
    Check(Check),
    /// Show, check, draft or trust the policy
    #[command(subcommand)]
    Policy(Policy),
    /// Add warden's hook to a harness's settings
    Setup(Setup),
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
        /// The harness, by the name or the file of its profile
        harness: std::path::PathBuf,
    },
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
