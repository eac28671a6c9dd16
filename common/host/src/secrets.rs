//! What is needed to mask files: the key, the launcher's own secrets, and what git has of each file.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use bstr::{BString, ByteSlice};
use warden_policy::git::{self, Index, WorkTree};
use warden_policy::masking::{Lesson, Slot, Vault};
use warden_policy::{Facts, Policy, paths};
use warden_protocol::Context;
use warden_protocol::mask::is_secret_setting;

use crate::git::Git;
use crate::marks::{Marks, Topic};

const KEY_FILE: &str = "mask.key";
const KEY_LENGTH: usize = 32;

/// The user's key for placeholders. Of two runs that make it at once, both end up with the first one's.
fn stored_key(state: &Path, fresh: &[u8]) -> io::Result<Vec<u8>> {
    let file = state.join(KEY_FILE);
    let _lock = crate::files::lock_folder(&state.join("marks"))?;
    if let Ok(key) = std::fs::read(&file)
        && key.len() == KEY_LENGTH
    {
        return Ok(key);
    }
    crate::files::save(&file, fresh)?;
    Ok(fresh.into())
}

/// An empty vault that gives the placeholders of the user whose state folder this is.
pub fn new_vault(state: &Path) -> Vault {
    let mut fresh = [0; KEY_LENGTH];
    // Without it a placeholder could be searched for its value.
    if getrandom::fill(&mut fresh).is_err() {
        std::process::abort();
    }
    // On a full disk the placeholders are this run's own.
    Vault::new(stored_key(state, &fresh).unwrap_or(fresh.into()))
}

pub fn learn_variables(vault: &mut Vault, context: &Context) {
    for (name, value) in &context.variables {
        if is_secret_setting(name, &value.to_str_lossy()) && !value.contains_str("://") {
            vault.learn(Lesson::Secret(Slot {
                key: name.clone(),
                value: value.clone(),
                ..Slot::default()
            }));
        }
    }
}

pub fn is_in_work_tree(policy: &Policy, path: &[u8]) -> bool {
    policy.is_in_workspace(path) && git::folder_of(path, policy.context()).is_none()
}

/// What `HEAD` has at a path in the work tree, unless `is_uncommitted` says that a run put that blob there.
pub fn committed_content(
    policy: &Policy,
    facts: &dyn Facts,
    path: &[u8],
    is_uncommitted: &dyn Fn(&[u8]) -> bool,
) -> Option<Vec<u8>> {
    let top = WorkTree::around(path, facts)?.top;
    if !facts.shares(&top) {
        return None;
    }
    let git = Git::at(&top, policy, facts);
    let blob = git.object([b"HEAD:", paths::relative(path, &top)?].concat())?;
    if is_uncommitted(&blob) {
        return None;
    }
    git.blob(blob)
}

/// The blobs of masked files that the index and the stashes have, and that the owner has not committed. Each has its path.
pub fn uncommitted_blobs(policy: &Policy, facts: &dyn Facts) -> Option<BTreeMap<BString, BString>> {
    let tree = WorkTree::around(policy.context().workspace.as_ref()?, facts)?;
    let git = Git::at(&tree.top, policy, facts);
    let mut found: BTreeMap<BString, BString> = BTreeMap::new();
    let mut add = |blob: BString, way: &[u8]| {
        let path = paths::attach(&tree.top, way);
        if policy.is_masked(&path) {
            found.insert(blob, path);
        }
    };
    if let Some(index) = Index::parse(&tree.index(facts).unwrap_or_default()) {
        index.for_each(|entry| {
            if policy.is_masked_if_granted(&paths::attach(&tree.top, entry.path)) {
                add(hex::encode(entry.object).into(), entry.path);
            }
        });
    }
    if tree.commit_of(b"refs/stash", facts).is_some() {
        // A stash's first parent is an ordinary commit. The others hold its index and its untracked files.
        let stashes = git
            .output("log -g --format=%H,%P refs/stash --", &[])
            .unwrap_or_default();
        let own = stashes.lines().flat_map(|line| {
            line.split(|byte| b", ".contains(byte))
                .enumerate()
                .filter(|(at, _)| *at != 1)
        });
        let commits: Vec<BString> = own.map(|(_, commit)| commit.into()).collect();
        let changes = git.raw_changes(
            "log --no-walk --root --diff-merges=first-parent --format=",
            &commits,
        );
        for [_, blob, way] in changes.into_iter().flatten() {
            add(blob, &way);
        }
    }
    if !found.is_empty() {
        let ways: Vec<BString> = found
            .values()
            .filter_map(|path| Some(paths::relative(path, &tree.top)?.into()))
            .collect();
        let committed = git
            .output("--literal-pathspecs ls-tree HEAD --", &ways)
            .unwrap_or_default();
        found.retain(|blob, _| !committed.contains_str(blob));
    }
    Some(found)
}

/// The same, of those that an earlier run has committed or dropped.
pub fn marked_blobs(policy: &Policy, marks: &Marks) -> BTreeMap<BString, BString> {
    let mut found = BTreeMap::new();
    for (mark, _) in marks.all(Topic::Uncommitted) {
        if let Some((blob, path)) = mark.split_once_str(" ")
            && policy.is_in_workspace(path)
        {
            found.insert(blob.into(), path.into());
        }
    }
    found
}
