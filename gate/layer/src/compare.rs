//! The changes between an earlier state of a view and its present one.

use std::collections::{BTreeSet, HashMap};
use std::io;

use bstr::BString;
use warden_host::{Inode, Machine};
use warden_policy::isolation::Standing;
use warden_policy::operations::{FileFacts, FileOp, FileRequest, Program};
use warden_policy::{Policy, paths};
use warden_protocol::{Apart, Effect};
use warden_undo::{Kind, content};

use crate::header::GitPart;
use crate::layer::Layer;
use crate::node::{Content, MAX_PACKED, Node, STAGE, Snapshot, beneath};
use crate::scan::Scan;

#[derive(Clone)]
pub struct Change {
    pub path: BString,
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// `Touched` stands for a file that has only gained or lost other names.
    pub effect: Effect,
    pub standing: Standing,
}

pub struct Comparison {
    /// In the order of their paths.
    pub changes: Vec<Change>,
    /// The build folders, caches and temporary files in which something has changed.
    pub left: BTreeSet<BString>,
    /// What the view has now, as far as it was looked at.
    pub present: Snapshot,
}

/// What a comparison does about the overlays that may hold work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overlays {
    Read,
    /// No checkpoint has them.
    Leave,
}

struct Proposed<'a> {
    layer: &'a Layer,
    node: &'a Node,
}

impl FileFacts for Proposed<'_> {
    fn is_folder(&self) -> bool {
        self.node.is_folder()
    }

    fn content(&self) -> Option<Vec<u8>> {
        self.layer.bytes(self.node, MAX_PACKED).ok()?
    }

    fn link_target(&self) -> Option<&[u8]> {
        match &self.node.state.kind {
            Kind::Link(target) => Some(target),
            _ => None,
        }
    }
}

/// The names of each file that has several.
fn link_groups(nodes: &Snapshot) -> HashMap<Inode, Vec<&BString>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for (path, node) in nodes
        .iter()
        .filter(|(_, node)| node.state.links > 1 && !node.is_folder())
    {
        groups.entry(node.state.inode).or_default().push(path);
    }
    groups.retain(|_, names| names.len() > 1);
    groups
}

fn is_same_type(one: &Node, other: &Node) -> bool {
    std::mem::discriminant(&one.state.kind) == std::mem::discriminant(&other.state.kind)
}

impl Change {
    pub fn is_folder(&self) -> bool {
        self.after
            .as_ref()
            .or(self.before.as_ref())
            .is_some_and(Node::is_folder)
    }

    pub fn apart(&self) -> Option<Apart> {
        match self.standing {
            Standing::Apart(apart, _) => Some(apart),
            _ => None,
        }
    }
}

impl Layer {
    /// Whether two nodes have the same type, and the same content or target. What is no longer to be had differs.
    pub fn has_same_content(&self, path: &[u8], one: &Node, other: &Node) -> io::Result<bool> {
        let is_index = warden_policy::git::is_index(path) && is_same_type(one, other);
        if one.state.kind != other.state.kind && !is_index {
            return Ok(false);
        }
        if one.size().is_none() {
            return Ok(true);
        }
        match (self.content(one)?, self.content(other)?) {
            (Some(one), Some(other)) => content::is_same(path, one, other),
            _ => Ok(false),
        }
    }

    fn effect(&self, path: &[u8], before: &Node, after: &Node) -> io::Result<Option<Effect>> {
        let (old, new) = (&before.state, &after.state);
        // A write through a mapping may leave the times alone, except the first. So only the start is known by them.
        let is_kept_copy = matches!(before.content, Some(Content::InLayer(_)));
        let is_untouched = old.inode.is_like(new.inode)
            && (before.changed, old.modified, &old.kind)
                == (after.changed, new.modified, &new.kind)
            && !is_kept_copy;
        if !is_untouched && !self.has_same_content(path, before, after)? {
            return Ok(Some(Effect::Modified));
        }
        Ok(((old.mode, &old.attributes) != (new.mode, &new.attributes))
            .then_some(Effect::Attributes))
    }

