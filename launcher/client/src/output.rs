//! What a command prints, and the status with which it ends.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use warden_protocol::{exit, text};

/// Writes one line of warden's own to standard error. Unlike `eprintln!`, it survives that being closed.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("warden: {message}\n").as_bytes());
}

pub fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

pub fn print_json(document: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(document)?)
}

pub fn print_table(rows: &[impl AsRef<[String]>]) -> Result<()> {
    Ok(write!(io::stdout(), "{}", text::table(rows))?)
}

/// The status of a command that has ended with `result`. An error is reported, and gives `on_error`.
pub fn exit_code(result: Result<u8>, on_error: u8) -> ExitCode {
    let error = match result {
        Ok(status) => return status.into(),
        Err(error) => error,
    };
    // Whoever read our output, such as `head`, has seen enough.
    let reader_left = error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    if !reader_left {
        say(format_args!("{error:#}"));
        return on_error.into();
    }
    match on_error {
        exit::FAILURE | exit::INTERNAL => exit::READER_LEFT.into(),
        // The statuses of a run, a check and a hook mean more.
        _ => on_error.into(),
    }
}
