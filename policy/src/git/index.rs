//! Reads git's index, in versions 2 to 4, with SHA-1 or SHA-256 objects. `gitformat-index(5)` has the format.

use bstr::ByteSlice;
use sha1::Sha1;
use sha2::{Digest, Sha256};

/// The lengths of an object's name. The index does not say which it has, but it adds up with only one.
const OBJECT_LENGTHS: [usize; 2] = [20, 32];
/// Ten numbers from `stat`, of which the seventh is the mode.
const STAT_LENGTH: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;
/// The flags hold a name's length, up to this.
const MAX_NAME_LENGTH: u16 = 0xfff;
const FOLDER_MODE: u32 = 0o040000;

pub struct Index<'a> {
    bytes: &'a [u8],
    object_length: usize,
    /// Of a split index: the object that names the file with its other entries.
    shared: Option<&'a [u8]>,
}

pub struct IndexEntry<'a> {
    /// Where it begins in the index.
    offset: usize,
    pub mode: u32,
    pub object: &'a [u8],
    pub flags: &'a [u8],
    /// Empty where a split index replaces an entry of its shared file.
    pub path: &'a [u8],
}

/// What an index notes of a file that no copy of it shares.
#[derive(Clone, Copy)]
pub struct FileIdentity {
    pub changed: (i64, u32),
    pub inode: u64,
    pub device: u64,
    pub user: u32,
    pub group: u32,
}

impl FileIdentity {
    /// Each with its place among an entry's ten numbers. Git keeps the low 32 bits.
    fn numbers(self) -> [(usize, u32); 6] {
        [
            (0, self.changed.0 as u32),
            (1, self.changed.1),
            (5, self.inode as u32),
            (4, self.device as u32),
            (7, self.user),
            (8, self.group),
        ]
    }
}

impl IndexEntry<'_> {
    /// Whether it stands for all the files in a folder, as in a sparse index.
    pub fn is_folder(&self) -> bool {
        self.mode == FOLDER_MODE
    }
}

fn take_number(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

/// Version 4 begins a name with how many bytes of the last one to drop.
fn take_dropped_length(bytes: &mut &[u8]) -> Option<usize> {
    let mut length: usize = 0;
    loop {
        let byte = *bytes.split_off_first()?;
        length = length
            .checked_mul(128)?
            .checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(length);
        }
        length = length.checked_add(1)?;
    }
}

impl<'a> Index<'a> {
    /// `None` unless all of it is understood.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        OBJECT_LENGTHS
            .into_iter()
            .find_map(|object_length| Self::parse_with(bytes, object_length))
    }

    fn parse_with(bytes: &'a [u8], object_length: usize) -> Option<Self> {
        let mut index = Self {
            bytes,
            object_length,
            shared: None,
        };
        let mut rest = index.read_entries(|_| {})?;
        // Extensions follow, and then a checksum, which `index.skipHash` leaves as zeros.
        while rest.len() != object_length {
            let name = rest.split_off(..4)?;
            let length = take_number(&mut rest)? as usize;
            let content = rest.split_off(..length)?;
            match name {
                b"link" => index.shared = Some(content.get(..object_length)?),
                // A capital letter marks one that a reader may skip.
                b"sdir" | [b'A'..=b'Z', ..] => {}
                _ => return None,
            }
        }
        Some(index)
    }

    /// The name of the file beside a split index that holds its other entries.
    pub fn shared_file(&self) -> Option<String> {
        let object = self
            .shared
            .filter(|object| object.iter().any(|byte| *byte != 0))?;
        Some(format!("sharedindex.{}", hex::encode(object)))
    }

    pub fn for_each(&self, visit: impl FnMut(IndexEntry<'_>)) {
        self.read_entries(visit);
    }

    /// The same index for a copy of the work tree, so that git need not read each file to see that it is unchanged.
    /// `identities` gives those of the file at a path and of its copy.
    pub fn for_copy(&self, identities: impl Fn(&[u8]) -> Option<[FileIdentity; 2]>) -> Vec<u8> {
        let mut bytes = self.bytes.to_vec();
        self.for_each(|entry| {
            let stat = &mut bytes[entry.offset..][..STAT_LENGTH];
            let numbers = stat.as_chunks_mut().0;
            let has = |(at, number): &(usize, u32)| numbers[*at] == number.to_be_bytes();
            if let Some([real, copy]) = identities(entry.path)
                && real.numbers()[..3].iter().all(has)
            {
                for (at, number) in copy.numbers() {
                    numbers[at] = number.to_be_bytes();
                }
            }
        });
        let (content, checksum) = bytes.split_at_mut(self.bytes.len() - self.object_length);
        if self.object_length == Sha1::output_size() {
            checksum.copy_from_slice(&Sha1::digest(content));
        } else {
            checksum.copy_from_slice(&Sha256::digest(content));
        }
        bytes
    }

    /// Returns what follows them.
    fn read_entries(&self, mut visit: impl FnMut(IndexEntry<'_>)) -> Option<&'a [u8]> {
        let mut rest = self.bytes.strip_prefix(b"DIRC")?;
        let is_compressed = match take_number(&mut rest)? {
            2 | 3 => false,
            4 => true,
            _ => return None,
        };
        let mut path = Vec::new();
        for _ in 0..take_number(&mut rest)? {
            let start = rest.len();
            let mode = take_number(&mut &rest.split_off(..STAT_LENGTH)?[24..])?;
            let object = rest.split_off(..self.object_length)?;
            let first_flags = u16::from_be_bytes(*rest.first_chunk()?);
            let flags = rest.split_off(
                ..if first_flags & HAS_MORE_FLAGS == 0 {
                    2
                } else {
                    4
                },
            )?;

            let dropped = if is_compressed {
                take_dropped_length(&mut rest)?
            } else {
                path.len()
            };
            path.truncate(path.len().checked_sub(dropped)?);
            path.extend(rest.split_off(..rest.find_byte(0)?)?);
            if path.len().min(MAX_NAME_LENGTH.into()) != usize::from(first_flags & MAX_NAME_LENGTH)
            {
                return None;
            }
            let padding = if is_compressed {
                1
            } else {
                8 - (start - rest.len()) % 8
            };
            rest.split_off(..padding)?;
            visit(IndexEntry {
                offset: self.bytes.len() - start,
                mode,
                object,
                flags,
                path: &path,
            });
        }
        Some(rest)
    }
}