    fn standing(
        &self,
        policy: &Policy,
        path: &[u8],
        before: Option<&Node>,
        after: Option<&Node>,
    ) -> Standing {
        if self.header.git_part(path) == GitPart::Bookkeeping {
            return Standing::Ordinary;
        }
        if paths::ancestors(path).any(|above| paths::name(above) == STAGE.as_bytes()) {
            return Standing::Apart(Apart::Denied, "warden uses that name".into());
        }
        if after.is_some_and(|node| node.state.kind == Kind::Device) {
            return Standing::Apart(Apart::Denied, "it is a device".into());
        }
        let removal = |node: &Node| {
            if node.is_folder() {
                FileOp::RemoveFolder
            } else {
                FileOp::Remove
            }
        };
        let creation = |node: &Node| match node.state.kind {
            Kind::Folder => FileOp::MakeFolder,
            Kind::Link(_) => FileOp::CreateLink,
            _ => FileOp::Create,
        };
        let steps = match (before, after) {
            (Some(old), Some(new)) if old.is_folder() && new.is_folder() => {
                vec![(FileOp::SetAttributes, new)]
            }
            (Some(old), Some(new)) if old.size().is_some() && new.size().is_some() => {
                vec![(FileOp::Write, new)]
            }
            _ => {
                let made = after.map(|node| (creation(node), node));
                made.into_iter()
                    .chain(before.map(|node| (removal(node), node)))
                    .collect()
            }
        };
        let old = || {
            before
                .and_then(|node| self.bytes(node, MAX_PACKED).ok()?)
                .unwrap_or_default()
        };
        let standings = steps.into_iter().map(|(op, node)| {
            let request = FileRequest {
                op,
                path,
                actor: &Program(None),
                file: &Proposed { layer: self, node },
                facts: &Machine::default(),
            };
            policy.standing(request, &old)
        });
        let strictness = |standing: &Standing| match standing {
            Standing::Apart(Apart::Denied, _) => 2,
            Standing::Apart(..) => 1,
            Standing::Ordinary | Standing::Passing => 0,
        };
        standings
            .max_by_key(strictness)
            .unwrap_or(Standing::Passing)
    }

    /// Takes the overlays' own stand-ins out of `before`, and puts in what they hold.
    fn add_overlays(
        &self,
        scan: &mut Scan,
        base: &Snapshot,
        before: &mut Snapshot,
        overlays: Overlays,
    ) -> io::Result<()> {
        for (number, overlay) in self.header.overlays.iter().enumerate() {
            let place = scan.places[number].clone();
            let is_read = scan.overlays.contains(&number);
            let has_left_origin =
                place.as_ref() != Some(&overlay.origin.0) && !scan.skips(&overlay.origin);
            if !self.is_writable(&overlay.origin) || !(is_read || has_left_origin) {
                continue;
            }
            if overlays == Overlays::Leave {
                before.remove(&overlay.origin.0);
                if has_left_origin || self.has_upper_files(number) {
                    scan.left.insert(overlay.origin.0.clone());
                }
                continue;
            }
            let mut found = Snapshot::new();
            self.read_overlay(
                number,
                place
                    .as_ref()
                    .filter(|_| is_read)
                    .map(|place| place.as_slice()),
                &mut found,
                &mut scan.nodes,
            )?;
            // What was moved out of a build folder is new where it is now, and the build folder stays.
            if is_read && place.as_ref() != Some(&overlay.origin.0) && !has_left_origin {
                found.clear();
            }
            before.append(&mut found);
            // An earlier apply has taken these.
            for top in [&overlay.origin.0].into_iter().chain(&place) {
                let applied = beneath(base, top);
                before.extend(applied.map(|(path, node)| (path.clone(), node.clone())));
            }
        }
        Ok(())
    }

    pub(crate) fn compare_with(
        &self,
        policy: &Policy,
        base: &Snapshot,
        only: &[BString],
        overlays: Overlays,
    ) -> io::Result<Comparison> {
        let mut scan = self.scan(policy, only)?;
        let mut before = base.clone();
        before.retain(|path, _| self.is_writable(path) && !scan.skips(path));
        self.add_overlays(&mut scan, base, &mut before, overlays)?;
        let Scan {
            nodes: present,
            mut left,
            ..
        } = scan;

        let is_chosen =
            |path: &[u8]| only.is_empty() || only.iter().any(|place| paths::is_within(path, place));
        let (old_groups, new_groups) = (link_groups(&before), link_groups(&present));
        let all: BTreeSet<&BString> = before.keys().chain(present.keys()).collect();
        let mut changes = Vec::new();
        for path in all.into_iter().filter(|path| is_chosen(path)) {
            let (old, new) = (before.get(path), present.get(path));
            let effect = match (old, new) {
                (Some(old), Some(new)) => {
                    let is_relinked =
                        old_groups.get(&old.state.inode) != new_groups.get(&new.state.inode);
                    self.effect(path, old, new)?
                        .or(is_relinked.then_some(Effect::Touched))
                }
                (Some(_), None) => Some(Effect::Deleted),
                (None, _) => Some(Effect::Created),
            };
            let Some(effect) = effect else { continue };
            let standing = match self.standing(policy, path, old, new) {
                Standing::Passing if !only.is_empty() => Standing::outside(),
                Standing::Passing => {
                    let is_scratch = matches!(policy.area(path), warden_policy::Area::Scratch(_));
                    left.extend(is_scratch.then(|| path.clone()));
                    continue;
                }
                standing => standing,
            };
            changes.push(Change {
                path: path.clone(),
                before: old.cloned(),
                after: new.cloned(),
                effect,
                standing,
            });
        }
        left.retain(|place| is_chosen(place));
        Ok(Comparison {
            changes,
            left,
            present,
        })
    }

    /// What the view has that `base` lacks. `only` are the paths to keep to, if any.
    pub fn compare(
        &self,
        policy: &Policy,
        base: &Snapshot,
        only: &[BString],
    ) -> io::Result<Comparison> {
        self.compare_with(policy, base, only, Overlays::Read)
    }
}
