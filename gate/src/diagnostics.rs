//! The diagnostic log, for finding faults in the gate itself. It is off unless a variable turns it on.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use tracing::Level;

/// It names the file to append to, or is `-` for standard error, which only the service's gate has.
const VARIABLE: &str = "WARDEN_GATE_LOG";

pub fn start() -> Result<()> {
    let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let file = if name == "-" {
        io::stderr().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&name)
    };
    let file =
        file.with_context(|| format!("cannot open {}, which {VARIABLE} names", name.display()))?;
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_writer(Arc::new(file))
        .finish();
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}
