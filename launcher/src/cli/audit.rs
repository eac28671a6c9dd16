//! The command line of `warden audit`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use jiff::Timestamp;
use warden_client::args::{Output, named};
use warden_protocol::{EventName, Grouping, Link, Status};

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
    Verify {
        /// An entry that the journal must still have, as its copy in journald names it
        #[arg(long, value_name = "NUMBER:HASH", value_parser = link)]
        anchor: Option<Link>,
    },
    /// Count runs, cards, answers and refusals
    Summary {
        #[command(flatten)]
        selection: Selection,
        /// Make one table by these: user, rule, day [default: a table for each]
        #[arg(long, value_delimiter = ',', value_parser = named::<Grouping>)]
        by: Vec<Grouping>,
    },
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
    /// Only this account's, by its name or number
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Only the answers that this account gave
    #[arg(long, value_name = "NAME")]
    pub approver: Option<String>,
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

/// A time, or an age.
fn time(written: &str) -> Result<Timestamp, String> {
    let ago = || {
        Timestamp::now()
            .checked_sub(humantime::parse_duration(written).ok()?)
            .ok()
    };
    warden_protocol::text::parse_time(written)
        .or_else(ago)
        .ok_or_else(|| "write it as 2026-03-01, 2026-03-01T14:00Z or 2h".into())
}

fn link(written: &str) -> Result<Link, String> {
    let parse = |(seq, hash): (&str, &str)| {
        Some(Link {
            seq: seq.parse().ok()?,
            hash: hash.to_lowercase(),
        })
    };
    written
        .trim()
        .split_once(':')
        .filter(|(_, hash)| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .and_then(parse)
        .ok_or_else(|| {
            "write it as the entry's number, a colon and all 64 digits of its hash".into()
        })
}
