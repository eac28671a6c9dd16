//! Which machine's daemon has a state folder. A home on NFS is seen by several, and its lock lets one in at a time.

use std::io;
use std::path::Path;

use crate::text;

const FILE: &str = "machine";

fn own() -> String {
    text::visible(rustix::system::uname().nodename().to_bytes())
}

/// For the daemon that has just taken the folder's lock.
pub fn record(state: &Path) -> io::Result<()> {
    std::fs::write(state.join(FILE), own())
}

/// The machine that last took the lock, unless it is this one.
pub fn other(state: &Path) -> Option<String> {
    let name = std::fs::read_to_string(state.join(FILE)).ok()?;
    (!name.is_empty() && name != own()).then(|| text::visible(name))
}
