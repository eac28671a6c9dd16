//! The masked copies that a view has in the place of files with secrets.

use std::collections::BTreeMap;
use std::path::Path;

use bstr::BString;
use warden_host::Machine;
use warden_host::marks::Marks;
use warden_host::secrets::{
    committed_content, learn_variables, marked_blobs, new_vault, uncommitted_blobs,
};
use warden_policy::masking::{MAX_MASKED, Vault, holds_no_secret};
use warden_policy::{Facts, Policy};
use warden_protocol::Slot;

pub struct Shown {
    pub content: Vec<u8>,
    pub has_placeholders: bool,
}

pub struct Masks<'a> {
    pub vault: Vault,
    /// The blobs of masked files that the owner has staged or stashed, and never committed. Each has its path.
    pub uncommitted: BTreeMap<BString, BString>,
    policy: &'a Policy,
    facts: Machine,
    committed: BTreeMap<BString, Vec<u8>>,
}

impl<'a> Masks<'a> {
    pub fn new(policy: &'a Policy, state: &Path) -> Self {
        let facts = Machine::default();
        let mut vault = new_vault(state);
        learn_variables(&mut vault, policy.context());
        let mut uncommitted = uncommitted_blobs(policy, &facts).unwrap_or_default();
        uncommitted.extend(marked_blobs(policy, &Marks::new(state)));
        Self {
            vault,
            uncommitted,
            policy,
            facts,
            committed: BTreeMap::new(),
        }
    }

    /// `real` as a run may see it at `path`, unless it cannot be masked with certainty.
    pub fn mask(&mut self, path: &BString, real: &[u8]) -> Option<Vec<u8>> {
        let format = self.policy.mask_format(path);
        let may_be_committed = warden_host::secrets::is_in_work_tree(self.policy, path)
            && !holds_no_secret(format, real);
        if may_be_committed && !self.committed.contains_key(path) {
            let is_uncommitted = |blob: &[u8]| self.uncommitted.contains_key(bstr::BStr::new(blob));
            let content = committed_content(self.policy, &self.facts, path, &is_uncommitted);
            self.committed
                .insert(path.clone(), content.unwrap_or_default());
        }
        let committed = self.committed.get(path).map_or(&[][..], Vec::as_slice);
        self.vault.mask(path, format, real, committed)
    }

    /// The real file at `path` as a run may see it.
    pub fn show(&mut self, path: &BString) -> Option<Shown> {
        let real = self.facts.read_up_to(path, MAX_MASKED as u64)?;
        let content = self.mask(path, &real)?;
        Some(Shown {
            has_placeholders: content != real,
            content,
        })
    }

    /// Reads the secrets of these files, so that each is masked in the others too.
    pub fn learn<'p>(&mut self, paths: impl Iterator<Item = &'p BString>) {
        let mut paths: Vec<_> = paths.collect();
        // `.env` comes before a copy of it that holds its placeholders.
        paths.sort_by_key(|path| path.len());
        for path in paths {
            self.show(path);
        }
    }

    pub fn slots(&self) -> Vec<Slot> {
        self.vault.slots().cloned().collect()
    }
}
