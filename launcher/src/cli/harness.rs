//! The command line of `warden setup`.

use std::path::PathBuf;

use clap::Args;
use warden_client::args::Output;

#[derive(Args)]
pub struct Setup {
    /// The harness: claude, codex, gemini, opencode, copilot, or a profile of your own
    pub harness: PathBuf,
    /// Take the hook out again
    #[arg(long)]
    pub remove: bool,
    #[command(flatten)]
    pub output: Output,
}
