//! Finds the files that a run renamed and did not change. They are not copied, so their content is where they went.

use std::collections::{HashMap, HashSet};
use std::io;

use bstr::BString;
use warden_host::{Inode, Pinned};
use warden_policy::git;

use crate::outcome::Outcome;
use crate::tree::Tree;

/// For each such file, what the run left at the paths that have it.
pub(crate) struct Renamed(HashMap<Inode, Vec<Outcome>>);

impl Renamed {
    /// `missing` are the files of which the record has no copy.
    pub fn new(missing: impl Iterator<Item = Inode>, outcomes: &[Outcome]) -> Self {
        let wanted: HashSet<Inode> = missing.map(Inode::without_device).collect();
        let mut places: HashMap<Inode, Vec<Outcome>> = HashMap::new();
        for outcome in outcomes {
            let Some(inode) = outcome
                .after
                .as_ref()
                .map(|after| after.inode.without_device())
            else {
                continue;
            };
            if wanted.contains(&inode) {
                places.entry(inode).or_default().push(outcome.clone());
            }
        }
        Self(places)
    }

    /// The paths at which the run left the file that was `inode`.
    pub fn places(&self, inode: Inode) -> &[Outcome] {
        self.0
            .get(&inode.without_device())
            .map_or(&[], Vec::as_slice)
    }

    /// One of those that nobody has changed since.
    pub fn find_intact(
        &self,
        inode: Inode,
        tree: &mut Tree,
    ) -> io::Result<Option<(&BString, Pinned)>> {
        for place in self.places(inode) {
            let Some(file) = tree.pin(place.path())?.filter(|file| file.kind().is_file()) else {
                continue;
            };
            // Git sets an object's time whenever it would write that object again.
            let is_same_object = git::is_object(place.path()) && file.inode().is_like(inode);
            if is_same_object || place.stands(Some(&file))? {
                return Ok(Some((place.path(), file)));
            }
        }
        Ok(None)
    }
}
