//! Reads and replaces files of settings.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use bstr::ByteSlice;
use rustix::fs::OFlags;
use warden_policy::format;
use warden_protocol::text;

/// How often a rewrite starts over because the file changed under it.
const MAX_REWRITES: usize = 5;

/// Up to `limit` bytes of a regular file. Opening a FIFO does not wait.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::options()
        .read(true)
        .custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The text of a file of settings, or `None` if there is no such file. A link that leads nowhere is an error.
pub fn read(path: &Path) -> Result<Option<String>> {
    use io::ErrorKind::{NotADirectory, NotFound};

    // One byte more than the limit lets the parser see that a file is too large.
    let bytes = match read_regular(path, format::MAX_SIZE as u64 + 1) {
        Ok(bytes) => bytes,
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) && !path.is_symlink() => {
            return Ok(None);
        }
        Err(error) => {
            return Err(error).with_context(|| format!("cannot read {}", text::path(path)));
        }
    };
    match String::from_utf8(bytes) {
        Ok(text) => Ok(Some(text)),
        Err(error) => {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split_str("\n").count();
            bail!(
                "{}:{line}: this is not UTF-8 text; save the file as UTF-8",
                text::path(path)
            )
        }
    }
}

/// Replaces a file in one step, keeping its mode. A new file is for its owner alone.
pub fn save(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(existing) = fs::metadata(path) {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    draft.write_all(content)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}

/// Makes the folder if need be, and keeps others who call this waiting until the result is dropped.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::open(folder)?;
    lock.lock()?;
    Ok(lock)
}

/// Replaces the text of a file with what `edit` makes of it, if that differs. Two edits at once both arrive.
pub fn rewrite<T>(path: &Path, mut edit: impl FnMut(&str) -> Result<(String, T)>) -> Result<T> {
    let _lock = lock_folder(path.parent().unwrap_or(path))?;
    for _ in 0..MAX_REWRITES {
        let before = read(path)?;
        let (after, outcome) = edit(before.as_deref().unwrap_or_default())?;
        // An editor takes no lock.
        if read(path)? != before {
            continue;
        }
        if before.as_ref() != Some(&after) {
            save(path, after.as_bytes())?;
        }
        return Ok(outcome);
    }
    bail!("something else keeps changing it")
}
