//! What one path has at one time.

use std::collections::BTreeMap;
use std::io;

use bstr::BString;
use rustix::fs::{Statx, StatxTimestamp};
use serde::{Deserialize, Serialize};
use warden_host::Pinned;
use warden_undo::{Bytes, Kind, State, Time};

/// Of a larger file the layer keeps no second copy, and two versions of it are not merged.
pub const MAX_PACKED: u64 = 4 << 20;

/// The name of the folder in which new files wait for their places.
pub const STAGE: &str = ".warden-apply";

/// Where a file's content is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Packed {
        pack: u32,
        offset: u64,
    },
    /// By its path from the layer's folder.
    InLayer(Bytes),
    /// In the real file, unless that has changed since.
    Real {
        path: Bytes,
        since: Time,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub state: State,
    /// When its inode last changed, which no program can set.
    pub changed: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// Whether it has placeholders where the real file has secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_masked: bool,
}

/// By absolute path, so that a folder comes before what it holds.
pub type Snapshot = BTreeMap<BString, Node>;

pub(crate) fn time(stamp: StatxTimestamp) -> Time {
    (stamp.tv_sec, stamp.tv_nsec)
}

/// The entries of a map of paths that lie beneath `folder`.
pub fn beneath<'a, T>(
    map: &'a BTreeMap<BString, T>,
    folder: &[u8],
) -> impl DoubleEndedIterator<Item = (&'a BString, &'a T)> + use<'a, T> {
    // `0` is the byte after `/`.
    let [first, end] = [b"/", b"0"].map(|next| BString::from([folder, next].concat()));
    map.range(first..end)
}

impl Node {
    /// `content` is where it is, should it be a regular file.
    pub fn of(file: &Pinned, content: Content) -> io::Result<Self> {
        Ok(Self {
            state: State::of(file)?,
            changed: time(file.stat.stx_ctime),
            content: file.kind().is_file().then_some(content),
            is_masked: false,
        })
    }

    pub fn size(&self) -> Option<u64> {
        match self.state.kind {
            Kind::File(size) => Some(size),
            _ => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.state.is_folder()
    }

    /// Whether `stat` is of this very file, and nothing has touched that since.
    pub(crate) fn fits(&self, stat: &Statx) -> bool {
        self.state.inode.number() == stat.stx_ino
            && self.changed == time(stat.stx_ctime)
            && self.state.modified == time(stat.stx_mtime)
            && self.size().is_none_or(|size| size == stat.stx_size)
    }
}
