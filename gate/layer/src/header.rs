//! What a layer is of, and how its view is put together.

use bstr::ByteSlice;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_policy::paths;
use warden_protocol::{Profile, text};
use warden_undo::{Bytes, Time};

pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub(crate) version: u32,
    pub workspace: Option<Bytes>,
    pub began: Timestamp,
    /// With these two, the policy that judges its changes is the one that its run had.
    pub profile: Option<Profile>,
    pub user_policy: Bytes,
    /// The real places that have been brought into the view.
    pub roots: Vec<Bytes>,
    /// The places in it that a run may change.
    pub writable: Vec<Bytes>,
    pub overlays: Vec<Overlay>,
    /// The real `objects` folders of which the layer has a frozen copy, by the number of that.
    pub objects: Vec<Bytes>,
    pub repositories: Vec<Repository>,
    /// The folders that have a build folder's name, and hold files that git tracks.
    pub tracked_builds: Vec<Bytes>,
}

/// A real folder that is too large to copy, with a folder for changes on top.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    pub origin: Bytes,
    /// Marks its mount point, which the run may move. The run cannot see it.
    pub token: String,
    /// A real file that has changed after this is not the one that the run found.
    pub since: Time,
    /// Whether it is a toolchain's, and so is searched for secrets only near its top.
    pub is_tools: bool,
}

/// A repository that the workspace had at the start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub top: Bytes,
    /// Its own git folder, and the one that it shares with other worktrees.
    pub own: Bytes,
    pub shared: Bytes,
}

/// How a path belongs to one of those repositories.
#[derive(Clone, Copy, PartialEq)]
pub enum GitPart {
    /// It does not, or it is applied like any file, as a hook is.
    File,
    /// Refs, objects, the index and their like, which reach the real repository only through git.
    Bookkeeping,
}

impl Header {
    pub fn new(workspace: Option<&[u8]>, profile: Option<Profile>, user_policy: &[u8]) -> Self {
        Self {
            version: VERSION,
            workspace: workspace.map(Bytes::from),
            began: Timestamp::now(),
            profile,
            user_policy: user_policy.into(),
            roots: Vec::new(),
            writable: Vec::new(),
            overlays: Vec::new(),
            objects: Vec::new(),
            repositories: Vec::new(),
            tracked_builds: Vec::new(),
        }
    }

    pub fn workspace(&self) -> Option<&[u8]> {
        self.workspace.as_deref()
    }

    /// A path as people see it: from the workspace, if it lies there.
    pub fn shown(&self, path: &[u8]) -> String {
        match self.workspace().and_then(|top| paths::relative(path, top)) {
            Some(b"") => ".".into(),
            way => text::visible(way.unwrap_or(path)),
        }
    }

    pub fn git_part(&self, path: &[u8]) -> GitPart {
        let folders = self
            .repositories
            .iter()
            .flat_map(|known| [&known.own, &known.shared]);
        let ways = folders.filter_map(|folder| paths::relative(path, folder));
        let Some(way) = ways.min_by_key(|way| way.len()) else {
            return GitPart::File;
        };
        match way.split_str("/").collect::<Vec<_>>()[..] {
            [b"config" | b"config.worktree"]
            | [b"hooks" | b"modules" | b"worktrees", ..]
            | [b"lfs", b"objects", ..] => GitPart::File,
            _ => GitPart::Bookkeeping,
        }
    }
}
