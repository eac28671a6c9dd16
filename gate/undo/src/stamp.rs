//! What `stat` says of a file, by which a later change to it shows.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{FileType, StatxTimestamp};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use warden_host::{Inode, Pinned};

/// Seconds and nanoseconds since 1970.
pub type Time = (i64, u32);

const SECOND: i128 = 1_000_000_000;
/// The kernel may clear the set-user-id and set-group-id bits at any write.
const STEADY_BITS: u32 = !0o6000;

pub(crate) fn time(stamp: StatxTimestamp) -> Time {
    (stamp.tv_sec, stamp.tv_nsec)
}

/// By the clock for files, which moves in steps.
pub(crate) fn now() -> Time {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    (now.tv_sec, now.tv_nsec as u32)
}

/// The same file, with what `stat` says of it by now.
pub(crate) fn current(file: impl AsFd) -> io::Result<Pinned> {
    Pinned::of(file.as_fd().try_clone_to_owned()?)
}

/// Whether a write at this moment might leave the file's times as they are, since the clock for files moves in steps.
pub fn is_racy(file: &Pinned) -> bool {
    let (seconds, nanoseconds) = time(file.stat.stx_ctime);
    let now = clock_gettime(ClockId::RealtimeCoarse);
    let age = i128::from(now.tv_sec) * SECOND + i128::from(now.tv_nsec)
        - (i128::from(seconds) * SECOND + i128::from(nanoseconds));
    // Some file systems keep whole seconds, and FAT only every other one.
    let step = if nanoseconds == 0 { 2 * SECOND } else { 1 };
    (-SECOND..step).contains(&age)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub inode: Inode,
    /// With its type.
    mode: u32,
    group: u32,
    /// Its size and the time of its last write. Absent for a folder, a FIFO and a file that the run has open.
    content: Option<(u64, Time)>,
    /// When its inode last changed, which no program can set, and how many names it had then.
    changed: Option<(Time, u32)>,
}

/// What the gate itself may have changed of a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Aspect {
    Names,
    /// Its mode, owner or extended attributes.
    Attributes,
    Times,
}

impl Stamp {
    pub fn of(file: &Pinned) -> Self {
        let stat = &file.stat;
        let has_content = matches!(file.kind(), FileType::RegularFile | FileType::Symlink);
        // To read any other, warden changes its mode and puts it back.
        let is_readable = file.mode() & 0o400 != 0;
        Self {
            inode: file.inode(),
            mode: stat.stx_mode.into(),
            group: stat.stx_gid,
            content: has_content.then(|| (stat.stx_size, time(stat.stx_mtime))),
            changed: (has_content && is_readable).then(|| (time(stat.stx_ctime), stat.stx_nlink)),
        }
    }

    /// The whole second of its last write, if it has content of this size.
    pub fn second_if_size(&self, size: u64) -> Option<i64> {
        let (own_size, (second, _)) = self.content?;
        (own_size == size).then_some(second)
    }

    pub fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.mode).is_dir()
    }

    /// For a file that the gate is about to change.
    pub fn without_change_time(&self) -> Self {
        Self {
            changed: None,
            ..self.clone()
        }
    }

    /// For a file that the run may write at any moment.
    pub fn without_content(&self) -> Self {
        Self {
            content: None,
            changed: None,
            ..self.clone()
        }
    }

    /// Takes from `now` only what the gate has changed, so that whatever else differs still shows.
    pub fn updated(&self, now: &Pinned, aspect: Aspect) -> Self {
        let mut new = Self::of(now);
        if aspect != Aspect::Attributes {
            new.mode = self.mode;
            new.group = self.group;
        }
        match self.content {
            None => new.without_content(),
            Some(_) if aspect == Aspect::Times => new,
            content => Self { content, ..new },
        }
    }

    pub fn fits(&self, file: &Pinned) -> bool {
        let now = Self::of(file);
        if self.is_folder() {
            // warden opens a closed folder to its owner while it looks inside.
            let is_unlocked = self.mode & 0o100 == 0 && now.mode == self.mode | 0o700;
            return (now.mode == self.mode || is_unlocked) && now.group == self.group;
        }
        let is_changed = match (self.changed, now.changed) {
            // A new name, or one less, changes the inode and no more.
            (Some((then, links)), Some((changed, links_now))) => {
                links == links_now && then != changed
            }
            _ => false,
        };
        self.inode.is_like(now.inode)
            && (self.mode & STEADY_BITS, self.group) == (now.mode & STEADY_BITS, now.group)
            && (self.content.is_none() || self.content == now.content)
            && !is_changed
    }
}

/// Whether what is found at a path is what was left there, be that nothing.
pub(crate) fn fits(left: Option<&Stamp>, found: Option<&Pinned>) -> bool {
    match (left, found) {
        (Some(stamp), Some(file)) => stamp.fits(file),
        (left, found) => left.is_none() && found.is_none(),
    }
}

pub(crate) fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds
        .saturating_mul(1_000_000_000)
        .saturating_add(nanoseconds)
}
