//! Finds what a path names, as the kernel would for the caller, and holds on to it.
//!
//! The kernel is never left to follow a link: for the gate, `/proc/self` would be the gate.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use bstr::{BString, ByteSlice};
use rustix::fs::{FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::io::Errno;
use warden_host::{Pinned, list};
use warden_policy::paths;
use warden_sys::{Pid, creds, process, procfs};

use super::calls::{Name, Target};
use super::{Files, Job};
use crate::errno;

const MAX_LINKS: usize = 40;
const MAX_NAME: usize = 255;
pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
pub const DELETED: &[u8] = b" (deleted)";

#[derive(Clone, Copy, PartialEq)]
pub enum Last {
    Followed,
    /// Followed only if a slash comes after it.
    Kept,
    /// The name itself is to be made, removed or renamed.
    Entry,
}

pub struct Place {
    /// Absolute, with no link in it. A pipe and its like have the kernel's word for them.
    pub path: BString,
    pub found: Option<Pinned>,
    /// The folder and the name in it, with any final slash. Absent if it was reached by a descriptor.
    pub entry: Option<(Pinned, Vec<u8>)>,
    /// The flags of that descriptor.
    pub held: Option<OFlags>,
    pub is_deleted: bool,
    /// The links that stood for it.
    pub aliases: Vec<BString>,
}

enum Step {
    Found(Option<Pinned>),
    /// A link, with its text.
    Text(BString),
    /// A link in `/proc`, with the file that it leads to, and the flags of the descriptor that it stands for.
    Jump(Pinned, Option<OFlags>),
}

pub fn is_proc(file: &Pinned) -> bool {
    file.stat.stx_dev_major == 0
        && file.stat.stx_blocks == 0
        && rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == PROC_SUPER_MAGIC)
}

impl Place {
    pub fn file(&self) -> io::Result<&Pinned> {
        self.found.as_ref().ok_or_else(|| self.absence())
    }

    /// The kernel says so only after its other checks of an entry.
    pub fn is_too_long(&self) -> bool {
        self.found.is_none() && paths::name(&self.path).len() > MAX_NAME
    }

    pub fn absence(&self) -> io::Error {
        errno(if self.is_too_long() {
            libc::ENAMETOOLONG
        } else {
            libc::ENOENT
        })
    }

    pub fn entry(&self) -> io::Result<(&Pinned, &[u8])> {
        self.entry
            .as_ref()
            .map(|(folder, name)| (folder, name.as_slice()))
            .ok_or_else(|| errno(libc::ENOENT))
    }

    /// Whether it ends in `.` or `..`, or is the root, which no call makes, removes or renames.
    pub fn is_dots(&self) -> bool {
        self.entry
            .as_ref()
            .is_some_and(|(_, name)| matches!(paths::name(name), b"." | b".."))
    }

    /// Whether it is a pipe, a memory file or the like, which no rule is about.
    pub fn is_nameless(&self) -> bool {
        !self.path.starts_with(b"/") || (self.is_deleted && self.path.starts_with(b"/memfd:"))
    }
}

impl Files {
    /// A folder too deep for the kernel to name is named by climbing from it.
    pub(super) fn path_of(&self, file: &Pinned) -> io::Result<BString> {
        let (mut above, mut names): (Option<Pinned>, Vec<BString>) = (None, Vec::new());
        loop {
            let here = above.as_ref().unwrap_or(file);
            match rustix::fs::readlinkat(
                &self.descriptors,
                here.as_fd().as_raw_fd().to_string(),
                Vec::new(),
            ) {
                Err(Errno::NAMETOOLONG) if here.kind() == FileType::Directory => {}
                path => {
                    return Ok(bstr::join(
                        "/",
                        [path?.into_bytes().into()]
                            .into_iter()
                            .chain(names.into_iter().rev()),
                    )
                    .into());
                }
            }
            let parent = Pinned::at(here, b"..")?.ok_or_else(|| errno(libc::ENOENT))?;
            let is_it = |name: &BString| {
                Pinned::at(&parent, name)
                    .is_ok_and(|found| found.is_some_and(|found| found.inode() == here.inode()))
            };
            let mut entries = list(&parent)?;
            entries.sort_by_key(|(_, number, _)| *number != here.stat.stx_ino);
            names.push(
                entries
                    .into_iter()
                    .map(|(name, ..)| name)
                    .find(is_it)
                    .ok_or_else(|| errno(libc::ENOENT))?,
            );
            above = Some(parent);
        }
    }

    /// The place of a file that was reached by a descriptor.
    pub(super) fn place_of(&self, file: Pinned, held: Option<OFlags>) -> io::Result<Place> {
        let mut path = self.path_of(&file)?;
        let is_there = || {
            Pinned::at(&self.root, &[b".", path.as_slice()].concat())
                .is_ok_and(|found| found.is_some_and(|found| found.inode() == file.inode()))
        };
        let is_deleted = path.ends_with(DELETED) && !is_there();
        if is_deleted {
            let length = path.len() - DELETED.len();
            path.truncate(length);
        }
        Ok(Place {
            path,
            found: Some(file),
            entry: None,
            held,
            is_deleted,
            aliases: Vec::new(),
        })
    }
}

