//! The commands other than `run`.

pub mod approve;
pub mod audit;
pub mod check;
pub mod generate;
pub mod policy;
pub mod runs;

use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use warden_protocol::text::name_of;

fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn print_json(document: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(document)?)
}

fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Prints rows in columns as wide as their widest cell.
fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<()> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if column + 1 < N { format!("{cell:width$}  ") } else { cell.clone() }
        });
        print(cells.collect::<String>())
    })
}
