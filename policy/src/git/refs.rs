//! The commits that a repository's names stand for.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};

use super::tracking::{MAX_INDEX, MAX_POINTER, folder_of_work_tree};
use crate::{Facts, FileKind, paths};

/// A repository with more loose names is known by the first of them.
const MAX_LOOSE: usize = 10_000;

pub struct WorkTree {
    pub top: BString,
    /// Its own git folder, and the one that it shares with other worktrees.
    pub own: BString,
    pub shared: BString,
}

impl WorkTree {
    /// The innermost one around `folder`.
    pub fn around(folder: &[u8], facts: &dyn Facts) -> Option<Self> {
        let top = paths::ancestors(folder)
            .find(|top| facts.kind(&paths::attach(top, b".git")).is_some())?;
        let pointer = facts.read_up_to(&paths::attach(top, b".git"), MAX_POINTER);
        let own = folder_of_work_tree(top, pointer.as_deref(), facts);
        let shared = match facts.read(&paths::attach(&own, b"commondir")) {
            Some(way) => paths::join(&own, way.trim_ascii()),
            None => own.clone(),
        };
        Some(Self {
            top: top.into(),
            own,
            shared,
        })
    }

    /// Each name under `refs/` with its commit, whether it is packed or not.
    pub fn refs(&self, facts: &dyn Facts) -> BTreeMap<BString, BString> {
        let mut refs = BTreeMap::new();
        let packed = facts.read_up_to(&paths::attach(&self.shared, b"packed-refs"), MAX_INDEX);
        for (commit, name) in packed
            .iter()
            .flat_map(|text| text.lines())
            .filter_map(|line| line.split_once_str(" "))
        {
            if name.starts_with(b"refs/") {
                refs.insert(name.into(), commit.into());
            }
        }
        let mut pending = vec![BString::from("refs")];
        for _ in 0..MAX_LOOSE {
            let Some(name) = pending.pop() else { break };
            let path = paths::attach(&self.shared, &name);
            if facts.kind(&path) == Some(FileKind::Folder) {
                pending.extend(
                    facts
                        .list(&path)
                        .iter()
                        .map(|(entry, _)| paths::attach(&name, entry)),
                );
            } else if let Some(commit) = facts.read(&path) {
                refs.insert(name, commit.trim_ascii().into());
            }
        }
        refs
    }

    /// What `HEAD` says, and the commit that this leads to.
    pub fn head(&self, refs: &BTreeMap<BString, BString>, facts: &dyn Facts) -> BString {
        let mut head = facts
            .read(&paths::attach(&self.own, b"HEAD"))
            .unwrap_or_default();
        let branch = head.strip_prefix(b"ref:").map(<[u8]>::trim_ascii);
        let commit = branch
            .and_then(|branch| refs.get(branch.as_bstr()))
            .cloned();
        head.extend(commit.unwrap_or_default().iter());
        head.into()
    }

    /// The ref that is checked out, unless `HEAD` is detached.
    pub fn branch(&self, facts: &dyn Facts) -> Option<BString> {
        let head = facts.read(&paths::attach(&self.own, b"HEAD"))?;
        Some(head.strip_prefix(b"ref:")?.trim_ascii().into())
    }

    /// The commit that one name under `refs/` stands for.
    pub fn commit_of(&self, name: &[u8], facts: &dyn Facts) -> Option<String> {
        if let Some(commit) = facts.read(&paths::attach(&self.shared, name)) {
            return Some(commit.trim_ascii().as_bstr().to_string());
        }
        let packed = facts.read_up_to(&paths::attach(&self.shared, b"packed-refs"), MAX_INDEX)?;
        let commit = packed
            .lines()
            .find_map(|line| line.strip_suffix(name)?.strip_suffix(b" "))?;
        Some(commit.as_bstr().to_string())
    }

    pub(crate) fn checked_out(&self, facts: &dyn Facts) -> Option<String> {
        let commit = match self.branch(facts) {
            Some(branch) => self.commit_of(&branch, facts)?,
            None => facts
                .read(&paths::attach(&self.own, b"HEAD"))?
                .trim_ascii()
                .as_bstr()
                .to_string(),
        };
        commit
            .bytes()
            .all(|digit| digit.is_ascii_hexdigit())
            .then_some(commit)
    }

    pub fn index(&self, facts: &dyn Facts) -> Option<Vec<u8>> {
        facts.read_up_to(&paths::attach(&self.own, b"index"), MAX_INDEX)
    }
}

/// Those of a repository's settings that say where a push goes.
pub(crate) fn remotes_of(config: &[u8]) -> Vec<u8> {
    let mut found = Vec::new();
    for setting in super::config::parse(config).unwrap_or_default() {
        if ["remote.", "url.", "push."]
            .iter()
            .any(|table| setting.key.starts_with(table.as_bytes()))
        {
            found.extend([&setting.key[..], b"=", &setting.value[..], b"\n"].concat());
        }
    }
    found
}
