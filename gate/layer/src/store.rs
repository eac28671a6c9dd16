//! All of a user's layers.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::header::Header;
use crate::layer::{Layer, Mark};

/// How many layers are kept that hold no unapplied work. Each has a copy of its workspace.
const MAX_SETTLED: usize = 5;
/// A layer that no run has come to in this time was left by a launch that was killed.
const LAUNCH_TIME: Duration = Duration::from_secs(60);

pub struct Layers(PathBuf);

impl Layers {
    /// `state` is the user's state folder, which no run can reach.
    pub fn new(state: &Path) -> Self {
        let state = state.canonicalize().unwrap_or(state.into());
        Self(state.join("layers"))
    }

    pub fn create(&self, header: Header) -> io::Result<Layer> {
        let folder = self.0.join(format!("{:08x}", fastrand::u32(..)));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?;
        for made in [folder.clone(), folder.join("view"), folder.join("packs")] {
            fs::create_dir(made)?;
        }
        Layer::at(folder, header)
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.map(|entry| entry.path())
    }

    /// The folder of the layer that this run worked in.
    pub fn folder_of(&self, run: &str) -> Option<PathBuf> {
        let mut whole = self.folders().filter(|folder| folder.extension().is_none());
        whole.find(|folder| {
            folder.file_name().is_some_and(|name| name == run)
                || Layer::runs_in(folder).iter().any(|known| known == run)
        })
    }

    pub fn find(&self, run: &str) -> Result<Option<Layer>> {
        self.folder_of(run).as_deref().map(Layer::open).transpose()
    }

    /// Those that can be read, in the order in which a run last began in each.
    pub fn all(&self) -> Vec<Layer> {
        let whole = self.folders().filter(|folder| folder.extension().is_none());
        let mut all: Vec<Layer> = whole.flat_map(|folder| Layer::open(&folder)).collect();
        all.sort_by_cached_key(|layer| {
            let runs = layer.folder.join("runs").metadata();
            (
                runs.and_then(|runs| runs.modified()).ok(),
                layer.header.began,
            )
        });
        all
    }

    /// Keeps any other apply of this user's waiting until the result is dropped.
    pub fn take_turn(&self) -> io::Result<File> {
        warden_host::files::lock_folder(&self.0)
    }

    /// Removes the older of the layers that hold no unapplied work, and what is left of removals that were cut short.
    pub fn drop_settled(&self, max_age: Duration) {
        let settled = self
            .all()
            .into_iter()
            .filter_map(|layer| Some((layer.marked(Mark::Settled)?, layer)));
        let mut settled: Vec<_> = settled.collect();
        settled.sort_by_key(|(since, _)| std::cmp::Reverse(*since));
        for (number, (since, layer)) in settled.iter().enumerate() {
            let is_old = number >= MAX_SETTLED || since.elapsed().is_ok_and(|age| age > max_age);
            if is_old
                && let Ok(_lock) = layer.lock()
                && layer.marked(Mark::Settled).is_some()
            {
                // What stays is tried again at the next run's end.
                let _ = Layer::remove(&layer.folder);
            }
        }
        for folder in self.folders().filter(|folder| is_abandoned(folder)) {
            let _ = Layer::remove(&folder);
        }
    }
}

fn is_abandoned(folder: &Path) -> bool {
    let changed = folder.metadata().and_then(|found| found.modified());
    let is_old = changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LAUNCH_TIME));
    let is_unused = || {
        !folder.join("session").exists()
            && File::open(folder).is_ok_and(|lock| lock.try_lock().is_ok())
    };
    is_old && (folder.extension().is_some() || is_unused())
}
