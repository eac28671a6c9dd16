//! All that is kept of one path but a file's content.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use bstr::{BString, ByteSlice, ByteVec};
use rustix::fs::{AtFlags, FileType, Gid, OFlags, Timespec, Timestamps, UTIME_OMIT, XattrFlags};
use serde::{Deserialize, Serialize};
use warden_host::{Inode, Pinned};

/// The kernel's limit on an attribute's value.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// Any bytes, kept in JSON as text with escapes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Bytes(pub BString);

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        Self(Vec::unescape_bytes(text).into())
    }
}

impl From<Bytes> for String {
    fn from(Bytes(bytes): Bytes) -> Self {
        match bytes.to_str() {
            Ok(plain) if !plain.contains('\\') => plain.into(),
            _ => bytes.escape_bytes().collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Folder,
    /// With its size. Its content, if that was saved, is in the record under the name of its inode.
    File(u64),
    Link(Bytes),
    Fifo,
    Socket,
    Device,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub kind: Kind,
    pub inode: Inode,
    pub links: u32,
    pub mode: u32,
    pub group: u32,
    pub modified: (i64, u32),
    /// The user's extended attributes, and access lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<(Bytes, Bytes)>,
}

pub fn read(file: &Pinned) -> io::Result<File> {
    file.with_rights(0o400, || file.open(OFlags::RDONLY))
}

fn attributes(file: &Pinned) -> io::Result<Vec<(Bytes, Bytes)>> {
    let handle = file.handle();
    let mut names = vec![0; rustix::fs::listxattr_query(&handle).unwrap_or(0)];
    let length = if names.is_empty() {
        0
    } else {
        rustix::fs::listxattr(&handle, &mut names[..])?
    };
    let mut found = Vec::new();
    for name in names[..length]
        .split_str("\0")
        .filter(|name| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl"))
    {
        let mut value = vec![0; MAX_ATTRIBUTE];
        let length = rustix::fs::getxattr(&handle, name, &mut value[..])?;
        found.push((Bytes(name.into()), Bytes(value[..length].into())));
    }
    found.sort();
    Ok(found)
}

impl State {
    pub fn of(file: &Pinned) -> io::Result<Self> {
        Ok(Self {
            attributes: file.with_rights(0o400, || attributes(file))?,
            ..Self::without_attributes(file)?
        })
    }

    pub fn without_attributes(file: &Pinned) -> io::Result<Self> {
        let stat = &file.stat;
        let kind = match file.kind() {
            FileType::Directory => Kind::Folder,
            FileType::RegularFile => Kind::File(stat.stx_size),
            FileType::Symlink => Kind::Link(Bytes(file.target()?)),
            FileType::Fifo => Kind::Fifo,
            FileType::Socket => Kind::Socket,
            _ => Kind::Device,
        };
        let (attributes, modified) = (Vec::new(), (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec));
        Ok(Self {
            kind,
            inode: file.inode(),
            links: stat.stx_nlink,
            mode: file.mode(),
            group: stat.stx_gid,
            modified,
            attributes,
        })
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// The inode of a file that had several names.
    pub(crate) fn shared(&self) -> Option<Inode> {
        (self.links > 1 && !self.is_folder()).then_some(self.inode)
    }

    pub fn has_attributes_of(&self, other: &Self) -> bool {
        (self.mode, self.group, &self.attributes) == (other.mode, other.group, &other.attributes)
    }

    /// Gives `file` this mode, group, time and attributes.
    pub fn stamp(&self, file: &Pinned) -> io::Result<()> {
        let now = Self::of(file)?;
        if now.group != self.group {
            // The user may not be in the group that it had.
            let _ = rustix::fs::chownat(
                file,
                c"",
                None,
                Some(Gid::from_raw(self.group)),
                AtFlags::EMPTY_PATH,
            );
        }
        if now.attributes != self.attributes {
            file.set_mode(now.mode | 0o600)?;
            let is_added =
                |(name, _): &&(Bytes, Bytes)| !self.attributes.iter().any(|(kept, _)| kept == name);
            for (Bytes(name), _) in now.attributes.iter().filter(is_added) {
                rustix::fs::removexattr(file.handle(), name.as_slice())?;
            }
            for (Bytes(name), Bytes(value)) in self.attributes.iter().rev() {
                rustix::fs::setxattr(file.handle(), name.as_slice(), value, XattrFlags::empty())?;
            }
        }
        if file.kind() != FileType::Symlink && !now.has_attributes_of(self) {
            file.set_mode(self.mode)?;
        }
        let times = Timestamps {
            last_access: Timespec {
                tv_sec: 0,
                tv_nsec: UTIME_OMIT,
            },
            last_modification: Timespec {
                tv_sec: self.modified.0,
                tv_nsec: self.modified.1.into(),
            },
        };
        match rustix::fs::utimensat(file.as_fd(), c"", &times, AtFlags::EMPTY_PATH) {
            // Only its owner can set a folder's time.
            Err(rustix::io::Errno::PERM) => Ok(()),
            result => Ok(result?),
        }
    }
}
