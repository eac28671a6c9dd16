//! The command line of contracts and workflows.

mod given;
mod recipes;
mod templates;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use warden_client::args::{Output, named};
use warden_contracts::contract::{Children, Network};
use warden_contracts::plan::{UpdateSource, Validator};

pub use self::given::*;
pub use self::recipes::*;
pub use self::templates::*;

#[derive(Subcommand)]
pub enum Contract {
    /// Run a command, recipe or template if it is exactly what was approved
    #[command(after_help = "Exits 0, or 10 to 21 by cause; 10 is no approval and 12 is drift.")]
    Run(Box<Run>),
    /// Review a command manifest of Guardrail's, and sign it as your own
    Import {
        /// Guardrail's manifest
        #[arg(default_value = ".guardrail/approved.json")]
        file: PathBuf,
        #[command(flatten)]
        approval: Approval,
    },
    /// Take an approval back, with every copy of it
    Revoke {
        /// The manifest [default: .warden/approved.json]
        #[arg(value_name = "FILE")]
        file: Option<PathBuf>,
        /// The same as FILE
        #[arg(long, value_name = "FILE", conflicts_with = "file")]
        manifest: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Print the public key that your approvals are signed with
    Key(Output),
}

#[derive(Args)]
pub struct Run {
    /// Run this shell text
    #[arg(long, value_name = "TEXT", group = "what")]
    pub shell: Option<String>,
    /// Run this recipe; bundled/ID is the one that comes with warden
    #[arg(long, value_name = "ID[@VERSION]|FILE", group = "what")]
    pub recipe: Option<String>,
    /// Run this template
    #[arg(long, value_name = "NAME|FILE", group = "what")]
    pub template: Option<PathBuf>,
    /// Show the steps of a recipe or template, and run nothing
    #[arg(long, conflicts_with_all = ["shell", "command", "line"])]
    pub dry_run: bool,
    /// What decides whether the command passed: exit_code or ndjson [default: exit_code]
    #[arg(long, value_name = "NAME", value_parser = named::<Validator>)]
    pub validator: Option<Validator>,
    /// Whether the command may propose updates: none or worker_proposal [default: none]
    #[arg(long, value_name = "NAME", value_parser = named::<UpdateSource>)]
    pub update_source: Option<UpdateSource>,
    /// Pin the hash of the command's program
    #[arg(long, conflicts_with_all = ["recipe", "template"])]
    pub pin: bool,
    #[command(flatten)]
    pub given: Given,
    #[command(flatten)]
    pub approval: Approval,
    #[command(flatten)]
    pub bounds: Bounds,
    /// The command as one line, with none of the shell's special characters
    #[arg(value_name = "LINE", group = "what", num_args = 1..)]
    pub line: Vec<String>,
    /// The command and its arguments
    #[arg(value_name = "CMD", last = true, group = "what")]
    pub command: Vec<String>,
}

#[derive(Args, Default)]
pub struct Approval {
    /// Keep the approval in this file; unless keys are named, this vouches for whoever signed it
    #[arg(long, visible_alias = "approved-manifest", value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Never ask
    #[arg(long)]
    pub non_interactive: bool,
    /// Print the result as JSON, and the command's output on standard error
    #[arg(long)]
    pub json: bool,
    /// As --json, after a line for each event
    #[arg(long)]
    pub json_stream: bool,
    /// Refuse to start after this time
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub valid_until: Option<String>,
    /// Start only between these local times
    #[arg(long, value_name = "HH:MM-HH:MM", help_heading = "Limits")]
    pub allowed_window: Option<String>,
    /// Start at most this many times on one approval
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    pub max_runs: Option<u64>,
    /// Start at most this many times a minute
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    pub max_per_minute: Option<usize>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Bounds")]
pub struct Bounds {
    /// End it, with all its processes, after this long [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// It may read here [default: the project]
    #[arg(long, value_name = "PATH")]
    pub read: Vec<String>,
    /// It may write here [default: the current folder]
    #[arg(long, value_name = "PATH")]
    pub write: Vec<String>,
    /// Set a variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// Pass on all variables but secret ones
    #[arg(long)]
    pub inherit_env: bool,
    /// What it may start: policy, listed or deny [default: policy]
    #[arg(long, value_name = "WHICH", value_parser = named::<Children>)]
    pub children: Option<Children>,
    /// It may start this program, and no unlisted one
    #[arg(long, value_name = "NAME")]
    pub allow_binary: Vec<String>,
    /// What it may reach beside each --host: policy or deny [default: policy]
    #[arg(long, value_name = "WHICH", value_parser = named::<Network>)]
    pub network: Option<Network>,
    /// It may reach this host
    #[arg(long, value_name = "HOST[:PORT]")]
    pub host: Vec<String>,
    /// Try again this many times after a failure
    #[arg(long, value_name = "COUNT")]
    pub retries: Option<u32>,
    /// Pin the hash of this file, such as a script
    #[arg(long, value_name = "FILE")]
    pub pin_file: Vec<String>,
}

#[derive(Subcommand)]
pub enum Workflow {
    /// Check a definition; exits 1 if it has an error
    Lint {
        /// The definition
        #[arg(long, value_name = "FILE")]
        definition: PathBuf,
        #[command(flatten)]
        given: Given,
        #[command(flatten)]
        output: Output,
    },
    /// Lint a definition, and run it if it is exactly what was approved
    Run {
        /// The definition
        #[arg(long, value_name = "FILE")]
        definition: PathBuf,
        #[command(flatten)]
        given: Given,
        #[command(flatten)]
        approval: Approval,
    },
}

fn pair(written: &str) -> Result<(String, String), &'static str> {
    written
        .split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

/// A bare number is seconds.
fn duration(written: &str) -> Result<Duration, humantime::DurationError> {
    written
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(written))
}
