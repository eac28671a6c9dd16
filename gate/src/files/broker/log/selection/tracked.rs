//! Which build folders held a file that git tracked when the run began.

use std::collections::{HashMap, HashSet};

use bstr::{BStr, BString};
use warden_policy::git::{Index, MAX_INDEX, MAX_POINTER, folder_of_work_tree};
use warden_policy::{Policy, paths};

use super::start::Start;

/// What one index says about the folders that are named like build folders.
#[derive(Default)]
struct Listing {
    with_files: HashSet<BString>,
    /// The folders whose files a sparse index does not list.
    collapsed: HashSet<BString>,
}

#[derive(Default)]
pub struct Tracked {
    /// `None` where the index is not understood.
    by_work_tree: HashMap<BString, Option<Listing>>,
}

impl Listing {
    fn read(start: &Start<'_>, top: &[u8]) -> Option<Self> {
        let pointer = start.content(&paths::attach(top, b".git"), MAX_POINTER);
        let folder = folder_of_work_tree(top, pointer.as_deref(), start.view.facts());
        let file = paths::attach(&folder, b"index");
        let mut listing = Self::default();
        if !start.had(&file) {
            // A repository has no index until something is added. A pointer may lead to none at all.
            let is_repository = pointer.is_none() || start.had(&paths::attach(&folder, b"HEAD"));
            return is_repository.then_some(listing);
        }
        let bytes = start.content(&file, MAX_INDEX)?;
        let index = Index::parse(&bytes)?;
        listing.add(&index, start.policy, top);
        if let Some(name) = index.shared_file() {
            let shared = start.content(&paths::attach(&folder, name.as_bytes()), MAX_INDEX)?;
            listing.add(&Index::parse(&shared)?, start.policy, top);
        }
        Some(listing)
    }

    fn add(&mut self, index: &Index<'_>, policy: &Policy, top: &[u8]) {
        index.for_each(|entry| {
            let path = paths::join(top, entry.path);
            for place in paths::ancestors(&path).take_while(|place| place.len() > top.len()) {
                if policy.build_folder(place).is_some() {
                    self.with_files.insert(place.into());
                }
            }
            if entry.is_folder() {
                self.collapsed.insert(path);
            }
        });
    }

    fn may_have_files_in(&self, place: &[u8]) -> bool {
        self.with_files.contains(BStr::new(place))
            || paths::ancestors(place).any(|folder| self.collapsed.contains(BStr::new(folder)))
    }
}

impl Tracked {
    /// Whether any repository around `place` tracked a file in it, or may have.
    pub fn holds_files(&mut self, start: &Start<'_>, place: &[u8]) -> bool {
        for top in paths::ancestors(place).skip(1) {
            if !self.by_work_tree.contains_key(BStr::new(top))
                && !start.had(&paths::attach(top, b".git"))
            {
                continue;
            }
            let listing = self
                .by_work_tree
                .entry(top.into())
                .or_insert_with(|| Listing::read(start, top));
            if listing
                .as_ref()
                .is_none_or(|listing| listing.may_have_files_in(place))
            {
                return true;
            }
        }
        false
    }
}
