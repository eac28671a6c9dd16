//! Copies into the view a real file or folder that the owner has let the run read.

use std::io;

use bstr::BString;
use warden_host::Machine;
use warden_layer::{Copier, Layer, Snapshot};
use warden_policy::{Access, Category, Facts, FileKind, Policy, paths};
use warden_protocol::Decision;

use crate::approvals::Approvals;

/// The most that one yes brings.
const MAX_FILES: usize = 20_000;
const MAX_BYTES: u64 = 1 << 30;

/// A yes to a folder does not open the secrets in it.
fn is_open(policy: &Policy, path: &[u8], is_named: bool) -> bool {
    let verdict = policy.file(path, Access::Read);
    let is_secret = verdict.category == Category::Secret || policy.is_masked_if_granted(path);
    verdict.decision != Decision::Deny && (is_named || !is_secret)
}

/// The folders and the other files at and beneath `top`, each folder before what it holds.
fn find(policy: &Policy, real: &Machine, top: &BString) -> io::Result<Vec<(BString, FileKind)>> {
    let (mut found, mut bytes) = (Vec::new(), 0);
    let mut pending = Vec::from_iter(real.kind(top).map(|kind| (top.clone(), kind)));
    while let Some((path, kind)) = pending.pop() {
        if !is_open(policy, &path, path == *top) {
            continue;
        }
        bytes += real.size(&path).unwrap_or(0);
        if found.len() > MAX_FILES || bytes > MAX_BYTES {
            return Err(io::Error::other(
                "it holds more than 20,000 files or 1 GB, so read less of it",
            ));
        }
        if kind == FileKind::Folder {
            pending.extend(
                real.list(&path)
                    .into_iter()
                    .map(|(name, kind)| (paths::attach(&path, &name), kind)),
            );
        }
        found.push((path, kind));
    }
    Ok(found)
}

fn copy_all(
    copier: &mut Copier,
    start: &Snapshot,
    found: Vec<(BString, FileKind)>,
    nodes: &mut Snapshot,
) -> io::Result<()> {
    for (path, kind) in found {
        if start.contains_key(&path) || copier.view.pin(&path)?.is_some() {
            continue;
        }
        if kind == FileKind::Folder {
            copier.make_folder(&path)?;
            nodes.insert(path.clone(), copier.node_at(&path)?);
        } else if let Some(node) = copier.copy(&path)? {
            nodes.insert(path, node);
        }
    }
    Ok(())
}

pub fn reveal(layer: &Layer, approvals: &Approvals, named: &[u8]) -> io::Result<()> {
    let (policy, real) = (approvals.rules.policy(), approvals.view.facts().owners());
    let top = real.resolve(named);
    // The card has named one path. Where a real link leads from there, no secret may lie.
    if top != named && !is_open(&policy, &top, false) {
        return Err(io::Error::other(
            "it is a link to something that the run may not read",
        ));
    }
    let mut found = find(&policy, real, &top)?;
    if found.is_empty() {
        return Ok(());
    }
    let mut lacking: Vec<(BString, FileKind)> = Vec::new();
    for path in [named, &top] {
        let above = paths::ancestors(path).filter(|above| above.len() > 1 && *above != top);
        lacking.extend(above.filter_map(|above| Some((above.into(), real.kind(above)?))));
    }
    lacking.retain(|(path, _)| {
        real.resolve(warden_undo::split(path).0) == warden_undo::split(path).0
            || warden_undo::split(path).0.is_empty()
    });
    lacking.sort_by(|(one, _), (other, _)| one.cmp(other));
    lacking.append(&mut found);

    let mut copier = Copier::new(layer, Machine::now())?;
    let mut nodes = Snapshot::new();
    let copied = copy_all(&mut copier, &*layer.start()?, lacking, &mut nodes);
    copier.finish()?;
    layer.add_to_start(&nodes)?;
    copied?;
    match approvals.view.tree()?.pin(&top)? {
        Some(_) => Ok(()),
        None => Err(io::Error::other(
            "it lies in a folder that the view shows as it was at the start",
        )),
    }
}
