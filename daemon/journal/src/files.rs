//! The files that make up a journal. For `journal.jsonl` they are, in the same folder,
//! `journal.head`, `journal.key`, `journal.pub` and the rotated `journal-<last entry>.jsonl`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use warden_protocol::Link;

use crate::atomic::replace;
use crate::chain::Head;
use crate::keys::PublicKeys;

#[derive(Clone)]
pub struct Files {
    pub current: PathBuf,
    /// The head and the keys lie beside this.
    pub anchor: PathBuf,
}

/// Part of the name of what is kept as evidence.
pub fn damaged_now() -> String {
    format!(
        "damaged-{}",
        Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ")
    )
}

impl Files {
    pub fn at(path: &Path) -> Self {
        Self {
            current: path.into(),
            anchor: path.into(),
        }
    }

    pub fn beside(&self, extension: &str) -> PathBuf {
        self.anchor.with_extension(extension)
    }

    pub fn folder(&self) -> &Path {
        self.current
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."))
    }

    fn stem(&self) -> String {
        self.current
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub fn rotated_name(&self, last: u64) -> PathBuf {
        self.current
            .with_file_name(format!("{}-{last:012}.jsonl", self.stem()))
    }

    /// The rotated files, oldest first, each with the number of its last entry.
    pub fn rotated(&self) -> Vec<(u64, PathBuf)> {
        let prefix = format!("{}-", self.stem());
        let number = |name: &str| {
            name.strip_prefix(&prefix)?
                .strip_suffix(".jsonl")?
                .parse()
                .ok()
        };
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| Some((number(entry.file_name().to_str()?)?, entry.path())))
            .collect();
        files.sort();
        files
    }

    /// The rotated files, and then the current one.
    pub fn entry_files(&self) -> Vec<PathBuf> {
        self.rotated()
            .into_iter()
            .map(|(_, path)| path)
            .chain([self.current.clone()])
            .collect()
    }

    pub fn has_entries(&self) -> bool {
        self.entry_files()
            .iter()
            .any(|path| fs::metadata(path).is_ok_and(|file| file.len() > 0))
    }

    /// Whether a journal has been begun here.
    pub fn exists(&self) -> bool {
        self.has_entries() || self.beside("head").exists()
    }

    pub fn make_folder(&self) -> io::Result<()> {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.folder())
    }

    pub fn sync_folder(&self) -> io::Result<()> {
        File::open(self.folder())?.sync_all()
    }

    /// Renames the head or a key, if it exists, so that writing a new one destroys no evidence.
    pub fn keep_aside(&self, extension: &str) -> io::Result<()> {
        match fs::rename(
            self.beside(extension),
            self.beside(&format!("{extension}.{}", damaged_now())),
        ) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub fn head(&self, keys: &PublicKeys) -> Result<Head, String> {
        let bytes = fs::read(self.beside("head"))
            .map_err(|error| format!("the head cannot be read: {error}"))?;
        let head = serde_json::from_slice::<Head>(&bytes).ok();
        head.filter(|head| head.is_authentic(keys.of_entry(head.last.seq)))
            .ok_or_else(|| "the head was edited, or signed with another key".into())
    }

    pub fn write_first_head(&self, key: &SigningKey) -> io::Result<()> {
        self.write_head(&Head::new(Link::default(), Link::default(), 0, key))
    }

    pub fn write_head(&self, head: &Head) -> io::Result<()> {
        replace(&self.beside("head"), &serde_json::to_vec(head)?)
    }
}
