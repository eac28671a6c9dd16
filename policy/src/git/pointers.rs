//! The files that name a git folder: `.git` in a worktree or submodule, and `commondir`.

use bstr::{BString, ByteSlice};

use super::layout::folder_of;
use crate::{Access, Category, Facts, Policy, paths};

/// A pointer's path, as it is written.
struct Pointer<'a> {
    folder: BString,
    written: &'a [u8],
}

impl<'a> Pointer<'a> {
    fn read(path: &[u8], content: &'a [u8]) -> Option<Self> {
        let line = content.strip_suffix(b"\n").unwrap_or(content);
        let written = if paths::name(path) == b".git" {
            line.strip_prefix(b"gitdir: ")?
        } else {
            line
        };
        (!written.iter().any(u8::is_ascii_control)).then(|| Self {
            folder: paths::join(path, b".."),
            written,
        })
    }

    fn target(&self) -> BString {
        paths::join(&self.folder, self.written)
    }

    /// Its steps, after those by which it first climbs.
    fn descent(&self) -> impl Iterator<Item = &[u8]> {
        self.written
            .split_str("/")
            .skip_while(|step| *step == b"..")
    }

    /// Whether, once its folder has been moved, its way could pass through a name that no rule keeps from being a link.
    fn is_loose(&self) -> bool {
        !self.written.starts_with(b"/") && self.descent().next().is_some_and(|step| step != b".git")
    }
}

/// Whether this content of the pointer at `path` would lead elsewhere if the folder `moved` had another place.
pub fn is_misled_by_move(path: &[u8], content: &[u8], moved: &[u8]) -> bool {
    Pointer::read(path, content)
        .is_some_and(|pointer| pointer.is_loose() && !paths::is_beneath(&pointer.target(), moved))
}

impl Policy {
    /// Whether a pointer at `path` leads to a git folder whose settings and hooks are protected, and stay so.
    pub(crate) fn is_safe_pointer(&self, path: &[u8], content: &[u8], facts: &dyn Facts) -> bool {
        if content.is_empty() {
            return true;
        }
        let Some(pointer) = Pointer::read(path, content) else {
            return false;
        };
        let target = pointer.target();
        let is_fixed = folder_of(&target, &self.context).is_some_and(|top| {
            match self.steers_own_repository(&paths::attach(top, b"HEAD")) {
                // The gate looks for a `.git` in each folder that is moved, but only where undo saves.
                true => {
                    !pointer.is_loose() || (path.ends_with(b"/.git") && !self.may_be_unsaved(path))
                }
                // Were it beside the pointer and not above it, a link could later be put on the way.
                false => !pointer.is_loose() && paths::is_within(path, &paths::join(top, b"..")),
            }
        });
        let has_detour = pointer.descent().any(|step| step == b"..");
        is_fixed
            && !has_detour
            && self
                .file(&paths::attach(&target, b"config"), Access::Write)
                .category
                == Category::Protected
            && facts.resolve(&paths::attach(&pointer.folder, pointer.written)) == target
    }
}
