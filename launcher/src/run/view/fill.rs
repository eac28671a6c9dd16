//! Puts the files that the survey has found into the view.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};
use bstr::{BString, ByteSlice};
use rustix::fs::{Statx, makedev};
use warden_host::{Machine, bytes_of};
use warden_layer::{Copier, Layer, Node, Repository, Snapshot};
use warden_policy::git::{FileIdentity, Index};
use warden_policy::{Facts, paths};
use warden_protocol::text;
use warden_undo::{State, Time, split};

use super::frame::Frame;
use super::survey::Found;
use crate::masks::Masks;

const MAX_THREADS: usize = 8;
/// A thread takes so many files at a time. Most lie in one folder then, and threads seldom wait for each other.
const BATCH: usize = 500;
const MAX_INDEX: u64 = 1 << 30;

fn copy_batches(
    layer: &Layer,
    batches: &Mutex<std::slice::Chunks<'_, &BString>>,
    since: Time,
) -> Result<Snapshot> {
    let mut copier = Copier::new(layer, since)?;
    let mut nodes = Snapshot::new();
    while let Some(batch) = batches.lock().ok().and_then(|mut batches| batches.next()) {
        for path in batch {
            let node = copier
                .copy(path)
                .with_context(|| format!("cannot copy {}", text::visible(path)))?;
            nodes.extend(node.map(|node| ((*path).clone(), node)));
        }
    }
    copier.finish()?;
    Ok(nodes)
}

pub fn copy_all(layer: &Layer, frame: &mut Frame, found: &Found, since: Time) -> Result<()> {
    let holders = found.roots.iter().map(|root| split(root).0);
    for folder in holders.chain(found.folders.iter().map(|folder| folder.as_slice())) {
        frame.add_folder(folder)?;
    }
    let mut first_names = HashMap::new();
    let (mut firsts, mut others) = (Vec::new(), Vec::new());
    for (path, stat) in &found.files {
        frame.add_folder(split(path).0)?;
        let first = *first_names
            .entry((stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino))
            .or_insert(path);
        if first == path {
            firsts.push(path);
        } else {
            others.push((first, path));
        }
    }

    let batches = Mutex::new(firsts.chunks(BATCH));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let count = cores.min(MAX_THREADS).min(firsts.len().div_ceil(BATCH));
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|_| scope.spawn(|| copy_batches(layer, &batches, since)))
            .collect();
        for thread in threads {
            let mut nodes = thread
                .join()
                .map_err(|_| anyhow!("the copying has failed"))??;
            frame.nodes.append(&mut nodes);
        }
        anyhow::Ok(())
    })?;

    let mut linked: HashMap<&BString, (Node, Vec<&BString>)> = HashMap::new();
    for (first, path) in others {
        let Some(node) = frame.nodes.get(first) else {
            continue;
        };
        let node = frame.copier.link(first, node, path)?;
        let names = linked.remove(first).map_or(vec![first], |(_, names)| names);
        linked.insert(first, (node, [names, vec![path]].concat()));
    }
    for (node, names) in linked.into_values() {
        frame
            .nodes
            .extend(names.into_iter().map(|name| (name.clone(), node.clone())));
    }
    Ok(())
}

/// Gives those that cannot be masked with certainty, and that the view therefore lacks.
pub fn put_masked(frame: &mut Frame, found: &Found, masks: &mut Masks<'_>) -> Result<Vec<BString>> {
    let mut hidden = Vec::new();
    for path in &found.masked {
        let real = frame.copier.real.pin(path)?;
        let Some((real, shown)) = real.zip(masks.show(path)) else {
            hidden.push(path.clone());
            continue;
        };
        frame.add_folder(split(path).0)?;
        let node = frame.copier.put(path, &State::of(&real)?, &shown.content)?;
        frame.nodes.insert(
            path.clone(),
            Node {
                is_masked: shown.has_placeholders,
                ..node
            },
        );
    }
    Ok(hidden)
}

fn identity_of(stat: &Statx) -> FileIdentity {
    FileIdentity {
        changed: (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec),
        inode: stat.stx_ino,
        device: makedev(stat.stx_dev_major, stat.stx_dev_minor),
        user: stat.stx_uid,
        group: stat.stx_gid,
    }
}

/// A pattern of git's that matches this way from the top of a work tree alone.
fn ignore_pattern(way: &[u8]) -> Vec<u8> {
    let mut pattern = b"/".to_vec();
    for byte in way {
        match byte {
            b'\n' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', *byte]),
            _ => pattern.push(*byte),
        }
    }
    pattern
}

/// Has git take the copies for the files that its index knows, and leave those with placeholders out of `git add -A`.
pub fn adapt_git(frame: &mut Frame, found: &Found) -> Result<()> {
    let facts = Machine::default();
    for Repository { top, own, shared } in &found.repositories {
        let file = paths::attach(own, b"index");
        let bytes = facts.read_up_to(&file, MAX_INDEX).unwrap_or_default();
        if let Some(index) = Index::parse(&bytes).filter(|_| frame.nodes.contains_key(&file)) {
            let adapted = index.for_copy(|way| {
                let path = paths::attach(top, way);
                let (real, copy) = (found.files.get(&path)?, frame.nodes.get(&path)?);
                let is_as_surveyed =
                    (real.stx_mtime.tv_sec, real.stx_mtime.tv_nsec) == copy.state.modified;
                let of_copy = FileIdentity {
                    changed: copy.changed,
                    inode: copy.state.inode.number(),
                    device: copy.state.inode.device(),
                    user: rustix::process::geteuid().as_raw(),
                    group: copy.state.group,
                };
                is_as_surveyed.then(|| [identity_of(real), of_copy])
            });
            frame.replace(&file, &adapted)?;
        }

        let masked = frame
            .nodes
            .iter()
            .filter(|(path, node)| node.is_masked && !paths::is_within(path, shared));
        let patterns: Vec<_> = masked
            .filter_map(|(path, _)| paths::relative(path, top))
            .map(ignore_pattern)
            .collect();
        if !patterns.is_empty() {
            let file = paths::attach(shared, b"info/exclude");
            let earlier = facts.read(&file).unwrap_or_default();
            let note = b"\n# In this isolated run, these have placeholders for their secrets.\n";
            frame.replace(
                &file,
                &[&earlier, &note[..], &patterns.join(&b'\n'), b"\n"].concat(),
            )?;
        }
    }
    Ok(())
}

/// Copies a folder of plain files that the launcher has made into the view, from where the keeper removes it.
pub fn copy_own_folder(layer: &Layer, folder: &Path) -> io::Result<()> {
    let mut copier = Copier::new(layer, Machine::now())?;
    let path = bytes_of(folder);
    let mut missing: Vec<&[u8]> = paths::ancestors(&path)
        .filter(|above| above.len() > 1)
        .collect();
    while let Some(above) = missing.pop() {
        copier.make_folder(above)?;
    }
    for entry in fs::read_dir(folder)? {
        copier.copy(entry?.path().as_os_str().as_encoded_bytes().as_bstr())?;
    }
    Ok(())
}
