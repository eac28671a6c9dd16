//! What the rules say about saving a path for undo. The gate adds what only the files themselves can tell.

use bstr::ByteSlice;
use warden_protocol::Layer;

use crate::lists::Entry;
use crate::{Policy, paths};

/// Programs that keep a cache in order, and run no one else's code in their own process.
const CACHE_MANAGERS: [&str; 15] = [
    "cabal",
    "cargo",
    "ccache",
    "fc-cache",
    "go",
    "golangci-lint",
    "gopls",
    "pixi",
    "sccache",
    "staticcheck",
    "tectonic",
    "terraform",
    "typst",
    "uv",
    "zig",
];
/// The endings of the locks, logs and databases in any cache.
const BOOKKEEPING_ENDINGS: [&str; 11] = [
    ".lock",
    "/lock",
    ".lck",
    ".log",
    ".db",
    ".sqlite",
    ".sqlite3",
    "-journal",
    "-wal",
    "-shm",
    "/CACHEDIR.TAG",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Area<'a> {
    /// The project, and whatever else a person lets the run change.
    Work,
    /// A folder for anyone's temporary files, with its top.
    Scratch(&'a [u8]),
    /// A toolchain's cache.
    Cache,
    /// What is never saved outside the owner's work: a tool's bookkeeping, or what a person has given up.
    Disposable,
}

impl Policy {
    pub fn area<'a>(&'a self, path: &'a [u8]) -> Area<'a> {
        if self.is_work(path) {
            return Area::Work;
        }
        if self.excluded_place(path).is_some() {
            return Area::Disposable;
        }
        if self.is_cache(path) {
            return if self.is_cache_bookkeeping(path) {
                Area::Disposable
            } else {
                Area::Cache
            };
        }
        let mut top: &[u8] = b"/";
        for grant in self
            .files
            .scratch
            .matching(path)
            .filter(|grant| self.reaches(grant, path))
        {
            if grant.origin.layer > Layer::Builtin {
                return Area::Disposable;
            }
            if grant.pattern.base.len() > top.len() {
                top = &grant.pattern.base;
            }
        }
        if self.is_tools_scratch(path) {
            Area::Disposable
        } else {
            Area::Scratch(top)
        }
    }

    fn built_in_unsaved<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a Entry> {
        self.files
            .unsaved
            .covering(path)
            .filter(|entry| entry.origin.layer == Layer::Builtin)
    }

    fn is_cache_bookkeeping(&self, path: &[u8]) -> bool {
        // A harness keeps the owner's hooks and instructions among its own state.
        if self.files.ask.covering(path).next().is_some() && self.role(path).is_none() {
            return false;
        }
        let has_ending = BOOKKEEPING_ENDINGS
            .iter()
            .any(|ending| path.ends_with(ending.as_bytes()));
        (has_ending && !self.is_in_package(path))
            || path.contains_str("/__pycache__")
            || self.built_in_unsaved(path).next().is_some()
    }

    /// Whether `path` is in a tool's own folder for temporary files, and the owner has not moved in there too.
    fn is_tools_scratch(&self, path: &[u8]) -> bool {
        let context = &self.context;
        let owners_places = || {
            context
                .workspace
                .iter()
                .chain([&context.home, &context.tmpdir])
        };
        self.built_in_unsaved(path)
            .any(|entry| !owners_places().any(|place| entry.pattern.covers(place)))
    }

    /// The outermost place at or above `path` that a person has named in `[files] unsaved`.
    pub fn excluded_place<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let is_persons =
            |entry: &&Entry| entry.origin.layer > Layer::Builtin && self.may_grant(entry.origin);
        let outermost = |entry: &Entry| {
            paths::ancestors(path)
                .filter(|above| entry.pattern.matches(above))
                .last()
        };
        self.files
            .unsaved
            .covering(path)
            .filter(is_persons)
            .filter_map(outermost)
            .min()
    }

    /// Whether undo may leave out a path in the workspace, whatever marks its folders have.
    pub(crate) fn may_be_unsaved(&self, path: &[u8]) -> bool {
        let is_in_build_folder = crate::git::folder_of(path, &self.context).is_none()
            && paths::ancestors(path).any(|place| self.build_folder(place).is_some());
        is_in_build_folder || self.excluded_place(path).is_some()
    }

    /// Whether `path` lies inside one unpacked package of a cache.
    pub fn is_in_package(&self, path: &[u8]) -> bool {
        paths::ancestors(path)
            .nth(1)
            .is_some_and(|folder| self.files.packages.covering(folder).next().is_some())
    }

    /// Whether this program keeps a cache in order, and no run can have put it there.
    pub fn is_cache_manager(&self, program: &[u8]) -> bool {
        CACHE_MANAGERS
            .iter()
            .any(|name| name.as_bytes() == paths::name(program))
            && !self.is_open_to_change(program)
    }
}
