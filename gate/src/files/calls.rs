//! The file calls that the gate serves, each read into one of a few requests.

use std::io;
use std::os::fd::OwnedFd;

use libc::*;
use rustix::fs::{OFlags, ResolveFlags, Timespec, Timestamps};
use warden_sys::address::unix_name;
use warden_sys::notify::Call;

use crate::addresses::{is_unix, read_address};
use crate::support::errno;

// The libc crate does not name these on every target.
const FCHMODAT2: c_long = 452;
pub const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};
const MAX_ATTRIBUTE: usize = 64 << 10;

/// The flags that say how a file is found, and have no part in opening it again by its handle.
pub const FINDING: OFlags = OFlags::NOFOLLOW.union(OFlags::CREATE).union(OFlags::EXCL);

/// A path, and the caller's descriptor of the folder that it starts from.
pub struct Name {
    pub folder: i32,
    pub path: Vec<u8>,
}

/// A file that exists.
pub enum Target {
    Named {
        name: Name,
        follows: bool,
    },
    /// `AT_EMPTY_PATH` with an empty path.
    Behind(i32),
    /// The first argument of `fchmod` and its like.
    Open(i32),
}

pub struct Open {
    pub name: Name,
    pub flags: OFlags,
    pub mode: u32,
    pub resolve: ResolveFlags,
    /// Whether the flags are in a register. Those of `openat2` are in memory, where another thread can change them.
    pub has_fixed_flags: bool,
}

impl Open {
    pub fn reads(&self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::WRONLY
    }

    pub fn writes(&self) -> bool {
        self.flags.intersects(OFlags::RWMODE | OFlags::TRUNC)
    }

    pub fn changes(&self) -> bool {
        self.writes() || self.flags.contains(OFlags::CREATE)
    }

    /// Whether it looks like `mkstemp`, whose name is another at each try.
    pub fn makes_temporary_file(&self) -> bool {
        self.is_exclusive() && self.mode == 0o600
    }

    pub fn is_exclusive(&self) -> bool {
        self.flags.contains(OFlags::CREATE | OFlags::EXCL)
    }

    /// Whether the kernel will ask the floor for the right to write, whatever the caller's memory holds by then.
    /// The floor gives that right only for a few devices, so "continue" can reach nothing else.
    pub fn needs_write_right(&self) -> bool {
        self.has_fixed_flags
            && [OFlags::WRONLY, OFlags::RDWR].contains(&(self.flags & OFlags::RWMODE))
    }

    pub fn opens_only_folders(&self) -> bool {
        self.has_fixed_flags && self.flags.contains(OFlags::DIRECTORY)
    }

    /// Whether a descriptor with these flags already allows as much.
    pub fn is_within(&self, held: OFlags) -> bool {
        let mode = held & OFlags::RWMODE;
        !held.contains(OFlags::PATH)
            && (mode == OFlags::RDWR
                || (self.reads(), self.writes())
                    == (mode == OFlags::RDONLY, mode == OFlags::WRONLY))
    }
}

pub enum Node {
    Folder(u32),
    Special(u32, u64),
    Link(Vec<u8>),
    Socket(OwnedFd, Vec<u8>),
}

pub enum Alteration {
    Length(i64),
    Mode(u32),
    Owner(u32, u32),
    Times(Timestamps),
    SetAttribute(Vec<u8>, Vec<u8>, u32),
    RemoveAttribute(Vec<u8>),
}

pub enum Request {
    Open(Open),
    Make(Name, Node),
    Remove(Name, u32),
    Rename(Name, Name, u32),
    Link(Target, Name),
    Alter(Target, Alteration),
    /// `TIOCGPTPEER`: the other end of a pty, with these flags.
    PtyPeer(i32, OFlags),
    /// Nothing that the floor leaves open.
    Harmless,
}

struct Arguments<'a>(&'a Call);

