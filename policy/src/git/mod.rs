//! All that warden knows about git: its folders, settings, index and pointer files.

mod config;
mod index;
pub mod intent;
mod layout;
pub mod pointers;
pub mod push;
mod refs;
pub mod remotes;
pub mod repository;
mod rules;
pub mod signing;
pub mod ssh;
mod tracking;

pub use config::{Setting, parse};
pub use index::{FileIdentity, Index, IndexEntry};
pub use layout::{folder_of, git_folder, is_index, is_object, worktree_of};
pub use refs::WorkTree;
pub(crate) use refs::remotes_of;
pub(crate) use rules::{is_link_probe, role};
pub use tracking::{MAX_INDEX, MAX_POINTER, folder_of_work_tree, names_blob, staged};
