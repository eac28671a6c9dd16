//! The layer of an overlay that lies between the real folder and the run's changes, and hides or masks its secrets.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use bstr::BString;
use rustix::fs::{CWD, FileType, Mode, OFlags, RawDir};
use warden_host::{Machine, as_path, bytes_of};
use warden_layer::{Layer, Overlay, remove_tree};
use warden_policy::isolation::{ClosedNames, Owner, Showing};
use warden_policy::{Policy, paths};
use warden_undo::{Time, Tree};

use crate::masks::Masks;

/// Of a toolchain's own folder, so many are searched, from the top. Its caches have hundreds of thousands.
const MAX_FOLDERS_OF_TOOL: usize = 1000;
const MAX_THREADS: usize = 8;
const LISTING_BUFFER: usize = 256 << 10;

/// What a run may not read as it is, in the real folder of one overlay.
#[derive(Default)]
pub struct Closed {
    pub masked: Vec<BString>,
    hidden: Vec<BString>,
}

pub fn new_overlay(origin: &BString, owner: Owner, since: Time) -> Overlay {
    Overlay {
        origin: origin.as_slice().into(),
        token: format!("{:032x}", fastrand::u128(..)),
        since,
        is_tools: owner == Owner::Tool,
    }
}

struct Job {
    overlay: usize,
    folder: BString,
    /// Whether it, or a folder above, has a name that a closing rule is about.
    is_suspect: bool,
}

struct Progress {
    pending: VecDeque<Job>,
    /// How many jobs are being done, each of which may add more.
    active: usize,
    /// For each overlay: how many more folders are searched, and what has been found.
    results: Vec<(usize, Closed)>,
}

struct Search<'a> {
    policy: &'a Policy,
    names: ClosedNames,
    progress: Mutex<Progress>,
    changed: Condvar,
}

impl Search<'_> {
    /// Gives the folders in it, and what is closed there.
    fn look_into(&self, job: &Job, buffer: &mut [MaybeUninit<u8>]) -> (Vec<Job>, Closed) {
        let (mut inner, mut closed) = (Vec::new(), Closed::default());
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(folder) = rustix::fs::open(job.folder.as_slice(), flags, Mode::empty()) else {
            // What cannot be listed cannot be searched, though its files might be opened by name.
            closed.hidden.push(job.folder.clone());
            return (inner, closed);
        };
        let mut entries = RawDir::new(&folder, buffer);
        while let Some(Ok(entry)) = entries.next() {
            let name = entry.file_name().to_bytes();
            let is_suspect = job.is_suspect || self.names.may_close(name);
            let may_be_folder =
                matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
            if matches!(name, b"." | b"..") || !(is_suspect || may_be_folder) {
                continue;
            }
            let path = paths::attach(&job.folder, name);
            let is_folder = may_be_folder
                && fs::symlink_metadata(as_path(&path)).is_ok_and(|found| found.is_dir());
            let showing = if is_suspect {
                self.policy.showing(&path, is_folder, &Machine::default())
            } else {
                Showing::AsItIs
            };
            match showing {
                Showing::Hidden => closed.hidden.push(path),
                _ if is_folder => inner.push(Job {
                    folder: path,
                    is_suspect,
                    ..*job
                }),
                Showing::Masked if entry.file_type() != FileType::Symlink => {
                    closed.masked.push(path)
                }
                _ => {}
            }
        }
        (inner, closed)
    }

    fn work(&self) {
        let mut buffer = vec![MaybeUninit::uninit(); LISTING_BUFFER];
        let lock = || self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let is_waiting =
                |progress: &mut Progress| progress.pending.is_empty() && progress.active > 0;
            let mut progress = self
                .changed
                .wait_while(lock(), is_waiting)
                .unwrap_or_else(PoisonError::into_inner);
            let Some(job) = progress.pending.pop_front() else {
                return;
            };
            progress.active += 1;
            drop(progress);

            let (mut inner, mut found) = self.look_into(&job, &mut buffer);
            inner.retain(|job| !self.names.is_exempt(&job.folder));

            let mut progress = lock();
            let (budget, closed) = &mut progress.results[job.overlay];
            closed.masked.append(&mut found.masked);
            closed.hidden.append(&mut found.hidden);
            inner.retain(|job| {
                *budget = budget.saturating_sub(1);
                *budget > 0 || job.is_suspect || self.names.is_on_the_way(&job.folder)
            });
            progress.pending.extend(inner);
            progress.active -= 1;
            self.changed.notify_all();
        }
    }
}

