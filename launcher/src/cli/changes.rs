//! The command lines that are about one run: `diff`, `undo`, `apply`, `discard`, `checkpoint`, `review`, `pause` and `resume`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use warden_client::args::Output;
use warden_protocol::{CheckpointId, Edited};

/// With or without the `#` that a review shows.
pub fn checkpoint_id(word: &str) -> anyhow::Result<CheckpointId> {
    let number = word.trim().trim_start_matches('#').parse().ok();
    number.context("a checkpoint is a number, which `warden checkpoint list` shows")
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
    /// Only what has changed after this checkpoint; this also works inside a run
    #[arg(long, value_name = "ID", value_parser = checkpoint_id)]
    pub since: Option<CheckpointId>,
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
    /// Go back to this checkpoint; a live run is paused meanwhile
    #[arg(long, value_name = "ID", value_parser = checkpoint_id)]
    pub to: Option<CheckpointId>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Leave the paths that were edited outside the run, and put back the others
    #[arg(long, conflicts_with = "force")]
    pub skip_edited: bool,
    /// Overwrite later edits too; they are saved first
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub output: Output,
}

impl Undo {
    pub fn edited(&self) -> Edited {
        match (self.force, self.skip_edited) {
            (true, _) => Edited::Overwrite,
            (_, true) => Edited::Skip,
            _ => Edited::Refuse,
        }
    }
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    pub scope: Scope,
    /// Do not ask first; this never takes what is listed apart
    #[arg(long, short)]
    pub yes: bool,
    /// Put the work on a new branch, and leave your files alone
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// Take a layer that may be damaged, or commits that have placeholders
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Discard {
    /// The run
    pub run: String,
    /// Do not ask first, as it does on a terminal if the run has unapplied work or volumes
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct LiveRun {
    /// The run [default: this workspace's live one]
    pub run: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Checkpoint {
    #[command(subcommand)]
    pub action: Option<CheckpointAction>,
    /// What to call it
    #[arg(long, short, value_name = "LABEL")]
    pub message: Option<OsString>,
    #[command(flatten)]
    pub live: LiveRun,
}

#[derive(Subcommand)]
pub enum CheckpointAction {
    /// List a run's checkpoints, oldest first
    List {
        /// The run [default: this workspace's live one, or else its last]
        run: Option<String>,
    },
}

#[derive(Args)]
pub struct Review {
    /// The run [default: this workspace's live one, or else its last]
    pub run: Option<String>,
    /// Show everything, with each tool call and diff, however long that is
    #[arg(long, short)]
    pub all: bool,
    /// Write it as one web page
    #[arg(long, value_name = "FILE", conflicts_with_all = ["all", "json"])]
    pub html: Option<PathBuf>,
    /// The daemon asks for it, to pass it on to a phone
    #[arg(long, hide = true)]
    pub for_device: bool,
    #[command(flatten)]
    pub output: Output,
}
