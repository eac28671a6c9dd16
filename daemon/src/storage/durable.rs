//! The small files in which devices, pairings and history outlast the daemon.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warden_protocol::text;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    content: T,
}

/// A missing file gives the default.
pub fn load<T: DeserializeOwned + Default>(file: &Path) -> Result<T> {
    let read = || match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        bytes => {
            let Stored::<serde_json::Value> { version, content } = serde_json::from_slice(&bytes?)?;
            ensure!(
                version == VERSION,
                "its format {version} needs a newer warden"
            );
            Ok(serde_json::from_value(content)?)
        }
    };
    read().with_context(|| format!("cannot read {}", text::path(file)))
}

/// Returns once it is on disk.
pub fn save(file: &Path, content: &impl Serialize) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    let write = || {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        warden_journal::replace(
            file,
            &serde_json::to_vec(&Stored {
                version: VERSION,
                content,
            })?,
        )?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", text::path(file)))
}
