//! Decides which of a run's changes are saved for undo: all that could lose something of the owner's.

mod builds;
mod saving;
mod start;
mod tracked;

use std::collections::HashSet;

use bstr::{BStr, BString};
use rustix::fs::{Access, FileType};
use warden_host::Pinned;
use warden_policy::{Area, Policy, paths};
use warden_sys::{Pid, procfs};

use self::builds::BuildFolders;
pub use self::saving::Saving;
use self::saving::{SAVED, Unsaved};
pub use self::start::Start;
use crate::files::place::has_rights;

/// A path that is about to change.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub path: &'a [u8],
    pub found: Option<&'a Pinned>,
    /// What the path has, or is about to.
    pub is_folder: bool,
    /// Whether what it has loses this name.
    pub removes: bool,
    pub caller: Pid,
}

#[derive(Default)]
pub struct Selection {
    builds: BuildFolders,
    /// The outermost names that the run has made in scratch folders and caches, while they last. All else there is
    /// the owner's, so this needs no birth times.
    own: HashSet<BString>,
    /// What the run has tried to move out of an unsaved place. Across file systems, it goes on to copy and delete that.
    moved_out: HashSet<BString>,
    /// Paths whose next change is saved, wherever they lie.
    singled_out: HashSet<BString>,
}

fn enclosing<'p>(places: &HashSet<BString>, path: &'p [u8]) -> Option<&'p [u8]> {
    if places.is_empty() {
        return None;
    }
    paths::ancestors(path).find(|place| places.contains(BStr::new(place)))
}

/// Sockets, FIFOs and devices hold nothing.
fn holds_data(file: &Pinned) -> bool {
    matches!(
        file.kind(),
        FileType::RegularFile | FileType::Directory | FileType::Symlink
    )
}

/// The kernel refuses any change to another account's file in a sticky folder, unless its mode allows writing.
fn is_out_of_reach(start: &Start<'_>, path: &[u8], file: &Pinned) -> bool {
    let user = rustix::process::geteuid().as_raw();
    let is_sticky =
        |folder: Pinned| folder.mode() & libc::S_ISVTX != 0 && folder.stat.stx_uid != user;
    file.stat.stx_uid != user
        && has_rights(file, Access::WRITE_OK).is_err()
        && start
            .file_now(&paths::join(path, b".."))
            .is_some_and(is_sticky)
}

fn judge_in_cache<'p>(policy: &Policy, change: Change<'p>) -> Saving<'p> {
    let is_in_package = policy.is_in_package(change.path);
    let Some(file) = change.found else {
        // Builds run whatever is added to a package. Any other new name is taken for a download or a build's output.
        return if is_in_package {
            SAVED
        } else {
            Saving::No(Unsaved::Own(change.path))
        };
    };
    // Go opens up a package's folders before it removes them.
    let is_upkeep = (change.removes || change.is_folder || !is_in_package)
        && procfs::link(change.caller, "exe")
            .is_ok_and(|program| policy.is_cache_manager(&program));
    if is_upkeep || !holds_data(file) {
        Saving::No(Unsaved::Disposable)
    } else {
        SAVED
    }
}

impl Selection {
    /// By where the path lies, whatever the run has done with it.
    pub fn judge_place<'p>(&mut self, start: &Start<'_>, change: Change<'p>) -> Saving<'p> {
        let Change {
            path,
            found,
            is_folder,
            ..
        } = change;
        let given = start
            .own_folders
            .iter()
            .find(|folder| paths::is_within(path, folder) && !start.policy.is_in_project(path));
        if let Some(top) = given
            .map(|folder| &path[..folder.len()])
            .or_else(|| enclosing(&self.own, path))
        {
            return Saving::No(Unsaved::Own(top));
        }
        match start.policy.area(path) {
            Area::Work => match start.policy.excluded_place(path) {
                Some(place) => Saving::No(Unsaved::Excluded(place)),
                None if start.policy.is_in_workspace(path) => {
                    self.builds.judge(start, path, is_folder)
                }
                None => SAVED,
            },
            Area::Scratch(top) => match found {
                None if paths::ancestors(path).nth(1) == Some(top) => {
                    Saving::No(Unsaved::Own(path))
                }
                Some(file) if !holds_data(file) || is_out_of_reach(start, path, file) => {
                    Saving::No(Unsaved::Disposable)
                }
                _ => self.builds.judge(start, path, is_folder),
            },
            Area::Cache => judge_in_cache(start.policy, change),
            Area::Disposable => Saving::No(Unsaved::Disposable),
        }
    }

