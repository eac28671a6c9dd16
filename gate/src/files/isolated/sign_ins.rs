//! Keeps a harness's sign-in in the view equal to the real one. A refreshed token makes the one before it useless.
//!
//! A mount would not do, since a harness replaces the file by renaming another over it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Mutex;
use std::time::Duration;

use bstr::BString;
use rustix::fs::{AtFlags, Mode, OFlags};
use warden_layer::Layer;
use warden_undo::{Time, Tree, split};

use crate::support::{forever, lock};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_SIZE: u64 = 1 << 20;
const DRAFT: &str = ".warden-sign-in";

pub struct SignIns {
    layer: &'static Layer,
    /// Each with what both sides last had. It is empty once the run has ended.
    files: Mutex<Vec<(BString, Option<Vec<u8>>)>>,
}

/// The content with the time of its last change. An empty file is one that is being written.
fn read(tree: &mut Tree, path: &[u8]) -> io::Result<Option<(Vec<u8>, Time)>> {
    let Some(file) = tree
        .pin(path)?
        .filter(|file| file.kind().is_file() && file.stat.stx_size <= MAX_SIZE)
    else {
        return Ok(None);
    };
    let mut content = Vec::new();
    file.open(OFlags::RDONLY)?
        .take(MAX_SIZE)
        .read_to_end(&mut content)?;
    let changed = file.stat.stx_ctime;
    Ok((!content.is_empty()).then_some((content, (changed.tv_sec, changed.tv_nsec))))
}

fn write(tree: &mut Tree, path: &[u8], content: &[u8]) -> io::Result<()> {
    let folder = tree.holder(path)?;
    let _ = rustix::fs::unlinkat(&*folder, DRAFT, AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut draft = File::from(rustix::fs::openat(
        &*folder,
        DRAFT,
        flags,
        Mode::from_raw_mode(0o600),
    )?);
    draft.write_all(content)?;
    Ok(rustix::fs::renameat(
        &*folder,
        DRAFT,
        &*folder,
        split(path).1,
    )?)
}

impl SignIns {
    /// The view has each of them when this returns.
    pub fn start(layer: &'static Layer, files: &[BString]) -> io::Result<&'static Self> {
        let sign_ins = forever(Self {
            layer,
            files: Mutex::new(files.iter().map(|file| (file.clone(), None)).collect()),
        });
        sign_ins.sync();
        if !files.is_empty() {
            std::thread::Builder::new().spawn(move || {
                loop {
                    std::thread::sleep(POLL_INTERVAL);
                    sign_ins.sync();
                }
            })?;
        }
        Ok(sign_ins)
    }

    fn sync_one(&self, path: &[u8], last: &mut Option<Vec<u8>>) -> io::Result<()> {
        let (mut real, mut view) = (Tree::new()?, self.layer.view()?);
        let is_new = |(content, _): &(Vec<u8>, Time)| Some(content) != last.as_ref();
        let (content, stale) = match (
            read(&mut real, path)?.filter(is_new),
            read(&mut view, path)?.filter(is_new),
        ) {
            (None, None) => return Ok(()),
            (Some((content, _)), Some((same, _))) if content == same => (content, None),
            (Some((_, older)), Some((content, newer))) if older < newer => {
                (content, Some(&mut real))
            }
            (Some((content, _)), _) => (content, Some(&mut view)),
            (None, Some((content, _))) => (content, Some(&mut real)),
        };
        if let Some(stale) = stale {
            write(stale, path, &content)?;
        }
        *last = Some(content);
        Ok(())
    }

    pub fn sync(&self) {
        for (path, last) in lock(&self.files).iter_mut() {
            if let Err(error) = self.sync_one(path, last) {
                tracing::warn!(%error, "a sign-in differs from the real one");
            }
        }
    }

    /// Leaves no credential in a layer that may be kept for long, unless a later run than `session` is in it by now.
    pub fn end(&self, session: &str) {
        self.sync();
        for (path, _) in std::mem::take(&mut *lock(&self.files)) {
            if self.layer.session() == session
                && let Ok(folder) = self.layer.view().and_then(|mut view| view.holder(&path))
            {
                let _ = rustix::fs::unlinkat(&*folder, split(&path).1, AtFlags::empty());
            }
        }
    }
}
