//! `--files kernel`: Landlock alone guards the files, and the gate serves only the lock files of a linked worktree.
//!
//! Git makes `packed-refs.lock` and a few others directly in the repository's shared folder. The
//! floor cannot open that folder without opening its hooks and config too, so in such a run the
//! gate makes, renames and removes the granted names there itself. Any other call goes to the floor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libc::c_long;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use warden_policy::{Access, paths};
use warden_sys::notify::Call;
use warden_sys::{process, procfs};

use super::backend::FileBackend;
use super::view::View;
use crate::rules::Rules;

/// The calls that remove or rename, each with the indexes of its path arguments.
const CHANGES: &[(c_long, &[usize])] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, &[0]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, &[0, 1]),
    #[cfg(target_arch = "aarch64")]
    (libc::SYS_unlinkat, &[1]),
    // renameat, which the libc crate does not name for this target.
    #[cfg(target_arch = "aarch64")]
    (38, &[1, 3]),
];

pub fn is_change(number: c_long) -> bool {
    CHANGES.iter().any(|(change, _)| *change == number)
}

pub struct Kernel {
    pub rules: &'static Rules,
    pub view: &'static View,
}

impl Kernel {
    /// The shared folder and the name in it, if the argument is a granted file directly there.
    fn shared_file(&self, call: &Call, index: usize) -> Option<(OwnedFd, Vec<u8>)> {
        let policy = self.rules.policy();
        let (_, shared) = policy.context().git_folders.as_ref()?;
        let path = process::read_string(call.tid, call.args[index]).ok()?;
        let name = paths::relative(&path, shared)
            .filter(|name| !name.contains(&b'/') && !name.starts_with(b"."))?;
        call.confirm().ok()?;
        if !policy
            .path(&path, Access::Write, self.view.facts())
            .is_allowed()
        {
            return None;
        }
        let folder = rustix::fs::openat2(
            &self.view.root,
            shared.as_slice(),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT,
        );
        Some((folder.ok()?, name.to_vec()))
    }

    fn create(call: &Call, folder: &OwnedFd, name: &[u8]) -> io::Result<i64> {
        let wanted = OFlags::from_bits_retain(call.args[2] as u32);
        let mode = Mode::from_raw_mode(call.args[3] as u32 & 0o666 & !procfs::umask(call.tid)?);
        let file = rustix::fs::openat(
            folder,
            name,
            wanted & OFlags::RWMODE | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            mode,
        )?;
        rustix::fs::fchmod(&file, mode)?;
        call.add_descriptor(file.as_fd(), None, wanted.contains(OFlags::CLOEXEC))
    }
}

impl FileBackend for Kernel {
    fn saves_changes(&self) -> bool {
        false
    }

    fn floor_holds(&self, path: &[u8]) -> bool {
        let policy = self.rules.policy();
        policy.is_open_to_change(path)
            || policy
                .path(path, Access::Read, self.view.facts())
                .is_allowed()
    }

    fn serve(&self, call: Call) {
        let indexes = CHANGES
            .iter()
            .find(|(number, _)| *number == call.number)
            .map_or(&[1][..], |(_, indexes)| indexes);
        let files: Option<Vec<_>> = indexes
            .iter()
            .map(|&index| self.shared_file(&call, index))
            .collect();
        let result = match files.as_deref() {
            Some([(folder, name)]) if call.number == libc::SYS_openat => {
                Self::create(&call, folder, name)
            }
            Some([(folder, name)]) => {
                rustix::fs::unlinkat(folder, name.as_slice(), AtFlags::empty())
                    .map(|()| 0)
                    .map_err(Into::into)
            }
            Some([(folder, from), (_, to)]) => {
                rustix::fs::renameat(folder, from.as_slice(), folder, to.as_slice())
                    .map(|()| 0)
                    .map_err(Into::into)
            }
            _ => return call.proceed(),
        };
        call.finish(result);
    }
}
