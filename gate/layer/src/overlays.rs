//! Reads an overlay while it is not mounted. From the top it has the run's changes, the shield, and the real folder.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use bstr::BString;
use rustix::fs::FileType;
use warden_host::Pinned;
use warden_policy::paths;
use warden_undo::{Bytes, Kind, Tree};

use crate::layer::Layer;
use crate::node::{Content, Node, Snapshot};

/// On a mount point, it holds the token of the overlay that belongs there.
pub const OVERLAY_ATTRIBUTE: &str = "user.warden.overlay";
const KERNELS_ATTRIBUTES: &[u8] = b"user.overlay.";
const OPAQUE: &[u8] = b"user.overlay.opaque";

/// What one of the three has at a path. A device in the upper two stands for a removed file.
struct Found {
    node: Node,
    is_opaque: bool,
}

struct Stack<'a> {
    layer: &'a Layer,
    number: usize,
    own: Tree,
    real: Tree,
}

impl Stack<'_> {
    fn path_in(&self, part: &str, way: &[u8]) -> BString {
        [format!("/overlays/{}/{part}", self.number).as_bytes(), way]
            .concat()
            .into()
    }

    fn real_path(&self, way: &[u8]) -> BString {
        [&self.layer.header.overlays[self.number].origin, way]
            .concat()
            .into()
    }

    fn find_own(&mut self, part: &str, way: &[u8]) -> io::Result<Option<Found>> {
        let path = self.path_in(part, way);
        let Some(file) = self.own.pin(&path)? else {
            return Ok(None);
        };
        let mut node = Node::of(&file, Content::InLayer(Bytes(path)))?;
        let attributes = &mut node.state.attributes;
        let is_opaque = attributes
            .iter()
            .any(|(name, value)| **name == *OPAQUE && **value == *b"y");
        attributes.retain(|(name, _)| !name.starts_with(KERNELS_ATTRIBUTES));
        Ok(Some(Found { node, is_opaque }))
    }

    /// What the run found at this way down from the top.
    fn lower(&mut self, way: &[u8]) -> io::Result<Option<Node>> {
        match self.find_own("shield", way)? {
            Some(Found { node, .. }) if node.state.kind == Kind::Device => return Ok(None),
            Some(Found { node, .. }) if !node.is_folder() => {
                return Ok(Some(Node {
                    is_masked: true,
                    ..node
                }));
            }
            _ => {}
        }
        let path = self.real_path(way);
        let since = self.layer.header.overlays[self.number].since;
        let found = self.real.pin(&path)?;
        found
            .map(|file| {
                Node::of(
                    &file,
                    Content::Real {
                        path: Bytes(path),
                        since,
                    },
                )
            })
            .transpose()
    }

    /// `before` gets what the run found at `origin`, and `after` what is at `place` now. Unless the overlay has moved,
    /// they get only the paths that the run came to.
    fn read(
        &mut self,
        place: Option<&[u8]>,
        before: &mut Snapshot,
        after: &mut Snapshot,
    ) -> io::Result<()> {
        let has_moved = place != Some(&self.real_path(b""));
        // Each has whether the lower layers have its folder, and whether they still show there.
        let mut pending = vec![(BString::default(), true, true)];
        while let Some((way, has_lower, shows_lower)) = pending.pop() {
            let lower = if has_lower { self.lower(&way)? } else { None };
            let upper = self.find_own("upper", &way)?;
            let is_lower_folder = lower.as_ref().is_some_and(Node::is_folder);
            let is_upper_folder = upper.as_ref().is_some_and(|upper| upper.node.is_folder());
            let is_merged = shows_lower
                && upper
                    .as_ref()
                    .is_none_or(|upper| is_upper_folder && !upper.is_opaque);

            let mut names = BTreeSet::new();
            if is_upper_folder {
                let entries = self.own.entries(&self.path_in("upper", &way))?;
                names.extend(entries.into_iter().map(|(name, _)| name));
            }
            if is_lower_folder && (has_moved || !is_merged) {
                let entries = self.real.entries(&self.real_path(&way))?;
                names.extend(entries.into_iter().map(|(name, _)| name));
            }
            let inner = names.iter().map(|name| [&way, &b"/"[..], name].concat());
            pending.extend(inner.map(|way| (way.into(), is_lower_folder, is_merged)));

            let now = match upper {
                Some(upper) => Some(upper.node).filter(|node| node.state.kind != Kind::Device),
                None => lower.clone().filter(|_| shows_lower),
            };
            before.extend(lower.map(|node| (self.real_path(&way), node)));
            if let Some((place, node)) = place.zip(now) {
                after.insert([place, &way].concat().into(), node);
            }
        }
        Ok(())
    }
}

fn token_of(folder: &Pinned) -> Option<Vec<u8>> {
    let mut token = [0; 64];
    let length = rustix::fs::getxattr(folder.handle(), OVERLAY_ATTRIBUTE, &mut token[..]).ok()?;
    Some(token[..length].into())
}

impl Layer {
    /// The folder with the upper layer, the shield and the work folder of this overlay.
    pub fn overlay_folder(&self, number: usize) -> PathBuf {
        self.folder.join(format!("overlays/{number}"))
    }

    pub(crate) fn has_upper_files(&self, number: usize) -> bool {
        let entries = fs::read_dir(self.overlay_folder(number).join("upper"));
        entries.is_ok_and(|mut entries| entries.next().is_some())
    }

    /// The number of the overlay whose mount point this folder of the view is.
    pub fn overlay_at(&self, folder: &Pinned) -> Option<usize> {
        let token = token_of(folder)?;
        self.header
            .overlays
            .iter()
            .position(|overlay| overlay.token.as_bytes() == token)
    }

    /// Where each overlay belongs, unless the run has removed it.
    pub fn overlay_places(&self) -> io::Result<Vec<Option<BString>>> {
        let mut view = self.view()?;
        let mut places = Vec::new();
        for (number, overlay) in self.header.overlays.iter().enumerate() {
            let found = view.pin(&overlay.origin)?;
            let is_there = found.is_some_and(|folder| self.overlay_at(&folder) == Some(number));
            places.push(is_there.then(|| overlay.origin.0.clone()));
        }
        let mut pending = vec![BString::default()];
        while let Some(folder) = pending.pop().filter(|_| places.contains(&None)) {
            for (name, stat) in view.entries(&folder)? {
                if FileType::from_raw_mode(stat.stx_mode.into()).is_dir() {
                    let path = paths::attach(&folder, &name);
                    match view.pin(&path)?.and_then(|folder| self.overlay_at(&folder)) {
                        Some(number) => places[number] = Some(path),
                        None => pending.push(path),
                    }
                }
            }
        }
        Ok(places)
    }

    pub(crate) fn read_overlay(
        &self,
        number: usize,
        place: Option<&[u8]>,
        before: &mut Snapshot,
        after: &mut Snapshot,
    ) -> io::Result<()> {
        let mut stack = Stack {
            layer: self,
            number,
            own: self.tree()?,
            real: Tree::new()?,
        };
        stack.read(place, before, after)
    }
}
