//! Decides what the engine mounts for a path that the run names.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bstr::{BString, ByteSlice};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use warden_host::{Machine, as_path};
use warden_policy::containers::Reach;
use warden_policy::{Facts, paths};
use warden_protocol::text;
use warden_proxy_client::engine::Source;

use super::mirror::Mirror;
use crate::approvals::Approvals;
use crate::files::backend::FileBackend;
use crate::notes::{Note, Notes};
use crate::support::lock;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Large copies are refreshed less often, so that it takes at most one part in this many of a core.
const COST_SHARE: u32 = 20;
const MAX_MIRRORS: usize = 256;
/// A container that wants "the engine" names one of these, wherever the real one is.
const USUAL_SOCKETS: [&str; 2] = ["/var/run/docker.sock", "/run/docker.sock"];

/// A container has a copy of this path.
#[derive(Serialize, Deserialize)]
struct Mirrored(BString);

impl Note for Mirrored {
    const TOPIC: &str = "mirror";
}

/// The engine's API has paths as text.
pub fn as_text(path: &Path) -> io::Result<String> {
    let lossless = path.to_str().map(Into::into);
    lossless.ok_or_else(|| io::Error::other(format!("{} is not UTF-8", text::path(path))))
}

pub struct Mounts {
    approvals: &'static Approvals,
    files: &'static dyn FileBackend,
    notes: &'static Notes,
    folder: PathBuf,
    /// The filter's own, for containers.
    socket: String,
    mirrors: Mutex<BTreeMap<BString, Mirror>>,
}

impl Mounts {
    pub fn new(
        approvals: &'static Approvals,
        files: &'static dyn FileBackend,
        notes: &'static Notes,
        folder: &Path,
        socket: String,
    ) -> io::Result<Self> {
        let mounts = Self {
            approvals,
            files,
            notes,
            folder: folder.into(),
            socket,
            mirrors: Mutex::default(),
        };
        for Mirrored(path) in notes.read()? {
            lock(&mounts.mirrors).insert(path.clone(), mounts.new_mirror(path));
        }
        Ok(mounts)
    }

    fn new_mirror(&self, path: BString) -> Mirror {
        Mirror::new(
            self.folder.join(hex::encode(&Sha256::digest(&path)[..8])),
            path,
        )
    }

    /// Gives `None` if it is too large to copy.
    fn copy(&self, path: &BString) -> io::Result<Option<String>> {
        let mut mirrors = lock(&self.mirrors);
        if let Some(mirror) = mirrors.get(path) {
            return as_text(&mirror.copy).map(Some);
        }
        let mut mirror = self.new_mirror(path.clone());
        if mirrors.len() >= MAX_MIRRORS || !mirror.refresh(self.approvals)? {
            mirror.remove();
            return Ok(None);
        }
        if !mirror.copy.exists() {
            return Err(io::Error::other(
                "it is not there, or the run may not read it",
            ));
        }
        self.notes.add(&Mirrored(path.clone()))?;
        as_text(&mirrors.entry(path.clone()).or_insert(mirror).copy).map(Some)
    }

    /// Where the engine finds what the run has at `path`.
    fn place_of(&self, path: &[u8]) -> io::Result<PathBuf> {
        let policy = self.approvals.rules.policy();
        match self.files.layer() {
            Some(layer) if policy.is_in_workspace(path) => {
                if layer
                    .header
                    .overlays
                    .iter()
                    .any(|overlay| paths::is_within(path, &overlay.origin))
                {
                    return Err(io::Error::other(
                        "an isolated run has no folder of its own for it",
                    ));
                }
                Ok(layer.place_in_view(path))
            }
            _ => Ok(as_path(path).into()),
        }
    }

    pub fn source(&self, written: &str, is_read_only: bool) -> io::Result<Source> {
        let Approvals { rules, view, .. } = *self.approvals;
        let (policy, facts) = (rules.policy(), view.facts());
        let mut path = facts.resolve(written.as_bytes());
        // An isolated run's view has other links, and lacks most folders.
        if let Some(real) = facts.real().filter(|_| !policy.is_in_workspace(&path)) {
            path = real.resolve(&path);
        }
        if USUAL_SOCKETS.contains(&written) || policy.context().engine.as_ref() == Some(&path) {
            return Ok(Source::Socket(self.socket.clone()));
        }
        if policy
            .context()
            .sealed
            .iter()
            .any(|place| paths::is_within(&path, place))
        {
            return Err(io::Error::other("it is one of warden's own files"));
        }
        let is_file = view
            .pin(&path)
            .ok()
            .flatten()
            .is_some_and(|found| found.kind() == FileType::RegularFile);
        if policy.is_in_workspace(&path)
            && (is_read_only || is_file)
            && let Some(copy) = self.copy(&path)?
        {
            return Ok(Source::Copy(copy));
        }
        Ok(Source::Real {
            is_movable: policy.context().is_isolated
                || paths::ancestors(&path)
                    .skip(1)
                    .any(|folder| policy.is_open_to_change(folder)),
            reach: Reach::Mount {
                path: path.to_str().map_err(io::Error::other)?.into(),
                is_read_only,
            },
            path: as_text(&self.place_of(&path)?)?,
        })
    }

    /// `path` is as the engine sees it.
    pub fn has_no_link(&self, path: &str) -> bool {
        let (own, path) = (Machine::default(), path.as_bytes());
        let facts = if self.files.layer().is_some() {
            &own
        } else {
            self.approvals.view.facts()
        };
        facts.resolve(path) == path
    }

    pub fn refresh(&self) {
        for mirror in lock(&self.mirrors).values_mut() {
            if let Err(error) = mirror.refresh(self.approvals) {
                tracing::warn!(%error, "a container's copy of the workspace is out of date");
            }
        }
    }

    pub fn keep_refreshing(&self) {
        loop {
            let began = Instant::now();
            self.refresh();
            std::thread::sleep(REFRESH_INTERVAL.max(began.elapsed() * COST_SHARE));
        }
    }

    pub fn end(&self) {
        lock(&self.mirrors).clear();
    }
}
