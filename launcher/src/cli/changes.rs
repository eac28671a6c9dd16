//! The command line of `warden diff` and `warden undo`.

use std::ffi::OsString;

use clap::Args;
use warden_client::args::Output;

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
    /// Leave the paths that were edited outside the run, and put back the others
    #[arg(long, conflicts_with = "force")]
    pub skip_edited: bool,
    /// Overwrite later edits too; they are saved first
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub output: Output,
}
