//! The I/O that the policy crate leaves out: finding the workspace, reading and saving policy files,
//! remembering trust, and answering questions about the file system.

pub mod accounts;
mod always;
mod context;
mod engine;
pub mod files;
pub mod git;
pub mod harness;
pub mod layers;
mod machine;
pub mod marks;
mod pinned;
mod registries;
mod remotes;
pub mod secrets;
mod snapshot;
pub mod sources;
pub mod stakes;
pub mod tools;
pub mod trust;
pub mod volumes;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use always::AddedRule;
use bstr::BString;
pub use context::{discover, with_home};
pub use files::read_regular;
pub use machine::Machine;
pub use pinned::{Inode, Pinned, list};
pub use remotes::AddedRemotes;
pub use snapshot::Snapshot;

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The content of a text file, without the byte-order mark that some editors put first.
pub fn without_bom(content: &[u8]) -> &[u8] {
    content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content)
}

pub fn bytes_of(path: impl AsRef<OsStr>) -> BString {
    path.as_ref().as_bytes().into()
}
