//! `warden apply --branch`: the run's commits on a new branch, and one more for what it left uncommitted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use warden_host::{as_path, bytes_of};
use warden_layer::{Change, Layer, MAX_PACKED, Node};
use warden_policy::git::git_folder;
use warden_policy::paths;
use warden_protocol::text;
use warden_undo::Kind;

use super::commits::{Commits, History, Update};
use super::git::ObjectId;
use crate::masks::Masks;

const MAX_NAMED: usize = 5;

/// Those of the ways that git would not add, by the run's `.gitignore` files and the owner's own patterns.
fn ignored(commits: &Commits, history: &History<'_>, ways: &[&[u8]]) -> Result<BTreeSet<BString>> {
    let (top, scratch) = (&commits.repository.top, commits.scratch.folder.path());
    let tree = scratch.join("patterns");
    fs::create_dir_all(&tree)?;
    for (path, node) in warden_layer::beneath(history.present, top)
        .filter(|(path, _)| path.ends_with(b"/.gitignore"))
    {
        let file = tree.join(as_path(&path[top.len() + 1..]));
        fs::create_dir_all(file.parent().unwrap_or(&tree))?;
        fs::write(
            file,
            history
                .request
                .layer
                .bytes(node, MAX_PACKED)?
                .unwrap_or_default(),
        )?;
    }
    let named = commits
        .real
        .feed("config --path core.excludesFile", &[], b"")
        .unwrap_or_default();
    let owners = [
        as_path(&commits.repository.shared).join("info/exclude"),
        as_path(named.trim_ascii()).into(),
    ];
    fs::create_dir_all(scratch.join("present/info"))?;
    fs::write(
        scratch.join("present/info/exclude"),
        bstr::join("\n", owners.iter().flat_map(fs::read)),
    )?;

    let input = bstr::join("\0", ways.iter().map(|way| [b"./", *way].concat()));
    let output = commits.scratch.git.in_tree(&tree).attempt(
        "check-ignore --no-index -z --stdin",
        &[],
        &input,
    )?;
    ensure!(
        matches!(output.status.code(), Some(0 | 1)),
        "git check-ignore has failed: {}",
        text::visible(&output.stderr)
    );
    Ok(output
        .stdout
        .split_str("\0")
        .filter_map(|way| way.strip_prefix(b"./"))
        .map(BString::from)
        .collect())
}

/// The lines for `git update-index --index-info` that give these ways their nodes. It stores their blobs.
fn index_lines(
    commits: &Commits,
    layer: &Layer,
    entries: &BTreeMap<&[u8], Option<&Node>>,
) -> Result<Vec<u8>> {
    let blobs = commits.scratch.folder.path().join("blobs");
    fs::create_dir(&blobs)?;
    let mut files = Vec::new();
    for (number, node) in entries.values().enumerate() {
        let file = blobs.join(number.to_string());
        let mut blob = fs::File::create(&file)?;
        match node.map(|node| (&node.state.kind, layer.content(node))) {
            Some((Kind::Link(target), _)) => fs::write(&file, &**target)?,
            Some((_, content)) => drop(std::io::copy(
                &mut content?.context("a file has changed outside the run")?,
                &mut blob,
            )?),
            None => {}
        }
        files.push(bytes_of(format!("blobs/{number}\n")));
    }
    let objects = commits.scratch.git.feed(
        "hash-object -w --no-filters --stdin-paths",
        &[],
        &bstr::concat(files),
    )?;
    let mut lines = Vec::new();
    for ((way, node), object) in entries.iter().zip(objects.lines()) {
        let mode = match node {
            None => "0",
            Some(node) if node.size().is_none() => "120000",
            Some(node) if node.state.mode & 0o100 != 0 => "100755",
            Some(_) => "100644",
        };
        lines.extend([mode.as_bytes(), b" ", object, b"\t", way, b"\0"].concat());
    }
    Ok(lines)
}