impl Job<'_> {
    fn own(&self, link: &str) -> io::Result<OwnedFd> {
        let fd = procfs::open_link(self.call.tid, link)?;
        self.call.confirm().map(|()| fd)
    }

    pub(super) fn start(&self, folder: i32) -> io::Result<OwnedFd> {
        if folder == libc::AT_FDCWD {
            self.own("cwd")
        } else {
            self.call.descriptor(folder)
        }
    }

    fn step_in_proc(&self, folder: &Pinned, name: &[u8]) -> io::Result<Option<Step>> {
        let path = paths::attach(&self.files.path_of(folder)?, name);
        let steps: Vec<_> = path
            .split_str("/")
            .skip(2)
            .map(|step| step.to_str().unwrap_or_default())
            .collect();
        let caller = procfs::status(self.call.tid)?.process;
        let (pid, rest) = match steps.as_slice() {
            ["self"] => return Ok(Some(Step::Text(caller.to_string().into()))),
            ["thread-self"] => {
                return Ok(Some(Step::Text(
                    format!("{caller}/task/{}", self.call.tid).into(),
                )));
            }
            [_, "task", pid, rest @ ..] | [pid, rest @ ..] => (pid.parse::<Pid>(), rest),
            [] => return Ok(None),
        };
        let Ok(pid) = pid else { return Ok(None) };
        let is_own = pid == self.call.tid || pid == caller;
        if !is_own && !self.gate.contains(pid) {
            return Err(errno(libc::EACCES));
        }
        let (file, held) = match rest {
            ["fd", number] => {
                let number = number.parse().map_err(|_| errno(libc::ENOENT))?;
                let fd = if is_own {
                    self.call.descriptor(number)
                } else {
                    process::descriptor(procfs::status(pid)?.process, number)
                };
                let fd = fd.map_err(|_| errno(libc::ENOENT))?;
                let flags = rustix::fs::fcntl_getfl(&fd)?;
                (fd, is_own.then_some(flags))
            }
            _ => (
                creds::with_ptrace(|| rustix::fs::openat(folder, name, HANDLE, Mode::empty()))?,
                None,
            ),
        };
        Ok(Some(Step::Jump(Pinned::of(file)?, held)))
    }

    fn step(&self, folder: &Pinned, name: &[u8], follows: bool, root: &Pinned) -> io::Result<Step> {
        let name = if name == b".." && folder.inode() == root.inode() {
            b"."
        } else {
            name
        };
        let found = Pinned::at(folder, name);
        let is_link = |found: &Option<Pinned>| {
            found
                .as_ref()
                .is_some_and(|file| file.kind() == FileType::Symlink)
        };
        // Only a process itself may look into its `fd` folder, once it is undumpable.
        if follows
            && found.as_ref().map_or(true, is_link)
            && is_proc(folder)
            && let Some(step) = self.step_in_proc(folder, name)?
        {
            return Ok(step);
        }
        match found? {
            Some(link) if follows && link.kind() == FileType::Symlink => {
                // As `fs.protected_symlinks` has it.
                let owners = [rustix::process::geteuid().as_raw(), folder.stat.stx_uid];
                let is_planted =
                    folder.mode() & 0o1002 == 0o1002 && !owners.contains(&link.stat.stx_uid);
                if is_planted {
                    Err(errno(libc::EACCES))
                } else {
                    link.target().map(Step::Text)
                }
            }
            found => Ok(Step::Found(found)),
        }
    }

    /// The path from the root, if its start has one. The kernel has not yet been asked whether it holds links.
    pub(super) fn spelt(&self, Name { folder, path }: &Name) -> Option<BString> {
        if *path.first()? == b'/' {
            return Some(path.as_slice().into());
        }
        let start = procfs::folder(self.call.tid, *folder).ok()?;
        (start.starts_with(b"/") && !start.ends_with(DELETED)).then(|| paths::attach(&start, path))
    }

    /// Most paths have no link and no `..` in them, and then the path is known without asking the kernel.
    fn resolve_plainly(&self, name: &Name, last: Last) -> Option<Place> {
        let spelt = self.spelt(name)?;
        let (above, leaf) = spelt.split_at(spelt.rfind_byte(b'/')?);
        let leaf = leaf
            .get(1..)
            .filter(|leaf| !matches!(*leaf, b"" | b"." | b".."))?;
        let way = Some([b".", above].concat()).filter(|way| !paths::may_climb(way))?;
        let holder = rustix::fs::openat2(
            &self.files.root,
            way,
            HANDLE | OFlags::DIRECTORY,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        );
        let holder = Pinned::of(holder.ok()?).ok()?;
        let found = Pinned::at(&holder, leaf).ok()?;
        let leads_on = last == Last::Followed
            && found
                .as_ref()
                .is_some_and(|file| file.kind() == FileType::Symlink);
        let (path, entry) = (paths::join(b"/", &spelt), Some((holder, leaf.into())));
        (!leads_on).then_some(Place {
            path,
            found,
            entry,
            held: None,
            is_deleted: false,
            aliases: Vec::new(),
        })
    }

    pub(super) fn resolve(&self, name: &Name, last: Last) -> io::Result<Place> {
        match self.files.has_one_root() {
            true => self
                .resolve_plainly(name, last)
                .map_or_else(|| self.resolve_under(name, last, None), Ok),
            false => self.resolve_under(name, last, Some(self.own("root")?)),
        }
    }

    pub(super) fn resolve_under(
        &self,
        name: &Name,
        last: Last,
        own_root: Option<OwnedFd>,
    ) -> io::Result<Place> {
        let own_root = own_root.map(Pinned::of).transpose()?;
        let (root, mut pending) = (
            own_root.as_ref().unwrap_or(&self.files.root),
            name.path.clone(),
        );
        // `None` stands for the root.
        let mut folder = match pending.first() {
            None => return Err(errno(libc::ENOENT)),
            Some(b'/') => None,
            Some(_) => Some(Pinned::of(self.start(name.folder)?)?),
        };
        let (mut links, mut aliases) = (0, Vec::new());
        loop {
            let slashes = pending.iter().take_while(|byte| **byte == b'/').count();
            let length = pending.rfind_not_byteset("/").map_or(slashes, |at| at + 1);
            let (has_slash, mut way) = (length < pending.len(), &pending[slashes..length]);
            let mut here = folder.as_ref().unwrap_or(root);
            if let Some((above, name)) = way.rsplit_once_str("/").filter(|_| own_root.is_none()) {
                match rustix::fs::openat2(
                    here,
                    above,
                    HANDLE | OFlags::DIRECTORY,
                    Mode::empty(),
                    ResolveFlags::NO_SYMLINKS,
                ) {
                    Err(Errno::LOOP | Errno::NAMETOOLONG | Errno::ACCESS) => {}
                    found => (here, way) = (folder.insert(Pinned::of(found?)?), name),
                }
            }
            let (first, rest) = way
                .split_once_str("/")
                .map_or((way, None), |(first, rest)| (first, Some(rest)));
            let (first, slash) = (
                if first.is_empty() { b"." } else { first },
                if has_slash { &b"/"[..] } else { b"" },
            );
            let follows =
                rest.is_some() || last == Last::Followed || (last == Last::Kept && has_slash);
            let step = match self.step(here, first, follows, root) {
                Err(error)
                    if !follows
                        && last == Last::Entry
                        && first.len() > MAX_NAME
                        && error.raw_os_error() == Some(libc::ENAMETOOLONG) =>
                {
                    Step::Found(None)
                }
                step => step?,
            };
            let place = match (step, rest) {
                (Step::Text(_), _) if links == MAX_LINKS => return Err(errno(libc::ELOOP)),
                (Step::Text(target), _) => {
                    links += 1;
                    aliases.extend(
                        rest.is_none()
                            .then(|| {
                                self.files
                                    .path_of(here)
                                    .map(|path| paths::attach(&path, first))
                            })
                            .transpose()?,
                    );
                    folder = folder.filter(|_| !target.starts_with(b"/"));
                    pending = [
                        &target,
                        &rest.map(|rest| [b"/", rest].concat()).unwrap_or_default()[..],
                        slash,
                    ]
                    .concat();
                    continue;
                }
                (Step::Found(None), Some(_)) => return Err(errno(libc::ENOENT)),
                (Step::Found(Some(next)) | Step::Jump(next, _), Some(rest)) => {
                    (folder, pending) = (Some(next), [rest, slash].concat());
                    continue;
                }
                (Step::Jump(file, held), None) => self.files.place_of(file, held)?,
                (Step::Found(found), None) => {
                    let path = match &found {
                        Some(dots) if matches!(first, b"." | b"..") => self.files.path_of(dots)?,
                        _ => paths::attach(&self.files.path_of(here)?, first),
                    };
                    let holder = folder
                        .map_or_else(|| Pinned::of(root.as_fd().try_clone_to_owned()?), Ok)?;
                    Place {
                        path,
                        found,
                        entry: Some((holder, [first, slash].concat())),
                        held: None,
                        is_deleted: false,
                        aliases,
                    }
                }
            };
            let is_other = place
                .found
                .as_ref()
                .is_some_and(|file| file.kind() != FileType::Directory);
            return if has_slash && is_other && last != Last::Entry {
                Err(errno(libc::ENOTDIR))
            } else {
                Ok(place)
            };
        }
    }

    pub(super) fn find(&self, target: &Target) -> io::Result<Place> {
        let place = match target {
            Target::Named { name, follows } => {
                self.resolve(name, if *follows { Last::Followed } else { Last::Kept })?
            }
            Target::Behind(fd) | Target::Open(fd) => {
                self.files.place_of(Pinned::of(self.start(*fd)?)?, None)?
            }
        };
        place.file()?;
        Ok(place)
    }
}
