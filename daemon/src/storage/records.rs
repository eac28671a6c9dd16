//! A folder of small records, kept for the daemon that comes after this one.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

#[derive(Clone)]
pub struct RecordFolder(PathBuf);

impl RecordFolder {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .map(|()| Self(folder))
    }

    /// Takes the records of a folder, if there is one, and removes that.
    pub fn move_in(&self, folder: &Path) -> io::Result<()> {
        if !folder.exists() {
            return Ok(());
        }
        for entry in fs::read_dir(folder)?.flatten() {
            fs::copy(entry.path(), self.0.join(entry.file_name()))?;
        }
        fs::remove_dir_all(folder)
    }

    fn file(&self, id: &str) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }

    /// Replaces a record in one step. It is not synced, so a power cut can take the latest.
    pub fn put(&self, id: &str, record: &impl Serialize) -> io::Result<()> {
        let draft = self.0.join(id);
        fs::write(
            &draft,
            serde_json::to_vec(&Versioned {
                version: VERSION,
                record,
            })?,
        )?;
        fs::rename(draft, self.file(id))
    }

    pub fn remove(&self, id: &str) -> io::Result<()> {
        fs::remove_file(self.file(id))
    }

    /// Every record. What is torn or unfinished is cleared away.
    pub fn all<T: DeserializeOwned>(&self) -> io::Result<Vec<T>> {
        let mut records = Vec::new();
        for file in fs::read_dir(&self.0)?.flatten().map(|entry| entry.path()) {
            match serde_json::from_slice::<Versioned<T>>(&fs::read(&file)?) {
                Ok(Versioned { record, .. }) if file.extension().is_some() => records.push(record),
                _ => fs::remove_file(file)?,
            }
        }
        Ok(records)
    }
}