impl Arguments<'_> {
    fn int(&self, index: usize) -> u32 {
        self.0.args[index] as u32
    }

    fn path(&self, index: usize) -> io::Result<Vec<u8>> {
        self.0.read_string(self.0.args[index], PATH_MAX as usize)
    }

    fn name(&self, index: usize) -> io::Result<Name> {
        Ok(Name {
            folder: AT_FDCWD,
            path: self.path(index)?,
        })
    }

    /// A descriptor, then a path.
    fn at(&self, index: usize) -> io::Result<Name> {
        Ok(Name {
            folder: self.int(index) as i32,
            path: self.path(index + 1)?,
        })
    }

    /// The first argument: a path that is followed, one that is not, or a descriptor, as `forms` lists the calls.
    fn first(&self, forms: [c_long; 3]) -> io::Result<Target> {
        Ok(match self.0.number {
            number if number == forms[2] => Target::Open(self.int(0) as i32),
            number => Target::Named {
                name: self.name(0)?,
                follows: number == forms[0],
            },
        })
    }

    fn target(&self, flags: u32) -> io::Result<Target> {
        let (flags, name) = (flags as i32, self.at(0)?);
        match () {
            _ if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0 => Err(errno(EINVAL)),
            _ if flags & AT_EMPTY_PATH != 0 && name.path.is_empty() => {
                Ok(Target::Behind(name.folder))
            }
            _ => Ok(Target::Named {
                name,
                follows: flags & AT_SYMLINK_NOFOLLOW == 0,
            }),
        }
    }

    fn words(&self, index: usize, count: usize) -> io::Result<Vec<u64>> {
        Ok(self
            .0
            .read(self.0.args[index], 8 * count)?
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .collect())
    }

    /// Two times, whose fractions count in `unit` nanoseconds, or which have none if that is 0.
    fn times(&self, index: usize, unit: i64) -> io::Result<Alteration> {
        let words = match self.0.args[index] {
            0 => vec![0, UTIME_NOW, 0, UTIME_NOW],
            _ if unit == 0 => self
                .words(index, 2)?
                .into_iter()
                .flat_map(|seconds| [seconds as i64, 0])
                .collect(),
            _ => self
                .words(index, 4)?
                .chunks(2)
                .flat_map(|time| [time[0] as i64, (time[1] as i64).saturating_mul(unit)])
                .collect(),
        };
        let time = |at: usize| Timespec {
            tv_sec: words[at],
            tv_nsec: words[at + 1],
        };
        Ok(Alteration::Times(Timestamps {
            last_access: time(0),
            last_modification: time(2),
        }))
    }

    /// For the calls that take a null path to mean their descriptor.
    fn timed(&self, flags: u32) -> io::Result<Target> {
        match (self.0.args[1], self.int(0) as i32) {
            (0, AT_FDCWD) => Err(errno(EFAULT)),
            (0, _) if flags != 0 => Err(errno(EINVAL)),
            (0, fd) => Ok(Target::Open(fd)),
            _ => self.target(flags),
        }
    }

    fn attribute(&self) -> io::Result<Vec<u8>> {
        let name = self.0.read_string(self.0.args[1], 256);
        name.map_err(|error| {
            if error.raw_os_error() == Some(ENAMETOOLONG) {
                errno(ERANGE)
            } else {
                error
            }
        })
    }

    fn value(&self) -> io::Result<Vec<u8>> {
        match self.0.args[3] as usize {
            length if length > MAX_ATTRIBUTE => Err(errno(E2BIG)),
            length => self.0.read(self.0.args[2], length),
        }
    }

    /// The kernel checks the structure before it looks at the path, and an empty path then fails.
    fn open_how(&self) -> io::Result<Request> {
        let size = self.0.args[3] as usize;
        let how = match size {
            ..24 => return Err(errno(EINVAL)),
            24..=4096 => self.words(2, size / 8)?,
            _ => return Err(errno(E2BIG)),
        };
        let (flags, resolve) = (
            OFlags::from_bits_retain(how[0] as u32),
            ResolveFlags::from_bits_retain(how[2]),
        );
        let mode = rustix::fs::Mode::from_bits_retain(how[1] as u32);
        match rustix::fs::openat2(rustix::fs::CWD, c"", flags, mode, resolve) {
            _ if how[3..].iter().any(|word| *word != 0) => Err(errno(E2BIG)),
            _ if (how[0] | how[1]) >> 32 != 0 => Err(errno(EINVAL)),
            Err(error) if error != rustix::io::Errno::NOENT => Err(error.into()),
            // The kernel lets a gate hand over no such descriptor. Programs then fall back to `openat`.
            _ if flags.contains(OFlags::PATH) => Err(errno(ENOSYS)),
            _ => {
                let name = self.at(0)?;
                Ok(Request::Open(Open {
                    name,
                    flags,
                    mode: how[1] as u32,
                    resolve,
                    has_fixed_flags: false,
                }))
            }
        }
    }

    fn bind(&self) -> io::Result<Request> {
        let address = read_address(self.0, self.0.args[1], self.0.args[2]).unwrap_or_default();
        let Some(path) = unix_name(&address).filter(|name| name.first() != Some(&0)) else {
            return Ok(Request::Harmless);
        };
        let (name, socket) = (
            Name {
                folder: AT_FDCWD,
                path: path.into(),
            },
            self.0.descriptor(self.int(0) as i32)?,
        );
        let is_unix = is_unix(std::os::fd::AsFd::as_fd(&socket))?;
        Ok(if is_unix {
            Request::Make(name, Node::Socket(socket, address))
        } else {
            Request::Harmless
        })
    }
}

