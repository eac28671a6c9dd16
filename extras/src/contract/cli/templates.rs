//! The command line of `warden template`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use warden_client::args::Output;

use super::{Given, Publication};

#[derive(Args)]
pub struct Templates {
    #[command(subcommand)]
    pub action: Template,
    /// Where templates are kept [default: .warden/templates]
    #[arg(long, value_name = "FOLDER", global = true)]
    pub templates_dir: Option<PathBuf>,
    #[command(flatten)]
    pub form: Output,
}

#[derive(Args)]
pub struct Chosen {
    /// The template
    #[arg(long, value_name = "NAME|FILE")]
    pub template: PathBuf,
    /// Its approval [default: .warden/templates/NAME.approved.json]
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    #[command(flatten)]
    pub given: Given,
}

#[derive(Subcommand)]
pub enum Template {
    /// Check a template; exits 1 on any mistake or warning
    Lint(Chosen),
    /// Say what it does, and what it may do
    Explain(Chosen),
    /// Show its inputs
    Schema(Chosen),
    /// Show the commands that these inputs give, and run nothing
    Simulate(Chosen),
    /// Compare it with its approval; exits 12 if it differs, and 10 if there is none
    Diff(Chosen),
    /// Make a template of an approved command
    Create {
        /// The approved command [default: .warden/approved.json]
        #[arg(long, value_name = "FILE")]
        from_manifest: Option<PathBuf>,
        /// Its name
        #[arg(long)]
        name: String,
        /// The file [default: .warden/templates/NAME.json]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// List the project's templates
    List,
    /// Make a signed recipe of a template, and add it to a registry folder
    Publish {
        /// The template
        #[arg(long, value_name = "NAME|FILE")]
        template: PathBuf,
        #[command(flatten)]
        publication: Publication,
    },
}
