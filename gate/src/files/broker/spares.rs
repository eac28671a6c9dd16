//! Makes a new folder out of a spare one that the floor holds, so that a program in it can be run at once.

use rustix::fs::{self, AtFlags, Mode, RenameFlags};
use warden_host::{Pinned, list};
use warden_policy::{Access, Area, Exception};
use warden_sys::procfs;

use super::judge::FileJudge;
use crate::files::place::Place;

fn move_into_place(judge: &FileJudge<'_>, place: &Place, mode: u32) -> Option<()> {
    let (holder, name) = place.entry().ok()?;
    let spares = judge
        .approvals
        .run
        .setup
        .brokered
        .as_ref()?
        .spares
        .as_ref()?;
    let spares: Pinned = judge.approvals.view.pin(spares).ok()??;
    let (spare, ..) = list(&spares).ok()?.pop()?;
    let mode = Mode::from_raw_mode(mode & 0o1777 & !procfs::umask(judge.caller.call.tid).ok()?);
    // It fails on another file system.
    fs::renameat_with(
        &spares,
        spare.as_slice(),
        holder,
        name,
        RenameFlags::NOREPLACE,
    )
    .ok()?;
    let _ = fs::chmodat(holder, name, mode, AtFlags::empty());
    judge.floor.enter(&place.path);
    Some(())
}

/// Returns whether it has made the folder. `exception` is the one under which that was allowed, if any.
pub fn make_folder(
    judge: &FileJudge<'_>,
    place: &Place,
    mode: u32,
    exception: Option<Exception>,
) -> bool {
    let (policy, path) = (judge.policy, &place.path);
    if judge.floor.holds(path) || matches!(policy.area(path), Area::Scratch(_) | Area::Disposable) {
        return false;
    }
    let is_only_on_the_way =
        exception == Some(Exception::EmptyFolder) && !policy.is_granted(path, Access::Read);
    // A new folder would take its group and its access list from such a one.
    let inherits = place.entry().is_ok_and(|(holder, _)| {
        holder.mode() & libc::S_ISGID != 0
            || fs::getxattr(
                holder.handle(),
                "system.posix_acl_default",
                &mut [0u8; 0][..],
            )
            .is_ok()
    });
    !is_only_on_the_way
        && !inherits
        && policy.may_floor_hold(path)
        && move_into_place(judge, place, mode).is_some()
}