/// The tree of `head`, with the files as the run left them.
fn final_tree(
    commits: &mut Commits,
    history: &History<'_>,
    changes: &[Change],
    head: &ObjectId,
    start: &ObjectId,
) -> Result<ObjectId> {
    let (layer, top) = (history.request.layer, commits.repository.top.clone());
    let git = commits.scratch.git.clone();
    let listed = git.feed("ls-tree -r -z --name-only", &[head.as_bytes()], b"")?;
    let tracked: BTreeSet<&[u8]> = listed.split_str("\0").collect();
    // The run may have committed a change, and then taken it out of its files again.
    let committed = git.differences("diff-tree -r", &[start.as_bytes(), head.as_bytes()], b"")?;
    let committed: Vec<BString> = committed
        .iter()
        .map(|entry| paths::attach(&top, &entry.path))
        .collect();
    let is_as_found = |path: &&BString| {
        let is_apart = history.apart.iter().any(|change| change.path == **path);
        history.request.only.is_empty()
            && !is_apart
            && history
                .present
                .get(*path)
                .is_some_and(|node| !node.is_folder())
    };
    let is_in_other_repository = |path: &[u8]| {
        let mut above = paths::ancestors(path)
            .skip(1)
            .take_while(|above| **above != *top);
        git_folder(path).is_some()
            || above.any(|folder| {
                history
                    .present
                    .contains_key(&paths::attach(folder, b".git"))
            })
    };

    let mut entries = BTreeMap::new();
    let mut left_out = BTreeSet::new();
    for path in changes
        .iter()
        .map(|change| &change.path)
        .chain(committed.iter().filter(is_as_found))
    {
        let node = history
            .present
            .get(path)
            .filter(|node| matches!(node.state.kind, Kind::File(_) | Kind::Link(_)));
        let has_placeholders = history.base.get(path).is_some_and(|node| node.is_masked);
        match paths::relative(path, &top)
            .filter(|_| !has_placeholders && !is_in_other_repository(path))
        {
            Some(way) if node.is_some() || tracked.contains(way) => drop(entries.insert(way, node)),
            Some(_) => {}
            None => left_out.extend(node.map(|_| layer.header.shown(path))),
        }
    }
    let untracked: Vec<&[u8]> = entries
        .keys()
        .copied()
        .filter(|way| !tracked.contains(way))
        .collect();
    for way in ignored(commits, history, &untracked)? {
        entries.remove(way.as_slice());
        left_out.insert(text::visible(way));
    }
    if !left_out.is_empty() {
        commits.is_whole = false;
        let names = text::some_of(&Vec::from_iter(left_out), MAX_NAMED);
        commits.notes.push(format!(
            "ignored, masked or in another repository, and so not on the branch: {names}"
        ));
    }
    git.feed("read-tree", &[head.as_bytes()], b"")?;
    git.feed(
        "update-index -z --add --replace --index-info",
        &[],
        &index_lines(commits, layer, &entries)?,
    )?;
    git.line("write-tree", &[])
}

pub fn plan(
    history: &History<'_>,
    name: &str,
    changes: &[Change],
    masks: &Masks<'_>,
) -> Result<Commits> {
    let layer = history.request.layer;
    let mut repositories = layer.header.repositories.iter();
    let repository =
        repositories.find(|repository| layer.header.workspace() == Some(&repository.top));
    let repository = repository
        .context("--branch needs a workspace that was a git repository when the run began")?;
    let mut commits = Commits::new(history, repository)?;
    let full_name = BString::from(format!("refs/heads/{name}"));
    let is_valid = !name.starts_with('-')
        && name != "HEAD"
        && commits
            .real
            .feed("check-ref-format", &[&full_name], b"")
            .is_ok();
    ensure!(
        is_valid,
        "`{}` is no name for a branch",
        text::visible(name)
    );
    let is_in_the_way = |other: &&BString| {
        paths::is_within(other, &full_name) || paths::is_within(&full_name, other)
    };
    if let Some(other) = commits
        .ours
        .all
        .keys()
        .chain([&commits.ours.current])
        .find(is_in_the_way)
    {
        anyhow::bail!("the branch {} exists already", commits.shown(other));
    }

    let base = commits
        .scratch
        .with_refs(layer, repository, history.base, "base")?
        .refs()?;
    let theirs = commits.scratch.git.refs().unwrap_or_default();
    let has_other_work = |(name, object): (&BString, &ObjectId)| {
        *name != theirs.current
            && !name.starts_with(b"refs/remotes/")
            && base.all.get(name) != Some(object)
    };
    for (name, _) in theirs.all.iter().filter(|entry| has_other_work(*entry)) {
        commits.leave(name, "--branch takes only what the run has checked out");
    }
    let head = theirs.head.clone().or(base.head.clone());
    let git = &commits.scratch.git;
    let (start, parent) = (
        git.or_empty(base.head.as_ref())?,
        git.or_empty(head.as_ref())?,
    );
    let committed_tree = git.line("rev-parse", &[format!("{parent}^{{tree}}").as_bytes()])?;
    let tree = final_tree(&mut commits, history, changes, &parent, &start)?;
    let tip = if tree == committed_tree {
        head.filter(|head| base.head.as_ref() != Some(head))
    } else {
        let message = format!("Uncommitted work of run {}", layer.name());
        Some(commits.commit(&tree, &Vec::from_iter(&head), &message)?)
    };
    if let Some(new) = tip {
        let words = format!("new, with {}", commits.count(base.head.as_ref(), &new)?);
        commits.updates.push(Update {
            name: full_name,
            old: None,
            new,
            words,
        });
    }
    commits.inspect(history, masks)?;
    Ok(commits)
}
