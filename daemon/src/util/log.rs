//! Messages on standard error.

use std::io::Write;

/// Writes one line to standard error. Unlike `eprintln!`, it survives that being closed.
pub fn log(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "wardend: {message}");
}
