//! Users and capabilities. Linux keeps both for each thread, so drop them before starting any.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// Whether this process has kept `CAP_SYS_PTRACE` in its permitted set.
static KEEPS_PTRACE: AtomicBool = AtomicBool::new(false);

fn hold(effective: CapabilitySet, permitted: CapabilitySet) -> io::Result<()> {
    Ok(thread::set_capabilities(
        None,
        CapabilitySets {
            effective,
            permitted,
            inheritable: CapabilitySet::empty(),
        },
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
    KEEPS_PTRACE.store(false, Ordering::Relaxed);
    hold(CapabilitySet::empty(), CapabilitySet::empty())
}

/// Turns root into the given user, with no capability in effect. Where root had `CAP_SYS_PTRACE`, that one stays
/// permitted, for [`with_ptrace`].
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    let kept = thread::capabilities(None)?.permitted & CapabilitySet::SYS_PTRACE;
    let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
    thread::set_no_new_privs(true)?;
    drop_bounding_set();
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(
        &groups
            .iter()
            .copied()
            .map(Gid::from_raw_unchecked)
            .collect::<Vec<_>>(),
    )?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    KEEPS_PTRACE.store(!kept.is_empty(), Ordering::Relaxed);
    hold(CapabilitySet::empty(), kept)
}

/// Makes one system call on another process, with `CAP_SYS_PTRACE` in effect if [`become_user`] kept it.
/// Never pass it a path that a user chose: the capability opens the files of root's processes in `/proc`.
pub fn with_ptrace<T>(call: impl FnOnce() -> T) -> T {
    const PTRACE: CapabilitySet = CapabilitySet::SYS_PTRACE;
    if !KEEPS_PTRACE.load(Ordering::Relaxed) || hold(PTRACE, PTRACE).is_err() {
        return call();
    }
    let result = call();
    if hold(CapabilitySet::empty(), PTRACE).is_err() {
        // To go on would leave it in effect.
        crate::process::exit_now(1);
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
