//! The command line of `warden policy`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use warden_client::args::{Choice, Output};

#[derive(Subcommand)]
pub enum Policy {
    /// List the merged rules, each with its source
    Show {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        output: Output,
    },
    /// Check the policy files for mistakes
    Lint {
        /// Check this file in place of your own policy
        #[arg(value_name = "FILE", conflicts_with = "policy")]
        path: Option<PathBuf>,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        output: Output,
    },
    /// Draft the grants that a past run lacked, or a command in learn mode, which is no sandbox
    #[command(
        after_help = "Exits as `warden run` does. The draft takes effect only after `warden policy trust`."
    )]
    Draft(Draft),
    /// Let what this workspace's policy widens take effect
    Trust {
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Args)]
pub struct Draft {
    #[command(flatten)]
    pub choice: Choice,
    /// Write nothing, and put the missing grants on standard output
    #[arg(long)]
    pub print: bool,
    /// The form of the report
    #[arg(long, value_enum, ignore_case = true, default_value_t = Report::Pretty)]
    pub output: Report,
    /// The same as --output json
    #[arg(long, conflicts_with = "output")]
    pub json: bool,
    /// Also list the workspace's grants that the run never needed
    #[arg(long)]
    pub unused: bool,
    /// In a first draft, include the detected toolchains' fragments without asking
    #[arg(long, short)]
    pub yes: bool,
    /// In a first draft, do not look for toolchains
    #[arg(long)]
    pub no_init: bool,
    /// Draft from what this past run was refused, and run nothing
    #[arg(long, value_name = "RUN", conflicts_with_all = ["command", "unused"])]
    pub from: Option<String>,
    /// The command and its arguments
    #[arg(
        required_unless_present = "from",
        trailing_var_arg = true,
        value_name = "CMD"
    )]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Report {
    /// Aligned columns, in which a folder's many files share a row
    Pretty,
    /// A line for each thing, with tabs between its fields
    Text,
    /// One document on standard output
    Json,
}
