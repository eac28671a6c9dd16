//! What undo has to know about git's own files.

use bstr::ByteSlice;
use sha2::{Digest, Sha256};
use warden_policy::paths;

use crate::index::{Index, IndexEntry};

const OWN_NAMES: &str = "HEAD logs objects packed-refs refs worktrees";

/// The outermost git folder that `path` is, or lies in.
pub fn git_folder(path: &[u8]) -> Option<&[u8]> {
    let ends = (0..=path.len()).filter(|end| path.get(*end).is_none_or(|byte| *byte == b'/'));
    let is_named =
        |end: &usize| path[..*end].ends_with(b".git") || path[..*end].ends_with(b"/.bare");
    // A folder such as `project.git` may be a work tree, so there only git's own names count.
    let is_gits = |end: &usize| {
        path[..*end].ends_with(b"/.git")
            || OWN_NAMES
                .split(' ')
                .any(|name| path[*end..].split_str("/").nth(1) == Some(name.as_bytes()))
    };
    let end = ends.filter(is_named).find(is_gits)?;
    Some(&path[..end])
}

/// Whether this is in git's store of objects, where a name always means the same content.
pub fn is_object(path: &[u8]) -> bool {
    let way = git_folder(path).map_or(&b""[..], |folder| &path[folder.len()..]);
    let mut steps = way
        .split(|byte| *byte == b'/')
        .skip(1)
        .take_while(|step| !matches!(*step, b"refs" | b"logs"));
    steps.any(|step| step == b"objects")
}

pub fn is_index(path: &[u8]) -> bool {
    paths::name(path) == b"index" && git_folder(path).is_some()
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
         }| { digest.update([&mode.to_be_bytes(), object, flags, path, b"\0"].concat()) },
    );
    Some(hex::encode(digest.finalize()))
}
