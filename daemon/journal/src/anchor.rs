//! Where the head and the keys of a project's audit file are kept, out of the project's reach.

use std::path::{Path, PathBuf};

use crate::signing;

/// Beside this lie the head and the keys of the audit file at `path`, if it was written here.
pub fn project_anchor(path: &Path, state: &Path) -> PathBuf {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let path = folder
        .canonicalize()
        .unwrap_or_default()
        .join(path.file_name().unwrap_or_default());
    state.join(format!(
        "audits/{}.jsonl",
        signing::hash(path.as_os_str().as_encoded_bytes())
    ))
}
