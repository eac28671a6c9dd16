//! What a repository's index says of the files in its work tree.

use bstr::BString;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::index::{Index, IndexEntry};
use crate::{Facts, Policy, paths};

/// The largest index and the largest `.git` file that are read, in bytes.
pub const MAX_INDEX: u64 = u32::MAX as u64;
pub const MAX_POINTER: u64 = 8192;

/// The git folder of the work tree at `top`, whose `.git` has this content if it is a file.
pub fn folder_of_work_tree(top: &[u8], pointer: Option<&[u8]>, facts: &dyn Facts) -> BString {
    let named = pointer
        .and_then(|text| text.strip_prefix(b"gitdir:"))
        .map(<[u8]>::trim_ascii);
    facts.resolve(&paths::attach(top, named.unwrap_or(b".git")))
}

/// A digest of what an index stages. `git status` rewrites the rest of it.
pub fn staged(index: &[u8]) -> Option<String> {
    let mut digest = Sha256::new();
    Index::parse(index)?.for_each(
        |IndexEntry {
             mode,
             object,
             flags,
             path,
             ..
         }| { digest.update([&mode.to_be_bytes(), object, flags, path, b"\0"].concat()) },
    );
    Some(hex::encode(digest.finalize()))
}

/// What git calls a file with this content, under each of its two hash functions.
fn blob_names(content: &[u8]) -> [Vec<u8>; 2] {
    let blob = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
    [Sha1::digest(&blob).to_vec(), Sha256::digest(&blob).to_vec()]
}

/// Whether `object`, in hexadecimal, is the blob with this content.
pub fn names_blob(object: &[u8], content: &[u8]) -> bool {
    hex::decode(object).is_ok_and(|object| blob_names(content).contains(&object))
}

impl Policy {
    /// The innermost work tree around `path` within the workspace, and its index.
    fn work_tree<'p>(&self, path: &'p [u8], facts: &dyn Facts) -> Option<(&'p [u8], Vec<u8>)> {
        let mut folders = paths::ancestors(path)
            .skip(1)
            .take_while(|folder| self.is_in_workspace(folder));
        folders.find_map(|top| {
            let pointer = facts.read_up_to(&paths::attach(top, b".git"), MAX_POINTER);
            let folder = folder_of_work_tree(top, pointer.as_deref(), facts);
            Some((
                top,
                facts.read_up_to(&paths::attach(&folder, b"index"), MAX_INDEX)?,
            ))
        })
    }

    /// Whether git's index already holds this content for `path`.
    pub(crate) fn is_staged(&self, path: &[u8], content: &[u8], facts: &dyn Facts) -> bool {
        let Some((top, index)) = self.work_tree(path, facts) else {
            return false;
        };
        let Some(index) = Index::parse(&index) else {
            return false;
        };
        let objects = blob_names(content);
        let relative = paths::relative(path, top);
        let mut is_staged = false;
        index.for_each(|entry| {
            is_staged |=
                Some(entry.path) == relative && objects.iter().any(|object| entry.object == object);
        });
        is_staged
    }
}
