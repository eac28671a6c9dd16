//! Notices when one of the policy's files has been edited.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warden_host::{as_path, trust};
use warden_protocol::{Layer, Mode, Setup, places};

/// An editor empties or moves a file on the way to saving it, and its denies must not lapse for this long.
const SAVING_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

fn stamp(file: &Path) -> Option<Stamp> {
    let file = file.metadata().ok()?;
    Some(Stamp {
        inode: file.ino(),
        size: file.len(),
        changed: (file.ctime(), file.ctime_nsec()),
    })
}

pub struct PolicyFiles {
    paths: Vec<PathBuf>,
    /// Each of them, as it was last seen.
    stamps: Vec<Option<Stamp>>,
    looked: Instant,
    /// Since when one has been empty or missing.
    emptied: Option<Instant>,
}

impl PolicyFiles {
    pub fn of(setup: &Setup, mode: Mode) -> Self {
        let mut paths = vec![PathBuf::from(as_path(&setup.user_policy))];
        if let Some(top) = &setup.context.workspace {
            paths.push(as_path(top).join(places::WORKSPACE_POLICY));
            paths.push(trust::record_file(as_path(top), as_path(&setup.state)));
        }
        // A service hands over its own layer, when it is reloaded.
        if mode == Mode::User {
            paths.push(Path::new(places::SYSTEM_CONFIG).join("policy.toml"));
        }
        let included = setup
            .sources
            .iter()
            .filter(|source| source.layer > Layer::System);
        paths.extend(included.map(|source| PathBuf::from(&source.name)));
        paths.sort();
        paths.dedup();
        Self {
            stamps: paths.iter().map(|path| stamp(path)).collect(),
            paths,
            looked: Instant::now(),
            emptied: None,
        }
    }

    /// It is false, with no look, if the last one was within `interval`.
    pub fn have_changed(&mut self, interval: Duration) -> bool {
        if self.looked.elapsed() < interval {
            return false;
        }
        self.looked = Instant::now();
        let stamps: Vec<_> = self.paths.iter().map(|path| stamp(path)).collect();
        let is_emptied =
            |(now, seen): (&Option<Stamp>, _)| now != seen && now.is_none_or(|now| now.size == 0);
        if stamps.iter().zip(&self.stamps).any(is_emptied)
            && self.emptied.get_or_insert(self.looked).elapsed() < SAVING_TIME
        {
            return false;
        }
        self.emptied = None;
        let has_changed = stamps != self.stamps;
        self.stamps = stamps;
        has_changed
    }
}
