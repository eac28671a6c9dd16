//! The files that make up a journal. For `journal.jsonl` they are, in the same folder,
//! `journal.head`, `journal.key`, `journal.pub` and the rotated `journal-<last entry>.jsonl`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ed25519_dalek::{SigningKey, VerifyingKey};

use crate::chain::Head;

const PRIVATE_KEY: &str = "warden-ed25519-private-v1 ";
const PUBLIC_KEY: &str = "warden-ed25519-public-v1 ";

#[derive(Clone)]
pub struct Files {
    pub current: PathBuf,
    /// The head and the keys lie beside this.
    pub anchor: PathBuf,
}

/// Replaces a file in one step, and only once the new content is on disk.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // A draft of its own for each file, so that SELinux can label the key by its name.
    let mut draft = path.as_os_str().to_owned();
    draft.push(".draft");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs::rename(draft, path)
}

fn read_key(path: &Path, label: &str) -> io::Result<[u8; 32]> {
    let text = fs::read_to_string(path)?;
    let key = text.trim().strip_prefix(label).and_then(|digits| hex::decode(digits).ok()?.try_into().ok());
    key.ok_or_else(|| io::Error::other(format!("{} is not a warden key", path.display())))
}

fn read_or_make_key(path: &Path) -> io::Result<(SigningKey, bool)> {
    match read_key(path, PRIVATE_KEY) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let mut seed = [0; 32];
            getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
            Ok((SigningKey::from_bytes(&seed), true))
        }
        seed => Ok((SigningKey::from_bytes(&seed?), false)),
    }
}

/// The key in `path`, which is made if there is none. The caller keeps others out.
pub fn own_key(path: &Path) -> io::Result<SigningKey> {
    let files = Files { current: path.into(), anchor: path.into() };
    let (key, is_new) = files.signing_key()?;
    if is_new {
        files.write_keys(&key)?;
    }
    Ok(key)
}

impl Files {
    pub fn beside(&self, extension: &str) -> PathBuf {
        self.anchor.with_extension(extension)
    }

    pub fn folder(&self) -> &Path {
        self.current.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn stem(&self) -> String {
        self.current.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn rotated_name(&self, last: u64) -> PathBuf {
        self.current.with_file_name(format!("{}-{last:012}.jsonl", self.stem()))
    }

    /// The rotated files, oldest first, each with the number of its last entry.
    pub fn rotated(&self) -> Vec<(u64, PathBuf)> {
        let prefix = format!("{}-", self.stem());
        let number = |name: &str| name.strip_prefix(&prefix)?.strip_suffix(".jsonl")?.parse().ok();
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.filter_map(|entry| Some((number(entry.file_name().to_str()?)?, entry.path()))).collect();
        files.sort();
        files
    }

    /// With whether it is new, and so has yet to be written.
    pub fn signing_key(&self) -> io::Result<(SigningKey, bool)> {
        read_or_make_key(&self.beside("key"))
    }

    pub fn public_key(&self) -> io::Result<VerifyingKey> {
        VerifyingKey::from_bytes(&read_key(&self.beside("pub"), PUBLIC_KEY)?).map_err(io::Error::other)
    }

    pub fn write_keys(&self, key: &SigningKey) -> io::Result<()> {
        let public = format!("{PUBLIC_KEY}{}\n", hex::encode(key.verifying_key().as_bytes()));
        replace(&self.beside("pub"), public.as_bytes())?;
        replace(&self.beside("key"), format!("{PRIVATE_KEY}{}\n", hex::encode(key.as_bytes())).as_bytes())
    }

    pub fn head(&self, key: &VerifyingKey) -> Result<Head, String> {
        let bytes =
            fs::read(self.beside("head")).map_err(|error| format!("the head cannot be read: {error}"))?;
        let head = serde_json::from_slice::<Head>(&bytes).ok().filter(|head| head.is_authentic(key));
        head.ok_or_else(|| "the head was edited, or signed with another key".into())
    }

    pub fn write_head(&self, head: &Head) -> io::Result<()> {
        replace(&self.beside("head"), &serde_json::to_vec(head)?)
    }
}
