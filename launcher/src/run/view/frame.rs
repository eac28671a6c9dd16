//! The folders, links and mount points of a view, and the list of all that the launcher has put there.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use rustix::fs::XattrFlags;
use warden_host::{Machine, as_path, bytes_of};
use warden_layer::{Copier, Layer, OVERLAY_ATTRIBUTE, Overlay, Snapshot};
use warden_policy::paths;
use warden_protocol::text;
use warden_undo::{State, Time, split};

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;
/// For a folder that the real machine lacks.
const USUAL_MODE: u32 = 0o755;

pub struct Frame {
    pub copier: Copier,
    pub nodes: Snapshot,
    /// What earlier launches have put there.
    earlier: Arc<Snapshot>,
    /// The folders that this launch has made.
    made: BTreeSet<BString>,
}

impl Frame {
    pub fn new(layer: &Layer, since: Time) -> io::Result<Self> {
        Ok(Self {
            copier: Copier::new(layer, since)?,
            nodes: Snapshot::new(),
            earlier: layer.start().unwrap_or_default(),
            made: BTreeSet::new(),
        })
    }

    /// Whether the view neither has this path, nor had it until a run removed it.
    pub fn lacks(&mut self, path: &[u8]) -> bool {
        !self.earlier.contains_key(path.as_bstr()) && matches!(self.copier.view.pin(path), Ok(None))
    }

    /// Makes a folder, with those above it.
    pub fn add_folder(&mut self, folder: &[u8]) -> Result<()> {
        let missing = paths::ancestors(folder)
            .take_while(|above| above.len() > 1 && !self.made.contains(above.as_bstr()));
        let missing: Vec<&[u8]> = missing.collect();
        for folder in missing.into_iter().rev() {
            let is_new = self.copier.make_folder(folder);
            if is_new
                .with_context(|| format!("cannot make {} in the view", text::visible(folder)))?
            {
                self.made.insert(folder.into());
            }
        }
        Ok(())
    }

    /// Makes a file of the launcher's own.
    pub fn add_file(&mut self, path: &[u8], content: &[u8]) -> Result<()> {
        self.add_folder(split(path).0)?;
        if self.copier.view.pin(path)?.is_none() {
            let mut like = self.copier.node_at(&[split(path).0, b"/."].concat())?.state;
            (like.mode, like.modified) = (0o644, Machine::now());
            like.attributes.clear();
            self.nodes
                .insert(path.into(), self.copier.put(path, &like, content)?);
        }
        Ok(())
    }

    /// Gives a file that has been copied other content.
    pub fn replace(&mut self, path: &[u8], content: &[u8]) -> Result<()> {
        let Some(old) = self.nodes.remove(path.as_bstr()) else {
            return self.add_file(path, content);
        };
        let holder = self.copier.view.holder(path)?;
        rustix::fs::unlinkat(&*holder, split(path).1, rustix::fs::AtFlags::empty())?;
        self.nodes
            .insert(path.into(), self.copier.put(path, &old.state, content)?);
        Ok(())
    }

    pub fn add_link(&mut self, path: &[u8], target: &[u8]) -> Result<()> {
        if self.lacks(path) {
            self.add_folder(split(path).0)?;
            rustix::fs::symlinkat(target, &*self.copier.view.holder(path)?, split(path).1)?;
            self.nodes.insert(path.into(), self.copier.node_at(path)?);
        }
        Ok(())
    }

    /// Copies the links that the real `path` leads through, except where `is_mounted` says that a mount has them.
    pub fn add_way(&mut self, path: &[u8], is_mounted: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        let steps = |path: &[u8]| path.rsplit_str("/").map(BString::from).collect::<Vec<_>>();
        let (mut reached, mut pending, mut links) = (BString::from("/"), steps(path), 0);
        while let Some(name) = pending.pop().filter(|_| links < MAX_LINKS) {
            let next = paths::join(&reached, &[b"./", name.as_slice()].concat());
            let Ok(target) = std::fs::read_link(as_path(&next)).map(bytes_of) else {
                reached = next;
                continue;
            };
            if !is_mounted(&next) {
                self.add_link(&next, &target)?;
            }
            if target.starts_with(b"/") {
                reached = "/".into();
            }
            pending.extend(steps(&target));
            links += 1;
        }
        Ok(())
    }

    pub fn add_mount_points(&mut self, overlays: &[Overlay]) -> Result<()> {
        for Overlay { origin, token, .. } in overlays {
            let folder = self
                .copier
                .view
                .pin(origin)?
                .context("a mount point is missing")?;
            rustix::fs::setxattr(folder.handle(), OVERLAY_ATTRIBUTE, token.as_bytes(), XattrFlags::empty())
                .context("its file system has no extended attributes, which an overlay needs; name a folder on another in XDG_STATE_HOME")?;
            self.made.remove(&origin.0);
            self.nodes
                .insert(origin.0.clone(), self.copier.node_at(origin)?);
        }
        Ok(())
    }

    /// Gives each new folder the mode of the real one. Those that are `copied` get its attributes too.
    pub fn finish(mut self, copied: &BTreeSet<BString>) -> Result<Snapshot> {
        for folder in self.made.iter().rev() {
            let real = self
                .copier
                .real
                .pin(folder)
                .ok()
                .flatten()
                .filter(|real| real.kind().is_dir());
            let like = match real {
                Some(real) if copied.contains(folder) => State::of(&real)?,
                Some(real) => State {
                    mode: real.mode() | 0o700,
                    ..State::without_attributes(&real)?
                },
                None => State {
                    mode: USUAL_MODE,
                    ..self.copier.node_at(folder)?.state
                },
            };
            self.nodes
                .insert(folder.clone(), self.copier.stamp(folder, &like)?);
        }
        self.copier.finish()?;
        Ok(self.nodes)
    }
}