/// Gives what is closed in each of the layer's overlays.
pub fn search_all(layer: &Layer, policy: &Policy) -> Result<Vec<Closed>> {
    let names = policy.closed_names();
    let overlays = &layer.header.overlays;
    let job_of = |(overlay, Overlay { origin, .. }): (usize, &Overlay)| Job {
        overlay,
        folder: origin.0.clone(),
        is_suspect: false,
    };
    let budget = |overlay: &Overlay| {
        if overlay.is_tools {
            MAX_FOLDERS_OF_TOOL
        } else {
            usize::MAX
        }
    };
    let progress = Progress {
        pending: overlays
            .iter()
            .enumerate()
            .map(job_of)
            .filter(|job| !names.is_exempt(&job.folder))
            .collect(),
        active: 0,
        results: overlays
            .iter()
            .map(|overlay| (budget(overlay), Closed::default()))
            .collect(),
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let count = if progress.pending.is_empty() {
        0
    } else {
        cores.min(MAX_THREADS)
    };
    let search = Search {
        policy,
        names,
        progress: progress.into(),
        changed: Condvar::new(),
    };
    std::thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| search.work());
        }
    });
    let progress = search
        .progress
        .into_inner()
        .map_err(|_| anyhow!("the search for secrets has failed"))?;
    Ok(progress
        .results
        .into_iter()
        .map(|(_, closed)| closed)
        .collect())
}

/// Makes the folders above `way` in the shield. Each shows in the view with its own mode, so it gets the real one's.
fn make_way(shield: &Path, origin: &Path, way: &Path) -> io::Result<()> {
    let mut above: Vec<&Path> = way.ancestors().skip(1).collect();
    while let Some(folder) = above.pop() {
        if !shield.join(folder).exists() {
            fs::create_dir(shield.join(folder))?;
            fs::set_permissions(
                shield.join(folder),
                fs::metadata(origin.join(folder))?.permissions(),
            )?;
        }
    }
    Ok(())
}

/// Makes the folders of one overlay, all but its upper layer anew.
pub fn prepare(layer: &Layer, number: usize, closed: &Closed, masks: &mut Masks<'_>) -> Result<()> {
    let origin = &layer.header.overlays[number].origin;
    let folder = layer.overlay_folder(number);
    let [upper, shield, work] = ["upper", "shield", "work"].map(|name| folder.join(name));
    if !upper.exists() {
        fs::create_dir_all(&upper)?;
        fs::set_permissions(&upper, fs::metadata(as_path(origin))?.permissions())?;
    }
    // A volatile overlay leaves a mark in its work folder, and cannot be mounted with that again.
    for made in [&shield, &work] {
        remove_tree(&mut Tree::new()?, &bytes_of(made))?;
        fs::create_dir(made)?;
    }
    let masked = closed.masked.iter().map(|path| (path, masks.show(path)));
    for (path, shown) in masked.chain(closed.hidden.iter().map(|path| (path, None))) {
        let Some(way) = paths::relative(path, origin)
            .filter(|way| !way.is_empty())
            .map(as_path)
        else {
            continue;
        };
        if shown.as_ref().is_some_and(|shown| !shown.has_placeholders) {
            continue;
        }
        make_way(&shield, as_path(origin), way)?;
        let stand_in = shield.join(way);
        let holder = warden_host::Pinned::at(CWD, &bytes_of(stand_in.parent().unwrap_or(&shield)))?;
        holder
            .ok_or(io::Error::from(io::ErrorKind::NotFound))?
            .with_rights(0o700, || match &shown {
                Some(shown) => {
                    fs::write(&stand_in, &shown.content)?;
                    fs::set_permissions(&stand_in, fs::metadata(as_path(path))?.permissions())
                }
                // To an overlay, the device 0:0 says that there is no such file.
                None => Ok(rustix::fs::mknodat(
                    CWD,
                    &stand_in,
                    FileType::CharacterDevice,
                    Mode::empty(),
                    0,
                )?),
            })?;
    }
    Ok(())
}
