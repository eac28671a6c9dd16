//! The command line of `warden run`.

use std::ffi::OsString;

use clap::{Args, ValueEnum};
use warden_client::args::Choice;
use warden_policy::resources::parse;
use warden_protocol::{Ceilings, Resource};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub choice: Choice,
    /// How files are guarded
    #[arg(long, value_enum, default_value_t = Files::Brokered)]
    pub files: Files,
    /// Work on a private copy-on-write view; `warden apply` takes the result afterwards
    #[arg(long, conflicts_with = "files")]
    pub isolated: bool,
    /// Go on in the view of this isolated run
    #[arg(long, value_name = "RUN", conflicts_with = "files")]
    pub resume: Option<String>,
    /// Pass on a variable that looks like a secret; wildcards work, and it can be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = variable_name)]
    pub pass: Vec<String>,
    /// Deny whatever would ask
    #[arg(long)]
    pub non_interactive: bool,
    /// Let nothing wait for you: what would ask is refused at once, and its question is kept
    #[arg(long, conflicts_with = "non_interactive")]
    pub away: bool,
    /// How long it may run, such as 8h
    #[arg(long, value_name = "TIME", help_heading = "Ceilings", value_parser = |text: &str| parse(Resource::Time, text))]
    max_time: Option<u64>,
    /// How much memory it may hold, such as 8GB [default: three quarters of the machine's]
    #[arg(long, value_name = "SIZE", help_heading = "Ceilings", value_parser = |text: &str| parse(Resource::Memory, text))]
    max_memory: Option<u64>,
    /// How many processes it may have at once [default: 2000]
    #[arg(long, value_name = "N", help_heading = "Ceilings", value_parser = |text: &str| parse(Resource::Processes, text))]
    max_processes: Option<u64>,
    /// By how much it may fill the disks, such as 20GB
    #[arg(long, value_name = "SIZE", help_heading = "Ceilings", value_parser = |text: &str| parse(Resource::Disk, text))]
    max_disk: Option<u64>,
    /// How many network requests it may make
    #[arg(long, value_name = "N", help_heading = "Ceilings", value_parser = |text: &str| parse(Resource::Requests, text))]
    max_requests: Option<u64>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

impl Run {
    pub fn ceilings(&self) -> Ceilings {
        let given = [
            (Resource::Time, self.max_time),
            (Resource::Memory, self.max_memory),
            (Resource::Processes, self.max_processes),
            (Resource::Disk, self.max_disk),
            (Resource::Requests, self.max_requests),
        ];
        given
            .into_iter()
            .filter_map(|(resource, most)| Some((resource, most?)))
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Files {
    /// Through the gate: protected paths, cards for files, and undo
    Brokered,
    /// By the kernel alone: native speed, and the workspace is open as a whole
    Kernel,
    #[value(skip)]
    Isolated,
}

fn variable_name(written: &str) -> Result<String, &'static str> {
    if written.contains('=') {
        return Err("give the variable's name alone, and set its value in the environment");
    }
    Ok(written.into())
}
