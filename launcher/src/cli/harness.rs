//! The harnesses by name, and the command line of `warden setup`.

use clap::{Args, ValueEnum};
use warden_client::args::Output;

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
