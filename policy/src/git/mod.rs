//! All that warden knows about git: its folders, settings, index and pointer files.

mod config;
mod index;
mod layout;
pub mod pointers;
mod refs;
pub mod repository;
mod rules;
mod tracking;

pub use config::{Setting, parse};
pub use index::{Index, IndexEntry};
pub use layout::{folder_of, git_folder, is_index, is_object, worktree_of};
pub(crate) use refs::{WorkTree, remotes_of};
pub(crate) use rules::{is_link_probe, role};
pub use tracking::{MAX_INDEX, MAX_POINTER, folder_of_work_tree, staged};
