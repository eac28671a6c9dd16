//! Tells git's own files by their paths.

use bstr::ByteSlice;
use warden_protocol::Context;

use crate::paths;

const OWN_NAMES: &str = "HEAD logs objects packed-refs refs worktrees";

/// The outermost git folder that `path` is, or lies in, by its name alone. Bare repositories count.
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

/// The git folder that `path` is, or lies in.
pub fn folder_of<'a>(path: &'a [u8], context: &Context) -> Option<&'a [u8]> {
    let is_shared = |folder: &[u8]| {
        context
            .git_folders
            .as_ref()
            .is_some_and(|(_, shared)| shared == folder)
    };
    paths::ancestors(path).find(|folder| folder.ends_with(b"/.git") || is_shared(folder))
}

/// For a run in a linked worktree: the git folder of the worktree that `path` is, or lies in.
pub fn worktree_of<'a>(path: &'a [u8], context: &Context) -> Option<&'a [u8]> {
    let (own, _) = context
        .git_folders
        .as_ref()
        .filter(|(own, shared)| own != shared)?;
    let list = paths::ancestors(own).nth(1);
    paths::ancestors(path).find(|folder| paths::ancestors(folder).nth(1) == list)
}
