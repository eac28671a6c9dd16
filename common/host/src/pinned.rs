//! A file that is held by a descriptor, so that nothing can be put in its place.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use bstr::BString;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One file for good: its device, its number, and its birth, since numbers are used again.
///
/// Where the file system keeps no birth time, a negative number made from the inode's generation stands in for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode(u64, u64, i64);

impl Inode {
    /// In nanoseconds since 1970, where the file system tells.
    pub fn birth(self) -> Option<i64> {
        (self.2 > 0).then_some(self.2)
    }

    pub fn device(self) -> u64 {
        self.0
    }

    pub fn number(self) -> u64 {
        self.1
    }

    /// A device can get another number each time that it is mounted.
    pub fn without_device(self) -> Self {
        Self(0, self.1, self.2)
    }

    /// Whether the two are one file, though they may have been seen before and after a restart.
    pub fn is_like(self, other: Self) -> bool {
        self.1 == other.1 && (self.2 == other.2 || self.2 == 0)
    }
}

impl std::fmt::Display for Inode {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:x}-{:x}-{:x}", self.0, self.1, self.2)
    }
}

pub struct Pinned {
    fd: OwnedFd,
    /// As it was when pinned.
    pub stat: Statx,
    generation: OnceLock<i64>,
}

impl Pinned {
    pub fn of(fd: OwnedFd) -> io::Result<Self> {
        let stat = rustix::fs::statx(
            &fd,
            c"",
            AtFlags::EMPTY_PATH,
            StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID,
        )?;
        Ok(Self {
            fd,
            stat,
            generation: OnceLock::new(),
        })
    }

    /// What has this name in `folder`, if anything. A link is not followed.
    pub fn at(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Self>> {
        match rustix::fs::openat(
            folder,
            name,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Err(Errno::NOENT) => Ok(None),
            fd => Self::of(fd?).map(Some),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.stx_mode.into())
    }

    pub fn mode(&self) -> u32 {
        u32::from(self.stat.stx_mode) & 0o7777
    }

    pub fn inode(&self) -> Inode {
        let Statx {
            stx_dev_major,
            stx_dev_minor,
            stx_ino,
            stx_btime: birth,
            ..
        } = self.stat;
        let birth = birth
            .tv_sec
            .wrapping_mul(1_000_000_000)
            .wrapping_add(birth.tv_nsec.into());
        let birth = if birth == 0 {
            *self.generation.get_or_init(|| self.read_generation())
        } else {
            birth
        };
        Inode(
            rustix::fs::makedev(stx_dev_major, stx_dev_minor),
            stx_ino,
            birth,
        )
    }

    /// A file handle holds the generation, in a form of the file system's own. Without one this is 0.
    fn read_generation(&self) -> i64 {
        let Ok(handle) = warden_sys::file_handle(self.fd.as_fd()) else {
            return 0;
        };
        Sha256::digest(handle)
            .first_chunk()
            .map_or(0, |bytes| i64::from_le_bytes(*bytes) | i64::MIN)
    }

    /// A path that leads this process to the file itself, even if it is a link or has no name.
    pub fn handle(&self) -> String {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd())
    }

    pub fn open(&self, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::open(
            self.handle(),
            flags | OFlags::CLOEXEC | OFlags::NOCTTY,
            Mode::empty(),
        )?
        .into())
    }

    pub fn target(&self) -> io::Result<BString> {
        Ok(rustix::fs::readlinkat(&self.fd, c"", Vec::new())?
            .into_bytes()
            .into())
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(rustix::fs::chmod(self.handle(), Mode::from_raw_mode(mode))?)
    }

    /// Does `work`, if need be with the owner's `rights` added to the file's mode meanwhile.
    pub fn with_rights<T>(
        &self,
        rights: u32,
        mut work: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        match work() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let mode = rustix::fs::fstat(self)?.st_mode & 0o7777;
                self.set_mode(mode | rights).map_err(|_| error)?;
                let result = work();
                self.set_mode(mode).and(result)
            }
            result => result,
        }
    }

    /// A second hold on it, which keeps it open neither for reading nor for writing.
    pub fn again(&self) -> io::Result<Self> {
        Self::of(self.open(OFlags::PATH)?.into())
    }
}

impl From<Pinned> for OwnedFd {
    fn from(file: Pinned) -> Self {
        file.fd
    }
}

impl AsFd for Pinned {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The names in a folder, each with its inode's number and, where the file system tells, its type.
pub fn list(folder: impl AsFd) -> io::Result<Vec<(BString, u64, FileType)>> {
    let folder = rustix::fs::openat(
        folder,
        c".",
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let mut names = Vec::new();
    for entry in Dir::new(folder)? {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            names.push((
                entry.file_name().to_bytes().into(),
                entry.ino(),
                entry.file_type(),
            ));
        }
    }
    Ok(names)
}
