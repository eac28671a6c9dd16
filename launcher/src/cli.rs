//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::Timestamp;
use warden_protocol::{Answer, EventName, Status};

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
        after_help = "Exits 11 if you decline, 17 if there is no terminal to ask on, and 1 if a path was edited since."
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

#[derive(Args)]
pub struct Scope {
    /// The run [default: the last one in this workspace], then any paths to keep to
    #[arg(value_name = "RUN|PATH")]
    pub words: Vec<OsString>,
}

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    pub scope: Scope,
    /// List the paths, without their content
    #[arg(long)]
    pub stat: bool,
    /// When to use colour
    #[arg(long, alias = "colour", value_name = "WHEN", default_value = "auto", num_args = 0..=1, require_equals = true, default_missing_value = "always")]
    pub color: clap::ColorChoice,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Undo {
    #[command(flatten)]
    pub scope: Scope,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Leave the paths that were edited after the run, and put back the others
    #[arg(long, conflicts_with = "force")]
    pub skip_edited: bool,
    /// Overwrite later edits too; they are saved first
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub output: Output,
}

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
    },
    /// Fetching a URL
    Network {
        /// The URL
        url: OsString,
    },
    /// A call of a harness's tool, whose input is JSON on standard input; this is always recorded
    Tool {
        /// The harness
        #[arg(value_enum, ignore_case = true)]
        harness: Harness,
        /// The tool
        name: String,
    },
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FileAccess {
    Read,
    Write,
}

#[derive(Args)]
pub struct Approve {
    /// The card, or `list` to show those that wait
    pub id: Option<String>,
    /// For this one time (the default)
    #[arg(long, group = "scope", requires = "id")]
    pub once: bool,
    /// For the same command until its run ends
    #[arg(long, group = "scope", requires = "id")]
    pub run: bool,
    /// For good, by adding the narrowest rule to your policy
    #[arg(long, group = "scope", requires = "id")]
    pub always: bool,
    /// For a file's whole folder: until the run ends, or with --always for good
    #[arg(long, requires = "id", conflicts_with = "once")]
    pub folder: bool,
    #[command(flatten)]
    pub output: Output,
}

impl Approve {
    pub fn answer(&self) -> Answer {
        match (self.run, self.always) {
            (_, true) if self.folder => Answer::AlwaysFolder,
            _ if self.folder => Answer::Folder,
            (true, _) => Answer::Run,
            (_, true) => Answer::Always,
            _ => Answer::Once,
        }
    }
}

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
    /// Run a command in learn mode, which is no sandbox, and draft the grants that it lacks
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
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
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

#[derive(Args)]
pub struct Audit {
    #[command(subcommand)]
    pub action: AuditAction,
    /// Read this journal file, with the head and key beside it, or else your own
    #[arg(long, value_name = "FILE", global = true)]
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum AuditAction {
    /// Check every hash and signature; exits 22 at the first fault
    Verify,
    /// List entries
    Query(Selection),
    /// Write entries as JSON or CSV
    Export {
        #[command(flatten)]
        selection: Selection,
        /// The format to write
        #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Json)]
        format: Format,
        /// Write to this file, not to standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Csv,
}

#[derive(Args)]
pub struct Selection {
    /// Only this run
    #[arg(long)]
    pub run: Option<String>,
    /// Only from this time on: 2026-03-01, 2026-03-01T14:00Z, or an age such as 2h
    #[arg(long, visible_alias = "since", value_name = "TIME", value_parser = time)]
    pub after: Option<Timestamp>,
    /// Only before this time
    #[arg(long, visible_alias = "until", value_name = "TIME", value_parser = time)]
    pub before: Option<Timestamp>,
    /// Only these: allowed, asked, approved, denied, expired, ok, failed
    #[arg(long, value_delimiter = ',', value_parser = named::<Status>)]
    pub status: Vec<Status>,
    /// Only these: run_start, run_end, exec, file, socket, card, answer and others
    #[arg(long, value_delimiter = ',', value_parser = named::<EventName>)]
    pub event: Vec<EventName>,
    /// Only this run of a contract
    #[arg(long, value_name = "ID")]
    pub trace_id: Option<String>,
    /// Only the contract, workflow, recipe or template with this hash
    #[arg(long, value_name = "HASH")]
    pub manifest_hash: Option<String>,
}

pub fn named<T: serde::de::DeserializeOwned>(name: &str) -> Result<T, String> {
    serde_json::from_value(name.trim().to_lowercase().replace('-', "_").into())
        .map_err(|error| error.to_string())
}

/// A time, or an age.
fn time(written: &str) -> Result<Timestamp, String> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(written).ok()?).ok();
    warden_protocol::text::parse_time(written)
        .or_else(ago)
        .ok_or_else(|| "write it as 2026-03-01, 2026-03-01T14:00Z or 2h".into())
}
