//! A user and mount namespace with a root of its own, built from mounts that are made first and attached afterwards.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Pid, check};

/// Moves the calling process, which must have one thread. It keeps its user and group, and no other has a name there.
pub fn enter_namespace() -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    let private = MountPropagationFlags::REC | MountPropagationFlags::PRIVATE;
    Ok(mount::mount_change("/", private)?)
}

/// A second mount of a file or a folder, with all that is mounted beneath it.
pub fn duplicate(place: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(mount::open_tree(place, c"", flags)?)
}

/// With all that is mounted beneath it. Devices there can still be written.
pub fn make_read_only(mount: BorrowedFd<'_>) -> io::Result<()> {
    // `struct mount_attr`: what to set, what to clear, the propagation, and a user namespace.
    let read_only = u64::from(MountAttrFlags::MOUNT_ATTR_RDONLY.bits());
    let attributes: [u64; 4] = [read_only, 0, 0, 0];
    // SAFETY: the path is a valid string, and the kernel reads only the given size of `attributes`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    };
    check(result).map(drop)
}

/// A new file system of this kind. Each option is `name` or `name=value`.
pub fn create(kind: &str, options: &[&str]) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for option in options {
        match option.split_once('=') {
            Some((name, value)) => mount::fsconfig_set_string(&context, name, value)?,
            None => mount::fsconfig_set_flag(&context, *option)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::MOUNT_ATTR_NOSUID,
    )?)
}

pub fn attach(mount: BorrowedFd<'_>, place: BorrowedFd<'_>) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mount, c"", place, c"", flags)?)
}

/// Makes an attached mount the namespace's root, and lets go of all that is not beneath it.
pub fn make_root(mount: BorrowedFd<'_>) -> io::Result<()> {
    rustix::process::fchdir(mount)?;
    // The old root ends up on top of the new one.
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

pub struct Mount {
    pub point: PathBuf,
    /// The type of its file system, as mount(8) shows it.
    pub kind: String,
}

fn parse_mount(line: &[u8]) -> Option<Mount> {
    use std::os::unix::ffi::OsStringExt;

    let mut fields = line.split(|byte| *byte == b' ');
    let point = std::ffi::OsString::from_vec(unescape(fields.nth(4)?)).into();
    let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
    Some(Mount {
        point,
        kind: String::from_utf8_lossy(kind).into(),
    })
}

/// What is mounted for this process.
pub fn table() -> io::Result<Vec<Mount>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let lines = table.split(|byte| *byte == b'\n');
    Ok(lines.filter_map(parse_mount).collect())
}

/// The places at which something is mounted for this process.
pub fn mount_points() -> io::Result<Vec<PathBuf>> {
    Ok(table()?.into_iter().map(|mount| mount.point).collect())
}

/// The kernel writes a space and its like as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        let digits = String::from_utf8_lossy(digits);
        bytes.extend(u8::from_str_radix(&digits, 8));
        bytes.extend(rest);
    }
    bytes
}

/// Has `command` start in the user and mount namespaces of process `holder`, in `folder` there.
pub fn start_in_namespace_of(command: &mut Command, holder: Pid, folder: &Path) -> io::Result<()> {
    let user = File::open(format!("/proc/{holder}/ns/user"))?;
    let mounts = File::open(format!("/proc/{holder}/ns/mnt"))?;
    let folder = CString::new(folder.as_os_str().as_encoded_bytes())?;
    let join = move || {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
        Ok(rustix::process::chdir(folder.as_c_str())?)
    };
    // SAFETY: `join` makes three system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(join) };
    Ok(())
}
