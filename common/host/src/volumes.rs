//! The list of the volumes that a run has made, which lasts until its owner discards them.
//!
//! It is a text file: the engine's socket on the first line, and then one volume's name on each.

use std::io;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

/// In the user's state folder.
pub const CONTAINERS_FOLDER: &str = "containers";

pub struct Volumes {
    file: PathBuf,
    pub engine: BString,
    pub names: Vec<String>,
}

impl Volumes {
    /// It is empty if the run has made none.
    pub fn of(state: &Path, run: &str) -> io::Result<Self> {
        let file = state.join(CONTAINERS_FOLDER).join(format!("{run}.volumes"));
        let content = match std::fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            content => content?,
        };
        let mut lines = content.lines();
        Ok(Self {
            engine: lines.next().unwrap_or_default().into(),
            names: lines.map(|name| name.to_str_lossy().into()).collect(),
            file,
        })
    }

    pub fn save(&self) -> io::Result<()> {
        if self.names.is_empty() {
            return match std::fs::remove_file(&self.file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed,
            };
        }
        let names = self.names.join("\n");
        crate::files::save(
            &self.file,
            &[&self.engine, &b"\n"[..], names.as_bytes(), b"\n"].concat(),
        )
    }
}
