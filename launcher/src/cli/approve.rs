//! The command line of `warden approve`.

use clap::Args;
use warden_client::args::Output;
use warden_protocol::Answer;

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
    /// For good in this project, by adding the narrowest rule to your policy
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
