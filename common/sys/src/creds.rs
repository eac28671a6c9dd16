//! Users and capabilities. Linux keeps both for each thread, so drop them before starting any.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use caps::{CapSet, Capability, CapsHashSet};
use rustix::process::{Gid, Uid};
use rustix::thread;

/// Whether this process has kept `CAP_SYS_PTRACE` in its permitted set.
static KEEPS_PTRACE: AtomicBool = AtomicBool::new(false);
static PTRACE: LazyLock<CapsHashSet> = LazyLock::new(|| [Capability::CAP_SYS_PTRACE].into());

/// Sets no_new_privs, and empties the bounding set where we may. Elsewhere no_new_privs keeps that from mattering.
fn forbid_new_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let _ = caps::clear(None, CapSet::Bounding);
    Ok(())
}

/// Leaves no capability in effect, and only these permitted.
fn keep_only(permitted: &CapsHashSet) -> io::Result<()> {
    caps::clear(None, CapSet::Effective).map_err(io::Error::other)?;
    caps::clear(None, CapSet::Inheritable).map_err(io::Error::other)?;
    caps::set(None, CapSet::Permitted, permitted).map_err(io::Error::other)?;
    KEEPS_PTRACE.store(!permitted.is_empty(), Ordering::Relaxed);
    Ok(())
}

/// Sets no_new_privs and gives up every capability for good, root's included.
pub fn drop_privileges() -> io::Result<()> {
    forbid_new_privileges()?;
    keep_only(&CapsHashSet::new())
}

/// Turns root into the given user, with no capability in effect. Where root had `CAP_SYS_PTRACE`, that one stays
/// permitted, for [`with_ptrace`].
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    let permitted = caps::read(None, CapSet::Permitted).map_err(io::Error::other)?;
    let uid = Uid::from_raw_unchecked(uid);
    let gid = Gid::from_raw_unchecked(gid);
    let groups: Vec<_> = groups
        .iter()
        .copied()
        .map(Gid::from_raw_unchecked)
        .collect();
    forbid_new_privileges()?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&groups)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    keep_only(&(&permitted & &PTRACE))
}

/// Makes one system call on another process, with `CAP_SYS_PTRACE` in effect if [`become_user`] kept it.
/// Never pass it a path that a user chose: the capability opens the files of root's processes in `/proc`.
pub fn with_ptrace<T>(call: impl FnOnce() -> T) -> T {
    if !KEEPS_PTRACE.load(Ordering::Relaxed) || caps::set(None, CapSet::Effective, &PTRACE).is_err()
    {
        return call();
    }
    let result = call();
    if caps::clear(None, CapSet::Effective).is_err() {
        // To go on would leave it in effect.
        std::process::abort();
    }
    result
}

/// The home folder in the user database.
pub fn home_of(uid: u32) -> Option<std::path::PathBuf> {
    nix::unistd::User::from_uid(uid.into())
        .ok()
        .flatten()
        .map(|user| user.dir)
}

pub fn user_named(name: &str) -> Option<u32> {
    nix::unistd::User::from_name(name)
        .ok()
        .flatten()
        .map(|user| user.uid.as_raw())
}

pub fn group_named(name: &str) -> Option<u32> {
    nix::unistd::Group::from_name(name)
        .ok()
        .flatten()
        .map(|group| group.gid.as_raw())
}

/// All of a user's groups in the user database.
pub fn groups_of(uid: u32) -> Vec<u32> {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    let groups = user.and_then(|user| {
        nix::unistd::getgrouplist(&std::ffi::CString::new(user.name).ok()?, user.gid).ok()
    });
    groups
        .into_iter()
        .flatten()
        .map(nix::unistd::Gid::as_raw)
        .collect()
}

/// The primary group in the user database.
pub fn group_of(uid: u32) -> Option<u32> {
    nix::unistd::User::from_uid(uid.into())
        .ok()
        .flatten()
        .map(|user| user.gid.as_raw())
}

/// The name in the user database, or else the number.
pub fn name_of(uid: u32) -> String {
    nix::unistd::User::from_uid(uid.into())
        .ok()
        .flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}
