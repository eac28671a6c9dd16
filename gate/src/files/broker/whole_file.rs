//! Reads and writes small files whole.

use std::fs::File;
use std::io::{self, Read, Write};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use warden_host::Pinned;

use crate::support::errno;

const MAX_CONTENT: u64 = 4 << 20;
const DRAFT: &str = ".warden-draft";

/// Up to `limit` bytes of a regular file.
pub fn read_up_to(file: &Pinned, limit: u64) -> io::Result<Vec<u8>> {
    if !file.kind().is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::new();
    file.open(OFlags::RDONLY | OFlags::NONBLOCK)?
        .take(limit)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn content(file: &Pinned) -> io::Result<Vec<u8>> {
    let bytes = read_up_to(file, MAX_CONTENT + 1)?;
    if bytes.len() as u64 > MAX_CONTENT {
        Err(errno(libc::EFBIG))
    } else {
        Ok(bytes)
    }
}

pub fn write_new(folder: &Pinned, name: &[u8], mode: u32, content: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(folder, name, flags, Mode::RUSR)?);
    file.write_all(content)?;
    Ok(fs::fchmod(&file, Mode::from_raw_mode(mode))?)
}

pub fn replace(folder: &Pinned, name: &[u8], mode: u32, content: &[u8]) -> io::Result<()> {
    let _ = fs::unlinkat(folder, DRAFT, AtFlags::empty());
    let installed = write_new(folder, DRAFT.as_bytes(), mode, content)
        .and_then(|()| Ok(fs::renameat(folder, DRAFT, folder, name)?));
    if installed.is_err() {
        let _ = fs::unlinkat(folder, DRAFT, AtFlags::empty());
    }
    installed
}
