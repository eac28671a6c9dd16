//! The command line of `warden check`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use warden_client::args::{Choice, Output};

#[derive(Args)]
pub struct Check {
    #[command(subcommand)]
    pub subject: Subject,
    /// Put the verdict in the journal
    #[arg(long, global = true)]
    pub record: bool,
    /// Where the policy asks, raise a card and wait for the owner; this records too
    #[arg(long, global = true, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "604800", value_parser = clap::value_parser!(u64).range(1..))]
    pub wait: Option<u64>,
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Subject {
    /// Shell text, as an agent would hand it to a shell
    Shell {
        /// The text, or - to read it from standard input
        text: OsString,
    },
    /// Reading or changing a file
    File {
        /// The file
        path: OsString,
        /// What would be done with it
        #[arg(value_enum, ignore_case = true)]
        access: FileAccess,
        /// The program that would do it, by its absolute path; a few have exceptions
        #[arg(long, value_name = "PATH")]
        program: Option<OsString>,
    },
    /// Fetching a URL
    Network {
        /// The URL
        url: OsString,
    },
    /// A call of a harness's tool, whose input is JSON on standard input; this is always recorded
    Tool {
        /// The harness, by the name or the file of its profile
        harness: PathBuf,
        /// The tool
        name: String,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FileAccess {
    Read,
    Write,
}
