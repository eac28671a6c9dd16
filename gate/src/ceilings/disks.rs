//! By how much a run has filled the file systems that it writes to.
//!
//! Free space also goes to other programs, and much of what is written is soon removed. So the growth counts as the run's only
//! as far as the run has written that much lately.

use warden_host::Pinned;

/// A file system counts as nearly full with less than this share of it free, or with less than `MAX_RESERVE`.
const RESERVE_SHARE: u64 = 50;
const MAX_RESERVE: u64 = 2_000_000_000;

#[derive(Clone, Copy)]
struct Space {
    free: u64,
    size: u64,
}

struct Disk {
    /// Any folder on it.
    folder: Pinned,
    last: Space,
    free_at_start: u64,
    /// The run counts as having filled it once less than this is free.
    reserve: u64,
    /// Whether the owner has let the run go on beyond the first reserve.
    is_lowered: bool,
}

impl Disk {
    /// On a small disk the reserve could be gone between two looks, so what was `taken` since the last counts too.
    fn is_nearly_full(&self, free: u64, taken: u64) -> bool {
        let soon_taken = if self.is_lowered {
            0
        } else {
            taken.saturating_mul(2).min(MAX_RESERVE)
        };
        taken > 0 && free < self.reserve.max(soon_taken)
    }
}

fn space(folder: &Pinned) -> Option<Space> {
    let found = rustix::fs::fstatvfs(folder).ok()?;
    Some(Space {
        free: found.f_bavail.saturating_mul(found.f_frsize),
        size: found.f_blocks.saturating_mul(found.f_frsize),
    })
}

pub(super) struct Disks {
    disks: Vec<Disk>,
    /// What the run has written that has not shown as growth. Some file systems show that late.
    credit: u64,
    pub growth: u64,
    /// What the run's containers and volumes hold, which is not part of `growth`.
    pub stored: u64,
    /// The free space of a file system that the run has taken below its reserve.
    pub nearly_full: Option<u64>,
}

impl Disks {
    pub fn new(folders: impl Iterator<Item = Pinned>, growth: u64) -> Self {
        let device = |folder: &Pinned| (folder.stat.stx_dev_major, folder.stat.stx_dev_minor);
        let mut disks: Vec<Disk> = Vec::new();
        for folder in folders {
            // Subvolumes and overlays have devices of their own, and one store.
            if let Some(last) = space(&folder)
                && !disks.iter().any(|disk| {
                    device(&disk.folder) == device(&folder)
                        || disk.last.size == last.size && disk.last.free == last.free
                })
            {
                // A disk that was nearly full already does not stop the run at its first write.
                let reserve = MAX_RESERVE
                    .min(last.size / RESERVE_SHARE)
                    .min(last.free / 2);
                disks.push(Disk {
                    folder,
                    last,
                    free_at_start: last.free,
                    reserve,
                    is_lowered: false,
                });
            }
        }
        Self {
            disks,
            credit: 0,
            growth,
            stored: 0,
            nearly_full: None,
        }
    }

    /// Whether they have filled by more than `room` since the last update, or beyond a reserve.
    pub fn need_update(&self, room: u64) -> bool {
        self.disks.iter().any(|disk| {
            space(&disk.folder).is_some_and(|now| {
                let taken = disk.last.free.saturating_sub(now.free);
                taken > room || disk.is_nearly_full(now.free, taken)
            })
        })
    }

    /// `written` is what the run has written since the last update.
    pub fn update(&mut self, written: u64) {
        self.credit = (self.credit - self.credit / 8).saturating_add(written);
        for disk in &mut self.disks {
            let Some(now) = space(&disk.folder) else {
                continue;
            };
            let taken = disk.last.free.saturating_sub(now.free);
            let freed = now.free.saturating_sub(disk.last.free);
            let own = taken.min(self.credit);
            self.credit -= own;
            self.growth = self.growth.saturating_add(own).saturating_sub(freed);
            // A run that only writes a log is not what fills the disk.
            if disk.is_nearly_full(now.free, taken)
                && own > taken / 2
                && self.growth > disk.reserve / 2
            {
                self.nearly_full = Some(now.free);
            }
            disk.last = now;
        }
    }

    /// `stored` is what the run's containers and volumes hold now.
    pub fn update_stored(&mut self, stored: u64) {
        let gained = stored.saturating_sub(self.stored);
        self.stored = stored;
        for disk in &self.disks {
            let Some(now) = space(&disk.folder) else {
                continue;
            };
            // The engine may keep them on another disk.
            let holds_them = disk.free_at_start.saturating_sub(now.free) > stored / 2;
            if holds_them && disk.is_nearly_full(now.free, gained) && stored > disk.reserve / 2 {
                self.nearly_full = Some(now.free);
            }
        }
    }

    /// The owner lets the run go on, until it has taken half of what is left, or else for good.
    pub fn lower_reserves(&mut self, is_for_good: bool) {
        self.nearly_full = None;
        for disk in &mut self.disks {
            disk.is_lowered = true;
            disk.reserve = if is_for_good {
                0
            } else {
                disk.reserve.min(disk.last.free / 2)
            };
        }
    }
}