    pub fn judge<'p>(&mut self, start: &Start<'_>, change: Change<'p>) -> Saving<'p> {
        let reason = match self.judge_place(start, change) {
            Saving::No(reason) => reason,
            saved => return saved,
        };
        let path = change.path;
        let is_singled_out = self.singled_out.contains(BStr::new(path));
        let moved = enclosing(&self.moved_out, path);
        let is_leaving = moved.is_some()
            && change
                .found
                .is_some_and(|file| is_owners(start, reason, file));
        if !(start.saver.has_noted(path) || is_singled_out || is_leaving) {
            return Saving::No(reason);
        }
        match reason {
            Unsaved::Build(place) | Unsaved::Excluded(place) | Unsaved::Own(place) => Saving::Yes {
                inside: Some(place),
            },
            Unsaved::Disposable => Saving::Yes { inside: moved },
        }
    }

    pub fn adopt(&mut self, path: &[u8]) {
        self.own.insert(path.into());
    }

    /// Whether renaming a folder from or to `path` is saved.
    pub fn is_folder_saved(&mut self, start: &Start<'_>, path: &[u8], caller: Pid) -> bool {
        let found = start.file_now(path);
        let change = Change {
            path,
            found: found.as_ref(),
            is_folder: true,
            removes: false,
            caller,
        };
        self.judge(start, change).is_saved()
    }

    /// As `judge`, for a change that is now going ahead.
    pub fn admit<'p>(&mut self, start: &Start<'_>, change: Change<'p>) -> Saving<'p> {
        let saving = self.judge(start, change);
        self.singled_out.remove(BStr::new(change.path));
        if change.found.is_none() {
            if saving == Saving::No(Unsaved::Own(change.path)) {
                self.own.insert(change.path.into());
            } else if change.is_folder {
                self.builds.note_making(start, change.path, saving);
            }
        }
        saving
    }

    /// The run tries to rename `from`. What leaves an unsaved place is saved after all, since undo removes it from
    /// where it arrives.
    pub fn note_rename(&mut self, start: &Start<'_>, from: Change<'_>, to: Change<'_>) {
        let Some(file) = from.found else { return };
        let arrival = self.judge(start, to);
        let is_to_scratch = arrival == Saving::No(Unsaved::Own(to.path))
            && matches!(start.policy.area(to.path), Area::Scratch(_));
        if matches!(arrival, Saving::No(_)) && !is_to_scratch {
            return;
        }
        let is_saved = match self.judge(start, from) {
            Saving::Yes { .. } => !start.saver.is_new(from.path),
            // A build folder that goes to a scratch folder is on its way out.
            Saving::No(_) if is_to_scratch && from.is_folder => false,
            // A new folder may hold old files.
            Saving::No(reason)
                if is_owners(start, reason, file)
                    || (from.is_folder && may_hold_old_files(reason)) =>
            {
                self.moved_out.insert(from.path.into());
                true
            }
            Saving::No(_) => false,
        };
        if is_saved && is_to_scratch && to.found.is_none() {
            self.singled_out.insert(to.path.into());
        }
    }

    /// What had the name `from`, which is saved by now, is about to get the name `to`.
    pub fn note_arrival(&mut self, start: &Start<'_>, from: &[u8], to: &[u8]) {
        if start.has_recorded(from)
            && start
                .file_now(from)
                .is_some_and(|file| file.kind().is_dir())
        {
            self.builds.note_arrival(start, to);
        }
    }

    /// The run is about to write into a file. pnpm and uv fill a build folder with links to their caches' files.
    pub fn note_write(&mut self, start: &Start<'_>, change: Change<'_>) {
        let is_shared = change
            .found
            .is_some_and(|file| file.stat.stx_nlink > 1 && start.seems_older(file));
        if is_shared && matches!(self.judge(start, change), Saving::No(Unsaved::Build(_))) {
            self.singled_out.insert(change.path.into());
        }
    }

    /// Whatever comes to have the name of something that is gone is judged afresh.
    pub fn forget_if_gone(&mut self, start: &Start<'_>, path: &[u8]) {
        self.builds.forget_if_gone(start, path);
        let is_known =
            self.own.contains(BStr::new(path)) || self.moved_out.contains(BStr::new(path));
        if is_known && !start.exists_now(path) {
            self.own.remove(BStr::new(path));
            self.moved_out.remove(BStr::new(path));
        }
    }
}

/// Whether a file in an unsaved place was there before the run, or came there from such a place.
fn is_owners(start: &Start<'_>, reason: Unsaved<'_>, file: &Pinned) -> bool {
    match reason {
        // Unpacked files have old times too.
        Unsaved::Own(_) => start.is_older(file) == Some(true),
        _ => start.seems_older(file),
    }
}

fn may_hold_old_files(reason: Unsaved<'_>) -> bool {
    !matches!(reason, Unsaved::Own(_))
}
