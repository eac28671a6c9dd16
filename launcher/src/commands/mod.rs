//! The commands other than `run`.

pub mod approve;
pub mod audit;
mod changes;
pub mod check;
pub mod diff;
mod draft;
pub mod generate;
mod missing;
pub mod policy;
pub mod runs;
pub mod undo;

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use warden_protocol::text::{local_time, name_of, table};

pub fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

pub fn print_json(document: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(document)?)
}

fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    Ok(write!(io::stdout(), "{}", table(rows))?)
}
