//! What undo has to know about git's own files.

use bstr::ByteSlice;
use sha2::{Digest, Sha256};
use warden_policy::paths;

const OWN_NAMES: &str = "HEAD logs objects packed-refs refs worktrees";

/// The outermost git folder that `path` is, or lies in.
pub fn git_folder(path: &[u8]) -> Option<&[u8]> {
    let ends = (0..=path.len()).filter(|end| path.get(*end).is_none_or(|byte| *byte == b'/'));
    let is_named = |end: &usize| path[..*end].ends_with(b".git") || path[..*end].ends_with(b"/.bare");
    // A folder such as `project.git` may be a work tree, so there only git's own names count.
    let is_gits = |end: &usize| {
        path[..*end].ends_with(b"/.git")
            || OWN_NAMES.split(' ').any(|name| path[*end..].split_str("/").nth(1) == Some(name.as_bytes()))
    };
    let end = ends.filter(is_named).find(is_gits)?;
    Some(&path[..end])
}

/// Whether this is in git's store of objects, where a name always means the same content.
pub fn is_object(path: &[u8]) -> bool {
    let way = git_folder(path).map_or(&b""[..], |folder| &path[folder.len()..]);
    let mut steps =
        way.split(|byte| *byte == b'/').skip(1).take_while(|step| !matches!(*step, b"refs" | b"logs"));
    steps.any(|step| step == b"objects")
}

pub fn is_index(path: &[u8]) -> bool {
    paths::name(path) == b"index" && git_folder(path).is_some()
}

/// Gives `visit` each entry of an index: its mode, object and flags, and its path. `None` if it is not understood.
pub fn read_index(index: &[u8], mut visit: impl FnMut(&[u8], &[u8])) -> Option<()> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte));
    let (head, mut rest) = index.strip_prefix(b"DIRC")?.split_at_checked(8)?;
    let (is_packed, mut path) = (number(&head[..4]) == 4, Vec::new());
    for _ in 0..number(&head[4..]) {
        // Ten numbers from `stat`, of which the seventh is the mode; the object; flags, and perhaps more flags.
        let (fixed, mut name) = rest.split_at_checked(if rest.get(60)? & 0x40 == 0 { 62 } else { 64 })?;
        // Version 4 begins a name with how much of the last one to drop.
        let mut dropped = if is_packed { 0 } else { path.len() };
        while let Some(byte) = is_packed.then(|| name.split_off_first()).flatten() {
            dropped =
                dropped.checked_mul(128)?.checked_add(usize::from(byte & 0x7f) + usize::from(byte >> 7))?;
            if byte >> 7 == 0 {
                break;
            }
        }
        let length = name.find_byte(0)?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend(&name[..length]);
        visit(&[&fixed[24..28], &fixed[40..]].concat(), &path);
        rest = if is_packed { &name[length + 1..] } else { rest.get((fixed.len() + length + 8) & !7..)? };
    }
    Some(())
}

/// A digest of what an index stages. `git status` rewrites the rest of it.
pub fn staged(index: &[u8]) -> Option<String> {
    let mut digest = Sha256::new();
    read_index(index, |entry, path| digest.update([entry, path, b"\0"].concat()))?;
    Some(hex::encode(digest.finalize()))
}
