//! Writes the app as static files.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use warden_protocol::text;

use crate::assets::FILES;

/// By this an earlier export is known.
const MARK: &str = "taps.js";

pub fn export(folder: &Path) -> Result<()> {
    let place = text::path(folder);
    fs::create_dir_all(folder).with_context(|| format!("cannot make {place}"))?;
    let is_taken = FILES.iter().any(|(name, _)| folder.join(name).exists());
    ensure!(
        !is_taken || folder.join(MARK).exists(),
        "{place} holds the files of another site; name a folder of its own"
    );
    for (name, content) in FILES {
        fs::write(folder.join(name), content)
            .with_context(|| format!("cannot write {name} in {place}"))?;
    }
    writeln!(
        io::stderr(),
        "Wrote the app to {place}. Serve it over HTTPS, under a host name that serves nothing else, and run `wardend pair --app URL`.\n\
         Whoever serves the app could approve in your name."
    )?;
    Ok(())
}
