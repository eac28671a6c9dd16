//! Copies, compares and hashes the content of files. Holes are neither read nor filled.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use warden_policy::git;

const CHUNK: usize = 64 << 10;

/// The first stretch of data at or after `offset`.
fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..rustix::fs::seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// `to` must be empty. Where the file system can, the two share their blocks.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut offset = 0;
    while let Some(data) = next_data(from, offset)? {
        from.seek(io::SeekFrom::Start(data.start))?;
        to.seek(io::SeekFrom::Start(data.start))?;
        io::copy(&mut from.take(data.end - data.start), &mut to)?;
        offset = data.end.max(offset + 1);
    }
    to.set_len(from.metadata()?.len())
}

/// Whether `other` has the same bytes wherever `file` has data.
fn matches_data_of(file: &File, other: &File) -> io::Result<bool> {
    let mut ours = vec![0; CHUNK];
    let mut theirs = vec![0; CHUNK];
    let mut offset = 0;
    while let Some(data) = next_data(file, offset)? {
        for start in data.clone().step_by(CHUNK) {
            let length = CHUNK.min((data.end - start) as usize);
            file.read_exact_at(&mut ours[..length], start)?;
            other.read_exact_at(&mut theirs[..length], start)?;
            if ours[..length] != theirs[..length] {
                return Ok(false);
            }
        }
        offset = data.end.max(offset + 1);
    }
    Ok(true)
}

/// Two of git's indexes are the same if they stage the same.
pub fn is_same(path: &[u8], one: File, other: File) -> io::Result<bool> {
    if git::is_index(path) {
        return Ok(digest(path, one)? == digest(path, other)?);
    }
    let length = one.metadata()?.len();
    if length != other.metadata()?.len() || !matches_data_of(&one, &other)? {
        return Ok(false);
    }
    let has_no_hole = next_data(&one, 0)? == Some(0..length);
    Ok(has_no_hole || matches_data_of(&other, &one)?)
}

pub fn digest(path: &[u8], mut file: File) -> io::Result<String> {
    if git::is_index(path) {
        let mut index = Vec::new();
        file.read_to_end(&mut index)?;
        return Ok(git::staged(&index).unwrap_or_else(|| hex::encode(Sha256::digest(index))));
    }
    let mut digest = Sha256::new();
    let mut buffer = [0; 16 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(digest.finalize())),
            length => digest.update(&buffer[..length]),
        }
    }
}

/// The first `length` bytes, or all if there are fewer.
pub(crate) fn head(file: File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
