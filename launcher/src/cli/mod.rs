//! The command line.

mod approve;
mod audit;
mod changes;
mod check;
mod policy;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::approve::*;
pub use self::audit::*;
pub use self::changes::*;
pub use self::check::*;
pub use self::policy::*;
use crate::contract::cli as contract;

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
    /// Write the manual pages and shell completions of both programs; the installer uses this
    #[command(hide = true)]
    Generate {
        /// The folder that stands for /usr/share
        share: PathBuf,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args, Default)]
pub struct Choice {
    /// Use this file in place of your own policy
    #[arg(long, value_name = "FILE", global = true)]
    pub policy: Option<PathBuf>,
    /// Add a fragment: a built-in one, one in your `fragments` folder, or a file
    #[arg(long, value_name = "NAME|PATH", global = true)]
    pub profile: Option<PathBuf>,
    /// Add one of the zones in zones.toml
    #[arg(long, value_name = "NAME", global = true)]
    pub zone: Option<String>,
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Harness {
    Claude,
    Codex,
    Gemini,
    Openclaw,
}

#[derive(Args)]
pub struct Setup {
    /// The harness
    #[arg(value_enum, ignore_case = true)]
    pub harness: Harness,
    /// Take the hook out again
    #[arg(long)]
    pub remove: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn named<T: serde::de::DeserializeOwned>(name: &str) -> Result<T, String> {
    serde_json::from_value(name.trim().to_lowercase().replace('-', "_").into())
        .map_err(|error| error.to_string())
}
