//! Makes sure that the service's policy and keys are in root's hands alone.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use warden_protocol::text;

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;
const WRITABLE_BY_OTHERS: u32 = 0o022;
const READABLE_BY_OTHERS: u32 = 0o044;

/// The first step on the way to `path` that others than root can change.
fn weak_step(path: &Path, links: usize) -> Result<Option<String>> {
    for place in path.ancestors() {
        let found = match fs::symlink_metadata(place) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            found => found.with_context(|| format!("cannot look at {}", text::path(place)))?,
        };
        if found.is_symlink() {
            ensure!(
                links < MAX_LINKS,
                "{} leads through too many links",
                text::path(path)
            );
            let target = place.parent().unwrap_or(place).join(fs::read_link(place)?);
            if let Some(step) = weak_step(&target, links + 1)? {
                return Ok(Some(step));
            }
        } else if found.uid() != 0 || found.mode() & WRITABLE_BY_OTHERS != 0 {
            return Ok(Some(text::path(place)));
        }
    }
    Ok(None)
}

/// Fails if anyone but root could change what is at `path`, or put something else there.
pub fn ensure_root_only(path: &Path) -> Result<()> {
    match weak_step(path, 0)? {
        Some(step) => anyhow::bail!(
            "{step} can be changed by others than root; run `chown root: {step} && chmod go-w {step}`"
        ),
        None => Ok(()),
    }
}

/// Fails unless root alone can change what is at `path`, or read it.
pub fn ensure_secret(path: &Path) -> Result<()> {
    ensure_root_only(path)?;
    let is_open = fs::metadata(path).is_ok_and(|found| found.mode() & READABLE_BY_OTHERS != 0);
    ensure!(
        !is_open,
        "{0} can be read by others than root; run `chmod 600 {0}`",
        text::path(path)
    );
    Ok(())
}

/// Fails unless the journal at `path` and its keys are root's alone.
pub fn ensure_private_journal(path: &Path) -> Result<()> {
    for extension in ["pub", "head", "jsonl"] {
        ensure_root_only(&path.with_extension(extension))?;
    }
    ensure_secret(&path.with_extension("key"))
}