impl Request {
    /// Where the symbolic link that this makes will lead.
    pub fn link_target(&self) -> Option<&[u8]> {
        match self {
            Self::Make(_, Node::Link(target)) => Some(target),
            _ => None,
        }
    }

    #[allow(non_upper_case_globals, reason = "the libc crate's names for calls")]
    pub fn read(call: &Call) -> io::Result<Self> {
        use Alteration::*;
        use Request::{Alter, Link, Make, Remove, Rename};
        let a = Arguments(call);
        let open = |name, flags: u32, mode| {
            Self::Open(Open {
                name,
                flags: OFlags::from_bits_retain(flags),
                mode,
                resolve: ResolveFlags::empty(),
                has_fixed_flags: true,
            })
        };
        Ok(match call.number {
            SYS_openat => open(a.at(0)?, a.int(2), a.int(3)),
            SYS_openat2 => a.open_how()?,
            SYS_mkdirat => Make(a.at(0)?, Node::Folder(a.int(2))),
            SYS_mknodat => Make(a.at(0)?, Node::Special(a.int(2), a.int(3).into())),
            SYS_symlinkat => Make(a.at(1)?, Node::Link(a.path(0)?)),
            SYS_bind => a.bind()?,
            SYS_unlinkat => Remove(a.at(0)?, a.int(2)),
            RENAMEAT => Rename(a.at(0)?, a.at(2)?, 0),
            SYS_renameat2 => Rename(a.at(0)?, a.at(2)?, a.int(4)),
            SYS_linkat if a.int(4) as i32 & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0 => {
                return Err(errno(EINVAL));
            }
            SYS_linkat => {
                let flags = a.int(4) as i32;
                let follow = if flags & AT_SYMLINK_FOLLOW == 0 {
                    AT_SYMLINK_NOFOLLOW
                } else {
                    0
                };
                Link(a.target((flags & AT_EMPTY_PATH | follow) as u32)?, a.at(2)?)
            }
            SYS_truncate if (call.args[1] as i64) < 0 => return Err(errno(EINVAL)),
            SYS_truncate => Alter(
                a.first([SYS_truncate, -1, -1])?,
                Length(call.args[1] as i64),
            ),
            SYS_fchmod => Alter(Target::Open(a.int(0) as i32), Mode(a.int(1))),
            SYS_fchmodat => Alter(a.target(0)?, Mode(a.int(2))),
            FCHMODAT2 => Alter(a.target(a.int(3))?, Mode(a.int(2))),
            SYS_fchown => Alter(Target::Open(a.int(0) as i32), Owner(a.int(1), a.int(2))),
            SYS_fchownat => Alter(a.target(a.int(4))?, Owner(a.int(2), a.int(3))),
            SYS_utimensat => Alter(a.timed(a.int(3))?, a.times(2, 1)?),
            SYS_setxattr | SYS_lsetxattr | SYS_fsetxattr => Alter(
                a.first([SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr])?,
                SetAttribute(a.attribute()?, a.value()?, a.int(4)),
            ),
            SYS_removexattr | SYS_lremovexattr | SYS_fremovexattr => Alter(
                a.first([SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr])?,
                RemoveAttribute(a.attribute()?),
            ),
            SYS_ioctl => Self::PtyPeer(a.int(0) as i32, OFlags::from_bits_retain(a.int(2))),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                SYS_open => open(a.name(0)?, a.int(1), a.int(2)),
                SYS_creat => open(a.name(0)?, (O_CREAT | O_WRONLY | O_TRUNC) as u32, a.int(1)),
                SYS_mkdir => Make(a.name(0)?, Node::Folder(a.int(1))),
                SYS_mknod => Make(a.name(0)?, Node::Special(a.int(1), a.int(2).into())),
                SYS_symlink => Make(a.name(1)?, Node::Link(a.path(0)?)),
                SYS_unlink => Remove(a.name(0)?, 0),
                SYS_rmdir => Remove(a.name(0)?, AT_REMOVEDIR as u32),
                SYS_rename => Rename(a.name(0)?, a.name(1)?, 0),
                SYS_link => Link(a.first([-1, SYS_link, -1])?, a.name(1)?),
                SYS_chmod => Alter(a.first([SYS_chmod, -1, -1])?, Mode(a.int(1))),
                SYS_chown | SYS_lchown => Alter(
                    a.first([SYS_chown, SYS_lchown, -1])?,
                    Owner(a.int(1), a.int(2)),
                ),
                SYS_utime => Alter(a.first([SYS_utime, -1, -1])?, a.times(1, 0)?),
                SYS_utimes => Alter(a.first([SYS_utimes, -1, -1])?, a.times(1, 1000)?),
                SYS_futimesat => Alter(a.timed(0)?, a.times(2, 1000)?),
                _ => return Err(errno(ENOSYS)),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(errno(ENOSYS)),
        })
    }
}
