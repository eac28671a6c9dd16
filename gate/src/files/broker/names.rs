//! Making and removing names.

use super::masks::Masked;
use super::spares;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use warden_host::marks::Topic;

use rustix::fs::{self, AtFlags, FileType, Mode};
use warden_host::Pinned;
use warden_policy::operations::FileOp;
use warden_policy::{Exception, paths};
use warden_sys::socket;

use super::changes::Changes;
use super::judge::{FileJudge, removing};
use super::whole_file::content;
use crate::files::caller::Caller;
use crate::files::calls::{Name, Node};
use crate::files::outcome::{Halt, fail};
use crate::files::place::{Place, has_rights};
use crate::files::resolve::{Last, Resolver};

use crate::support::errno;

/// A socket remembers the address that it was given, so that is kept wherever it means the same to the gate.
fn bind(
    caller: Caller<'_>,
    socket: BorrowedFd<'_>,
    address: &[u8],
    name: &Name,
    place: &Place,
) -> io::Result<()> {
    let (holder, last) = place.entry()?;
    let start = caller.start_folder(libc::AT_FDCWD)?;
    let above = [
        &name.path[..name.path.len().saturating_sub(last.len())],
        b".",
    ]
    .concat();
    let is_same =
        matches!(Pinned::at(&start, &above), Ok(Some(above)) if above.inode() == holder.inode());
    let address = if is_same {
        address.into()
    } else {
        warden_sys::address::unix(last)?
    };
    rustix::process::fchdir(if is_same {
        start.as_fd()
    } else {
        holder.as_fd()
    })?;
    let bound = caller.with_umask(|| socket::bind_raw(socket, &address));
    rustix::process::chdir("/")?;
    bound?.map(drop)
}

/// Makes a folder that is about to be made a cache, for this run and for later ones.
fn adopt_cache(judge: &FileJudge<'_>, place: &Place) -> Result<(), Halt> {
    judge.caller.need_to_wait()?;
    judge.marks.put(Topic::Cache, &[&place.path], &place.path)?;
    Ok(judge
        .approvals
        .rules
        .extend(|context| context.caches.push(place.path.clone()))
        .map_err(io::Error::other)?)
}

pub fn make(
    judge: &FileJudge<'_>,
    resolver: &Resolver<'_>,
    changes: &Changes,
    name: &Name,
    node: &Node,
) -> Result<(), Halt> {
    let op = match node {
        Node::Link(target) if target.is_empty() => return fail(libc::ENOENT),
        Node::Link(_) => FileOp::CreateLink,
        Node::Folder(_) => FileOp::MakeFolder,
        Node::Special(..) | Node::Socket(..) => FileOp::Create,
    };
    let mut change = changes.begin(judge)?;
    let place = match resolver.vacancy(name, op.is_on_folder()) {
        Err(error)
            if error.kind() == io::ErrorKind::AlreadyExists && matches!(node, Node::Socket(..)) =>
        {
            return fail(libc::EADDRINUSE);
        }
        place => place?,
    };
    let exception = judge.may_change_name(&place, op)?;
    if exception == Some(Exception::NewCache) {
        adopt_cache(judge, &place)?;
    } else {
        change.log.save_vacancy(&place, op.is_on_folder())?;
    }

    let (holder, last) = place.entry()?;
    let caller = judge.caller;
    match node {
        Node::Folder(mode) if spares::make_folder(judge, &place, *mode, exception) => {}
        Node::Folder(mode) => {
            caller.with_umask(|| fs::mkdirat(holder, last, Mode::from_raw_mode(*mode)))??
        }
        Node::Special(mode, device) => {
            let kind = if mode & libc::S_IFMT == 0 {
                FileType::RegularFile
            } else {
                FileType::from_raw_mode(*mode)
            };
            caller.with_umask(|| {
                fs::mknodat(holder, last, kind, Mode::from_raw_mode(*mode), *device)
            })??
        }
        Node::Link(target) => fs::symlinkat(target.as_slice(), holder, last)?,
        Node::Socket(socket, address) => bind(caller, socket.as_fd(), address, name, &place)?,
    }
    change.made(&place, holder);
    Ok(())
}

/// Fails as the kernel does for a name that this call cannot remove.
fn check_removal(name: &Name, place: &Place, wants_folder: bool) -> io::Result<()> {
    let (holder, last) = place.entry()?;
    let is_folder = place.file()?.kind().is_dir();
    let number = match (wants_folder, paths::name(&name.path)) {
        (true, b"") => libc::EBUSY,
        (true, b".") => libc::EINVAL,
        (true, b"..") => libc::ENOTEMPTY,
        (false, _) if place.is_dots() || last.ends_with(b"/") => {
            if is_folder {
                libc::EISDIR
            } else {
                libc::ENOTDIR
            }
        }
        _ if wants_folder != is_folder => {
            has_rights(holder, fs::Access::WRITE_OK)?;
            if is_folder {
                libc::EISDIR
            } else {
                libc::ENOTDIR
            }
        }
        _ => return Ok(()),
    };
    Err(errno(number))
}

pub fn remove(
    judge: &FileJudge<'_>,
    resolver: &Resolver<'_>,
    changes: &Changes,
    name: &Name,
    flags: u32,
) -> Result<(), Halt> {
    let flags = AtFlags::from_bits_retain(flags);
    if !AtFlags::REMOVEDIR.contains(flags) {
        return fail(libc::EINVAL);
    }
    let mut change = changes.begin(judge)?;
    let place = resolver.resolve(name, Last::Entry)?;
    check_removal(name, &place, flags.contains(AtFlags::REMOVEDIR))?;
    let (holder, last) = place.entry()?;
    let file = place.file()?;
    // Husky goes on to write the hook again, which is judged against what it held.
    if judge.may_change_name(&place, removing(file.kind()))? == Some(Exception::HuskyHooks)
        && let Ok(hook) = content(file)
    {
        judge.history.note_removed_hook(&place.path, hook);
    }
    // The run may put a masked copy back later.
    if let Some(masked) = Masked::at(judge, &place)
        && has_rights(file, fs::Access::READ_OK).is_ok()
    {
        masked.look(file)?;
    }
    change
        .log
        .displace(&place, || Ok(fs::unlinkat(holder, last, flags)?))?;
    change.removed(&place, file);
    Ok(())
}
