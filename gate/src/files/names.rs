//! Making and removing names.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, FileType, Mode};
use warden_host::Pinned;
use warden_policy::{Access, paths};
use warden_sys::socket;

use super::calls::{Name, Node};
use super::judge::{Deed, has_rights};
use super::resolve::{Last, Place};
use super::save::Loss;
use super::{Halt, Job, fail};

impl Job<'_> {
    /// The place for a new name, with the kernel's errors for one that is taken or ends in a slash.
    pub(super) fn vacancy(&self, name: &Name, is_folder: bool) -> Result<Place, Halt> {
        let place = self.resolve(name, Last::Entry)?;
        match place.found {
            Some(_) => fail(libc::EEXIST),
            None if place.is_too_long() || (!is_folder && name.path.ends_with(b"/")) => {
                Err(place.absence().into())
            }
            None => Ok(place),
        }
    }

    /// A socket remembers the address that it was given, so that is kept wherever it means the same to the gate.
    fn bind(
        &self,
        socket: BorrowedFd<'_>,
        address: &[u8],
        name: &Name,
        place: &Place,
    ) -> io::Result<()> {
        let ((holder, last), start) = (place.entry()?, self.start(libc::AT_FDCWD)?);
        let above = Pinned::at(
            &start,
            &[
                &name.path[..name.path.len().saturating_sub(last.len())],
                b".",
            ]
            .concat(),
        );
        let is_same =
            above.is_ok_and(|above| above.is_some_and(|above| above.inode() == holder.inode()));
        rustix::process::fchdir(if is_same {
            start.as_fd()
        } else {
            holder.as_fd()
        })?;
        let bound = self.masked(|| {
            socket::bind_raw(
                socket,
                &if is_same {
                    address.into()
                } else {
                    warden_sys::address::unix(last)?
                },
            )
        });
        rustix::process::chdir("/")?;
        bound?.map(drop)
    }

    pub(super) fn make(&self, name: &Name, node: &Node) -> Result<(), Halt> {
        let (mut saver, is_folder) = (self.begin_change()?, matches!(node, Node::Folder(_)));
        let place = match (self.vacancy(name, is_folder), node) {
            (_, Node::Link(target)) if target.is_empty() => return fail(libc::ENOENT),
            (Err(Halt::Failed(error)), Node::Socket(..))
                if error.kind() == io::ErrorKind::AlreadyExists =>
            {
                return fail(libc::EADDRINUSE);
            }
            (place, _) => place?,
        };
        let deed = match node {
            Node::Folder(_) => Deed::Folder,
            Node::Link(target) if !self.is_gits_probe(&place.path, target) => Deed::Link,
            _ => Deed::Create,
        };
        self.may_change_name(&saver, &place, deed)?;
        let (holder, last) = place.entry()?;
        // A folder on the way to a toolchain's cache is no more the owner's work than that is.
        if !is_folder
            || self.policy.is_in_project(&place.path)
            || !self.policy.leads_to_grant(&place.path, Access::Write)
        {
            self.save_file(
                &mut saver,
                &place.path,
                Some(holder),
                None,
                is_folder,
                Loss::Name,
            )?;
        }
        match node {
            Node::Folder(mode) => {
                self.masked(|| fs::mkdirat(holder, last, Mode::from_raw_mode(*mode)))??
            }
            Node::Special(mode, device) => {
                let kind = if mode & libc::S_IFMT == 0 {
                    FileType::RegularFile
                } else {
                    FileType::from_raw_mode(*mode)
                };
                self.masked(|| {
                    fs::mknodat(holder, last, kind, Mode::from_raw_mode(*mode), *device)
                })??
            }
            Node::Link(target) => fs::symlinkat(target.as_slice(), holder, last)?,
            Node::Socket(socket, address) => self.bind(socket.as_fd(), address, name, &place)?,
        }
        saver.made(&place.path, holder, paths::name(&place.path));
        Ok(())
    }

    pub(super) fn remove(&self, name: &Name, flags: u32) -> Result<(), Halt> {
        let flags = AtFlags::from_bits_retain(flags);
        if !AtFlags::REMOVEDIR.contains(flags) {
            return fail(libc::EINVAL);
        }
        let (mut saver, place) = (self.begin_change()?, self.resolve(name, Last::Entry)?);
        let ((holder, last), kind) = (place.entry()?, place.file()?.kind());
        let is_misfit = flags.contains(AtFlags::REMOVEDIR) != (kind == FileType::Directory);
        let refusal = match (flags.contains(AtFlags::REMOVEDIR), paths::name(&name.path)) {
            (true, b"") => libc::EBUSY,
            (true, b".") => libc::EINVAL,
            (true, b"..") => libc::ENOTEMPTY,
            (false, _) if place.is_dots() || last.ends_with(b"/") => {
                if is_misfit {
                    libc::EISDIR
                } else {
                    libc::ENOTDIR
                }
            }
            (wants_folder, _) if is_misfit => {
                has_rights(holder, fs::Access::WRITE_OK)?;
                if wants_folder {
                    libc::ENOTDIR
                } else {
                    libc::EISDIR
                }
            }
            _ => {
                self.may_change_name(&saver, &place, Deed::of_removing(kind))?;
                self.displace(&mut saver, &place, || {
                    Ok(fs::unlinkat(holder, last, flags)?)
                })?;
                saver.removed(&place.path, place.file()?);
                return Ok(());
            }
        };
        fail(refusal)
    }
}
