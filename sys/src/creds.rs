//! Users and capabilities. Linux keeps both for each thread, so drop them before starting any.

use std::io;

use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

fn hold(effective: CapabilitySet, permitted: CapabilitySet) -> io::Result<()> {
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() },
    )?)
}

/// Empties the bounding set, where we may. Elsewhere no_new_privs keeps it from mattering.
fn drop_bounding_set() {
    for bit in 0..64 {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        if thread::remove_capability_from_bounding_set(capability).is_err() {
            break;
        }
    }
}

/// Sets no_new_privs and gives up every capability for good, root's included.
pub fn drop_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    drop_bounding_set();
    hold(CapabilitySet::empty(), CapabilitySet::empty())
}

/// Turns root into the given user, keeping `CAP_SYS_PTRACE` where root had it, and nothing else.
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    let kept = thread::capabilities(None)?.permitted & CapabilitySet::SYS_PTRACE;
    let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
    thread::set_no_new_privs(true)?;
    drop_bounding_set();
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&groups.iter().copied().map(Gid::from_raw_unchecked).collect::<Vec<_>>())?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    hold(kept, kept)
}

/// Does `work` with no capability in effect, so that a path from the user reaches only what the
/// user could.
pub fn as_plain_user<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let before = thread::capabilities(None)?;
    hold(CapabilitySet::empty(), before.permitted)?;
    let result = work();
    hold(before.effective, before.permitted)?;
    Ok(result)
}

/// The home folder in the user database.
pub fn home_of(uid: u32) -> Option<std::path::PathBuf> {
    nix::unistd::User::from_uid(uid.into()).ok().flatten().map(|user| user.dir)
}

pub fn user_named(name: &str) -> Option<u32> {
    nix::unistd::User::from_name(name).ok().flatten().map(|user| user.uid.as_raw())
}

pub fn group_named(name: &str) -> Option<u32> {
    nix::unistd::Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw())
}

/// All of a user's groups in the user database.
pub fn groups_of(uid: u32) -> Vec<u32> {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    let groups = user
        .and_then(|user| nix::unistd::getgrouplist(&std::ffi::CString::new(user.name).ok()?, user.gid).ok());
    groups.into_iter().flatten().map(nix::unistd::Gid::as_raw).collect()
}

/// The primary group in the user database.
pub fn group_of(uid: u32) -> Option<u32> {
    nix::unistd::User::from_uid(uid.into()).ok().flatten().map(|user| user.gid.as_raw())
}

/// The name in the user database, or else the number.
pub fn name_of(uid: u32) -> String {
    nix::unistd::User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}
