//! Finds what a view has now, without the folders that hold no work.

use std::collections::BTreeSet;
use std::io;

use bstr::{BString, ByteSlice};
use rustix::fs::{FileType, Statx};
use warden_policy::build_folders::{CACHE_TAG, CACHE_TAG_SIGNATURE, Marks};
use warden_policy::{Policy, paths};
use warden_undo::{Bytes, Tree};

use crate::layer::Layer;
use crate::node::{Content, Node, Snapshot, beneath};

#[derive(Default)]
pub(crate) struct Scan {
    pub nodes: Snapshot,
    /// The folders that were not looked into: overlays, build folders and caches.
    pub skipped: BTreeSet<BString>,
    /// Those of the last two kinds in which something has changed.
    pub left: BTreeSet<BString>,
    /// The overlays that may hold work, by their numbers.
    pub overlays: Vec<usize>,
    /// Where each overlay is mounted now.
    pub places: Vec<Option<BString>>,
}

impl Scan {
    pub fn skips(&self, path: &[u8]) -> bool {
        paths::ancestors(path).any(|above| self.skipped.contains(above.as_bstr()))
    }
}

struct Scanner<'a> {
    layer: &'a Layer,
    policy: &'a Policy,
    named: &'a [BString],
    start: &'a Snapshot,
    view: Tree,
    scan: Scan,
}

fn is_folder(stat: &Statx) -> bool {
    FileType::from_raw_mode(stat.stx_mode.into()).is_dir()
}

impl Scanner<'_> {
    /// Whether the view has this path, or had it at the start. Beneath an overlay, the real folder counts too.
    fn has(&mut self, path: &[u8], overlay: Option<usize>) -> bool {
        let is_there = |tree: &mut Tree, path: &[u8]| matches!(tree.pin(path), Ok(Some(_)));
        self.start.contains_key(path.as_bstr())
            || is_there(&mut self.view, path)
            || (overlay.is_some() && Tree::new().is_ok_and(|mut real| is_there(&mut real, path)))
    }

    fn has_cache_tag(&mut self, folder: &[u8], overlay: Option<usize>) -> bool {
        let root = match overlay {
            Some(_) => "/".into(),
            None => self.layer.folder.join("view"),
        };
        let tag = paths::attach(folder, CACHE_TAG.as_bytes());
        self.has(&tag, overlay)
            && warden_host::read_regular(
                &root.join(warden_host::as_path(&tag[1..])),
                CACHE_TAG_SIGNATURE.len() as u64,
            )
            .is_ok_and(|start| start == CACHE_TAG_SIGNATURE)
    }

    fn is_build_folder(&mut self, folder: &[u8], overlay: Option<usize>) -> bool {
        let Some(kind) = self.policy.build_folder(folder) else {
            return false;
        };
        let is_marked = match kind.marks {
            Marks::AnyOf([]) | Marks::OnlyBytecode => true,
            Marks::AnyOf(ways) => ways
                .iter()
                .any(|way| self.has(&paths::join(folder, way.as_bytes()), overlay)),
        };
        (is_marked || self.has_cache_tag(folder, overlay))
            && !self.layer.header.tracked_builds.contains(&folder.into())
    }

    /// Whether anything beneath a folder of the view differs from the start. It stops at the first.
    fn has_changed(&mut self, top: &[u8]) -> io::Result<bool> {
        let mut pending = vec![BString::from(top)];
        let mut count = 0;
        while let Some(folder) = pending.pop() {
            for (name, stat) in self.view.entries(&folder)? {
                let path = paths::attach(&folder, &name);
                count += 1;
                match self.start.get(&path) {
                    Some(known) if known.is_folder() && is_folder(&stat) => pending.push(path),
                    Some(known) if known.fits(&stat) => {}
                    _ => return Ok(true),
                }
            }
        }
        Ok(count != beneath(self.start, top).count() || self.has_changed_overlay_in(top))
    }

    fn has_changed_overlay_in(&self, top: &[u8]) -> bool {
        let mut places = self.scan.places.iter().enumerate();
        places.any(|(number, place)| {
            place
                .as_ref()
                .is_some_and(|place| paths::is_within(place, top))
                && self.layer.has_upper_files(number)
        })
    }

    fn add(&mut self, path: &BString, stat: Option<&Statx>) -> io::Result<()> {
        let known = self
            .start
            .get(path)
            .filter(|known| stat.is_some_and(|stat| known.fits(stat)));
        let content = Content::InLayer(Bytes([b"/view", path.as_slice()].concat().into()));
        let node = match known {
            Some(known) => Node {
                content: known.content.as_ref().and(Some(content)),
                ..known.clone()
            },
            // It may have gone, since a live run goes on.
            None => match self.view.pin(path)? {
                Some(file) => Node::of(&file, content)?,
                None => return Ok(()),
            },
        };
        self.scan.nodes.insert(path.clone(), node);
        Ok(())
    }

    fn walk(&mut self, top: &[u8]) -> io::Result<()> {
        // Each has whether it lies in a folder that holds no work, and was entered for a named path.
        let mut pending = vec![(BString::from(top), false)];
        while let Some((folder, is_in_workless)) = pending.pop() {
            let overlay = self
                .scan
                .places
                .iter()
                .position(|place| place.as_ref() == Some(&folder));
            let is_workless =
                self.policy.holds_only_passing(&folder) || self.is_build_folder(&folder, overlay);
            let is_named = self.named.iter().any(|named| {
                paths::is_within(named, &folder)
                    || (is_in_workless && paths::is_within(&folder, named))
            });
            if is_workless && !is_named {
                if self.has_changed(&folder)? {
                    self.scan.left.insert(folder.clone());
                }
                self.scan.skipped.insert(folder);
                continue;
            }
            if let Some(number) = overlay {
                self.scan.overlays.push(number);
                self.scan.skipped.insert(folder);
                continue;
            }
            self.add(&folder, None)?;
            for (name, stat) in self.view.entries(&folder)? {
                let path = paths::attach(&folder, &name);
                if is_folder(&stat) {
                    pending.push((path, is_in_workless || is_workless));
                } else {
                    self.add(&path, Some(&stat))?;
                }
            }
        }
        Ok(())
    }

    /// What the start had and the view has lost may have been a build folder too.
    fn skip_removed(&mut self) {
        let origins = self
            .layer
            .header
            .overlays
            .iter()
            .map(|overlay| &overlay.origin.0);
        let folders = self.start.iter().filter(|(_, node)| node.is_folder());
        for (folder, _) in folders {
            let overlay = origins.clone().position(|origin| origin == folder);
            let is_gone = !self.scan.nodes.contains_key(folder) && !self.scan.skips(folder);
            let is_named = self
                .named
                .iter()
                .any(|named| paths::is_within(named, folder));
            let is_workless = is_gone
                && !is_named
                && (self.policy.holds_only_passing(folder)
                    || self.is_build_folder(folder, overlay));
            if is_workless && self.layer.is_writable(folder) {
                self.scan.left.insert(folder.clone());
                self.scan.skipped.insert(folder.clone());
            }
        }
    }
}

