//! A run's resolver and proxy, and the filter and the router of its containers. Its gate has each started.

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    match warden_proxy::main() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "warden-proxy: {error:#}");
            ExitCode::FAILURE
        }
    }
}
