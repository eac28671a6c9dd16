//! The command line. `warden` reads this file too, to write the manual pages and completions.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

/// warden's service: it keeps the runs, their cards and the journal.
#[derive(Parser)]
#[command(name = "wardend", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve every user (as root), or just the caller
    Serve {
        /// Serve just the caller, even as root
        #[arg(long)]
        user: bool,
        /// Go into the background once ready, and exit when idle, as `warden` starts it
        #[arg(long, requires = "user")]
        detach: bool,
        /// Only check that the service would start with the system policy and keys as they are
        #[arg(long, conflicts_with = "user")]
        check: bool,
    },
    /// Show the mode, the runs, the waiting cards and the state of the journal; exits 1 if something needs attention
    Status {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Read the policy files again, for live runs too; a bad file keeps the last good policy
    Reload {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Clear the alerts that the status shows; a journal that does not verify is moved aside, whole
    Acknowledge {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Print metrics in Prometheus's text format
    Metrics {
        /// Answer one HTTP request on the standard streams, as wardend-metrics.socket has it
        #[arg(long)]
        http: bool,
    },
    /// Stop every agent, and let none start until the halt is lifted
    Halt {
        /// Why, for whoever tries to start one
        #[arg(long, short, value_name = "TEXT")]
        message: Option<String>,
        /// Let agents start again
        #[arg(long, conflicts_with = "message")]
        lift: bool,
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Have a new key sign the journal; earlier entries still verify
    RotateKey {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Pair a phone, so that it can answer cards
    Pair(Pair),
    /// Work with the phone app's files
    App {
        #[command(subcommand)]
        action: AppAction,
    },
    /// List, rename or revoke the paired devices
    Devices {
        #[command(subcommand)]
        action: Option<DeviceAction>,
        /// Print one JSON document
        #[arg(long, global = true)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Pair {
    /// An account whose cards it may answer; repeat for more [default: yours, or that of whoever ran sudo]
    #[arg(long = "user", value_name = "NAME", value_delimiter = ',')]
    pub users: Vec<String>,
    /// What to call the device [default: what it calls itself]
    #[arg(long)]
    pub name: Option<String>,
    /// Set the relay up: the HTTPS address at which you serve the exported app
    #[arg(long, value_name = "URL")]
    pub app: Option<String>,
    /// With --app, the ntfy server [default: the public one]
    #[arg(long, value_name = "URL", requires = "app")]
    pub relay: Option<String>,
    /// Have the phone reach this machine itself, with no relay
    #[arg(long, conflicts_with = "app")]
    pub direct: bool,
    /// Print the link as one line of JSON, then wait; the code and the result follow as lines of their own
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum DeviceAction {
    /// List them, as with no action
    List,
    /// Give a device another name
    Rename {
        /// Its id or name
        device: String,
        /// Its new name
        name: String,
    },
    /// Refuse a device from now on
    Revoke {
        /// Its id or name
        device: String,
    },
}

#[derive(Subcommand)]
pub enum AppAction {
    /// Write the app as static files, to be served over HTTPS at an origin of its own
    Export {
        /// A folder that is new, empty, or holds an earlier export
        folder: PathBuf,
    },
}
