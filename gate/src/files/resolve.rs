//! Finds what a path names, as the kernel would for the caller, and holds on to it.
//!
//! The kernel is never left to follow a link: for the gate, `/proc/self` would be the gate.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use bstr::{BString, ByteSlice};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use warden_host::Pinned;
use warden_policy::paths;
use warden_sys::{Pid, creds, process, procfs};

use super::caller::Caller;
use super::calls::{Name, Open, Target};
use super::place::{DELETED, MAX_NAME, Place, is_proc};
use crate::approvals::Approvals;
use crate::debuggers::reach;
use crate::files::view::{HANDLE, View};
use crate::support::errno;

const MAX_LINKS: usize = 40;
/// The mode of a folder such as `/tmp`: sticky, and anyone may write it.
const SHARED_FOLDER: u32 = libc::S_ISVTX | libc::S_IWOTH;

#[derive(Clone, Copy, PartialEq)]
pub enum Last {
    Followed,
    /// Followed only if a slash comes after it.
    Kept,
    /// The name itself is to be made, removed or renamed.
    Entry,
}

enum Step {
    Found(Option<Pinned>),
    /// A link, with its text.
    Text(BString),
    /// A link in `/proc`, with the file that it leads to, and the flags of the descriptor that it stands for.
    Jump(Pinned, Option<OFlags>),
}

pub struct Resolver<'a> {
    pub approvals: &'a Approvals,
    pub view: &'a View,
    pub caller: Caller<'a>,
}

