//! A run's resolver and proxy. Its gate starts it.

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    match warden_proxy::serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "warden-proxy: {error:#}");
            ExitCode::FAILURE
        }
    }
}
