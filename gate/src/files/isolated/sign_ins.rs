//! Keeps a harness's sign-in in the view equal to the real one, but for a placeholder. A refreshed token makes the one before it useless.
//!
//! A mount would not do, since a harness replaces the file by renaming another over it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Mutex;
use std::time::Duration;

use bstr::BString;
use rustix::fs::{AtFlags, Mode, OFlags};
use warden_layer::Layer;
use warden_policy::masking::Format;
use warden_undo::{Time, Tree, split};

use crate::approvals::Approvals;
use crate::support::{forever, lock};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_SIZE: u64 = 1 << 20;
const DRAFT: &str = ".warden-sign-in";

enum Side {
    Real,
    View,
}

pub struct SignIns {
    approvals: &'static Approvals,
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
    pub fn start(
        approvals: &'static Approvals,
        layer: &'static Layer,
        files: &[BString],
    ) -> io::Result<&'static Self> {
        let sign_ins = forever(Self {
            approvals,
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

    fn masked(&self, path: &[u8], real: &[u8]) -> Vec<u8> {
        let Approvals { rules, secrets, .. } = *self.approvals;
        let mask = || secrets.with_vault(|vault| vault.mask(path, Format::SignIn, real, b""));
        rules
            .policy()
            .hides_refresh_token(path)
            .then(mask)
            .flatten()
            .unwrap_or(real.into())
    }

    /// What the real file is to hold where the view has `shown`.
    fn restored(&self, path: &[u8], shown: Vec<u8>) -> Vec<u8> {
        let secrets = self.approvals.secrets;
        secrets
            .with_vault(|vault| vault.restore(path, Format::SignIn, &shown))
            .unwrap_or(shown)
    }

    fn sync_one(&self, path: &[u8], last: &mut Option<Vec<u8>>) -> io::Result<()> {
        let (mut real, mut view) = (Tree::new()?, self.layer.view()?);
        let is_new = |(content, _): &(Vec<u8>, Time)| Some(content) != last.as_ref();
        let (content, stale) = match (
            read(&mut real, path)?.filter(is_new),
            read(&mut view, path)?
                .map(|(shown, time)| (self.restored(path, shown), time))
                .filter(is_new),
        ) {
            (None, None) => return Ok(()),
            (Some((content, _)), Some((same, _))) if content == same => (content, None),
            (Some((_, older)), Some((content, newer))) if older < newer => {
                (content, Some(Side::Real))
            }
            (Some((content, _)), _) => (content, Some(Side::View)),
            (None, Some((content, _))) => (content, Some(Side::Real)),
        };
        match stale {
            Some(Side::Real) => write(&mut real, path, &content)?,
            Some(Side::View) => write(&mut view, path, &self.masked(path, &content))?,
            None => {}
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