impl Resolver<'_> {
    fn step_in_proc(&self, folder: &Pinned, name: &[u8]) -> io::Result<Option<Step>> {
        let path = paths::attach(&self.view.path_of(folder)?, name);
        let steps: Vec<_> = path
            .split_str("/")
            .skip(2)
            .map(|step| step.to_str().unwrap_or_default())
            .collect();
        let caller = procfs::status(self.caller.call.tid)?.process;
        let (pid, rest) = match steps.as_slice() {
            ["self"] => return Ok(Some(Step::Text(caller.to_string().into()))),
            ["thread-self"] => {
                return Ok(Some(Step::Text(
                    format!("{caller}/task/{}", self.caller.call.tid).into(),
                )));
            }
            [_, "task", pid, rest @ ..] | [pid, rest @ ..] => (pid.parse::<Pid>(), rest),
            [] => return Ok(None),
        };
        let Ok(pid) = pid else { return Ok(None) };
        let is_own = pid == self.caller.call.tid || pid == caller;
        if !is_own
            && (!self.approvals.run.contains(pid)
                || reach::is_shielded(self.approvals, pid, caller))
        {
            return Err(errno(libc::EACCES));
        }
        let (file, held) = match rest {
            ["fd", number] => {
                let number = number.parse().map_err(|_| errno(libc::ENOENT))?;
                let fd = if is_own {
                    self.caller.call.descriptor(number)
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
                let is_planted = folder.mode() & SHARED_FOLDER == SHARED_FOLDER
                    && !owners.contains(&link.stat.stx_uid);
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
    pub fn spelt(&self, Name { folder, path }: &Name) -> Option<BString> {
        if *path.first()? == b'/' {
            return Some(path.as_slice().into());
        }
        let start = procfs::folder(self.caller.call.tid, *folder).ok()?;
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
            &self.view.root,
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
        if leads_on {
            return None;
        }
        Some(Place::named(
            paths::join(b"/", &spelt),
            found,
            holder,
            leaf.into(),
        ))
    }

    pub fn resolve(&self, name: &Name, last: Last) -> io::Result<Place> {
        if !self.view.has_one_root() {
            return self.resolve_under(name, last, Some(self.caller.open_link("root")?));
        }
        match self.resolve_plainly(name, last) {
            Some(place) => Ok(place),
            None => self.resolve_under(name, last, None),
        }
    }

    /// The place for a new name, with the kernel's errors for one that is taken or ends in a slash.
    pub fn vacancy(&self, name: &Name, is_folder: bool) -> io::Result<Place> {
        let place = self.resolve(name, Last::Entry)?;
        if place.found.is_some() {
            return Err(errno(libc::EEXIST));
        }
        if place.is_too_long() || (!is_folder && name.path.ends_with(b"/")) {
            return Err(place.absence());
        }
        Ok(place)
    }

    /// What an open names, within the limits that `openat2` may set.
    pub fn locate(&self, open: &Open) -> io::Result<Place> {
        let Open {
            name,
            flags,
            resolve: limits,
            ..
        } = open;
        let last = if flags.contains(OFlags::CREATE) && name.path.ends_with(b"/") {
            Last::Entry
        } else if flags.contains(OFlags::NOFOLLOW) || open.is_exclusive() {
            Last::Kept
        } else {
            Last::Followed
        };
        if limits.is_empty() {
            return self.resolve(name, last);
        }
        let start = self.caller.start_folder(name.folder)?;
        let looking = if last == Last::Followed {
            HANDLE
        } else {
            HANDLE | OFlags::NOFOLLOW
        };
        match rustix::fs::openat2(
            &start,
            name.path.as_slice(),
            looking,
            Mode::empty(),
            *limits,
        ) {
            Err(error) if error != Errno::NOENT => Err(error.into()),
            _ if limits.contains(ResolveFlags::IN_ROOT) => {
                self.resolve_under(name, last, Some(start))
            }
            _ => self.resolve(name, last),
        }
    }

    fn resolve_under(
        &self,
        name: &Name,
        last: Last,
        own_root: Option<OwnedFd>,
    ) -> io::Result<Place> {
        let own_root = own_root.map(Pinned::of).transpose()?;
        let root = own_root.as_ref().unwrap_or(&self.view.root);
        let mut pending = name.path.clone();
        // `None` stands for the root.
        let mut folder = match pending.first() {
            None => return Err(errno(libc::ENOENT)),
            Some(b'/') => None,
            Some(_) => Some(Pinned::of(self.caller.start_folder(name.folder)?)?),
        };
        let mut links = 0;
        let mut aliases = Vec::new();
        loop {
            let slashes = pending.iter().take_while(|byte| **byte == b'/').count();
            let length = pending.rfind_not_byteset("/").map_or(slashes, |at| at + 1);
            let has_slash = length < pending.len();
            let mut way = &pending[slashes..length];
            let mut here = folder.as_ref().unwrap_or(root);
            // Where no link is on the way, one call finds the last folder.
            if own_root.is_none()
                && let Some((above, name)) = way.rsplit_once_str("/")
            {
                match rustix::fs::openat2(
                    here,
                    above,
                    HANDLE | OFlags::DIRECTORY,
                    Mode::empty(),
                    ResolveFlags::NO_SYMLINKS,
                ) {
                    Err(Errno::LOOP | Errno::NAMETOOLONG | Errno::ACCESS) => {}
                    found => {
                        here = folder.insert(Pinned::of(found?)?);
                        way = name;
                    }
                }
            }
            let (first, rest) = way
                .split_once_str("/")
                .map_or((way, None), |(first, rest)| (first, Some(rest)));
            let first = if first.is_empty() { b"." } else { first };
            let slash: &[u8] = if has_slash { b"/" } else { b"" };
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
                    if rest.is_none() {
                        aliases.push(paths::attach(&self.view.path_of(here)?, first));
                    }
                    if target.starts_with(b"/") {
                        folder = None;
                    }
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
                    folder = Some(next);
                    pending = [rest, slash].concat();
                    continue;
                }
                (Step::Jump(file, held), None) => Place::of_descriptor(self.view, file, held)?,
                (Step::Found(found), None) => {
                    let path = match &found {
                        Some(dots) if matches!(first, b"." | b"..") => self.view.path_of(dots)?,
                        _ => paths::attach(&self.view.path_of(here)?, first),
                    };
                    let holder = folder
                        .map_or_else(|| Pinned::of(root.as_fd().try_clone_to_owned()?), Ok)?;
                    Place {
                        aliases,
                        ..Place::named(path, found, holder, [first, slash].concat())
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

    pub fn find(&self, target: &Target) -> io::Result<Place> {
        let place = match target {
            Target::Named { name, follows } => {
                self.resolve(name, if *follows { Last::Followed } else { Last::Kept })?
            }
            Target::Behind(fd) | Target::Open(fd) => {
                Place::of_descriptor(self.view, Pinned::of(self.caller.start_folder(*fd)?)?, None)?
            }
        };
        place.file()?;
        Ok(place)
    }
}