impl Layer {
    pub fn is_writable(&self, path: &[u8]) -> bool {
        self.header
            .writable
            .iter()
            .any(|top| paths::is_within(path, top))
    }

    fn scanner<'a>(
        &'a self,
        policy: &'a Policy,
        named: &'a [BString],
        start: &'a Snapshot,
    ) -> io::Result<Scanner<'a>> {
        Ok(Scanner {
            layer: self,
            policy,
            named,
            start,
            view: self.view()?,
            scan: Scan::default(),
        })
    }

    /// Whether this folder has a build tool's name and mark, so that its changes stay in the layer.
    pub fn is_build_folder(&self, policy: &Policy, folder: &[u8]) -> bool {
        let overlay = self
            .header
            .overlays
            .iter()
            .position(|overlay| *overlay.origin == *folder);
        let start = self.start().unwrap_or_default();
        self.scanner(policy, &[], &start)
            .is_ok_and(|mut scanner| scanner.is_build_folder(folder, overlay))
    }

    /// It also enters the build folders and caches that hold one of the `named` paths.
    pub(crate) fn scan(&self, policy: &Policy, named: &[BString]) -> io::Result<Scan> {
        let start = self.start()?;
        let mut scanner = self.scanner(policy, named, &start)?;
        scanner.scan.places = self.overlay_places()?;
        let tops = &self.header.writable;
        for top in tops
            .iter()
            .filter(|top| !tops.iter().any(|other| paths::is_beneath(top, other)))
        {
            match scanner.view.pin(top)? {
                Some(found) if found.kind().is_dir() => scanner.walk(top)?,
                _ => scanner.add(&top.0, None)?,
            }
        }
        scanner.skip_removed();
        Ok(scanner.scan)
    }
}
