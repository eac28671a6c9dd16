//! The files of keys. A public key is never dropped from its file, so what it signed always verifies.

use std::fs;
use std::io;
use std::path::Path;

use ed25519_dalek::{SECRET_KEY_LENGTH, SigningKey, VerifyingKey};

use crate::atomic::replace;

const PRIVATE_LABEL: &str = "warden-ed25519-private-v1";
const PUBLIC_LABEL: &str = "warden-ed25519-public-v1";
/// As in `LABEL KEY from ENTRY`.
const WORDS_PER_SUCCESSOR: usize = 4;

/// What was found in a file of keys.
pub enum Stored<T> {
    Found(T),
    Missing,
    Damaged,
}

impl<T> Stored<T> {
    fn read(path: &Path, parse: fn(&str) -> Option<T>) -> io::Result<Self> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::Missing),
            bytes => bytes?,
        };
        let text = String::from_utf8_lossy(&bytes);
        Ok(parse(text.trim_start_matches('\u{feff}')).map_or(Self::Damaged, Self::Found))
    }

    /// What happened to the file, if it does not hold what it should.
    pub fn change(&self) -> &'static str {
        match self {
            Self::Found(_) => "replaced",
            Self::Missing => "removed",
            Self::Damaged => "damaged",
        }
    }
}

fn decode(digits: &str) -> Option<[u8; SECRET_KEY_LENGTH]> {
    hex::decode(digits).ok()?.try_into().ok()
}

pub fn encode(key: &VerifyingKey) -> String {
    hex::encode(key.as_bytes())
}

pub fn read_private(path: &Path) -> io::Result<Stored<SigningKey>> {
    Stored::read(path, |text| {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [PRIVATE_LABEL, digits] => Some(SigningKey::from_bytes(&decode(digits)?)),
            _ => None,
        }
    })
}

pub fn write_private(path: &Path, key: &SigningKey) -> io::Result<()> {
    replace(
        path,
        format!("{PRIVATE_LABEL} {}\n", hex::encode(key.as_bytes())).as_bytes(),
    )
}

pub fn generate() -> io::Result<SigningKey> {
    let mut seed = [0; SECRET_KEY_LENGTH];
    getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(SigningKey::from_bytes(&seed))
}

/// A key that took over from another.
#[derive(Clone, Copy, PartialEq)]
pub struct Successor {
    pub key: VerifyingKey,
    pub first_entry: u64,
}

/// Each key that has signed a journal, in order.
#[derive(Clone, PartialEq)]
pub struct PublicKeys {
    first: VerifyingKey,
    pub successors: Vec<Successor>,
}

impl PublicKeys {
    pub fn new(first: VerifyingKey) -> Self {
        Self {
            first,
            successors: Vec::new(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let key = |digits| VerifyingKey::from_bytes(&decode(digits)?).ok();
        let words: Vec<&str> = text.split_whitespace().collect();
        let [PUBLIC_LABEL, first, later @ ..] = &words[..] else {
            return None;
        };
        let mut keys = Self::new(key(first)?);
        for line in later.chunks(WORDS_PER_SUCCESSOR) {
            let [PUBLIC_LABEL, digits, "from", entry] = line else {
                return None;
            };
            keys.successors.push(Successor {
                key: key(digits)?,
                first_entry: entry.parse().ok()?,
            });
        }
        Some(keys)
    }

    pub fn read(path: &Path) -> io::Result<Stored<Self>> {
        Stored::read(path, Self::parse)
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut text = format!("{PUBLIC_LABEL} {}\n", encode(&self.first));
        for Successor { key, first_entry } in &self.successors {
            text += &format!("{PUBLIC_LABEL} {} from {first_entry}\n", encode(key));
        }
        replace(path, text.as_bytes())
    }

    /// The key that signs entry `seq`, and a head that ends there.
    pub fn of_entry(&self, seq: u64) -> &VerifyingKey {
        let successor = self
            .successors
            .iter()
            .rfind(|successor| successor.first_entry <= seq);
        successor.map_or(&self.first, |successor| &successor.key)
    }

    pub fn first(&self) -> &VerifyingKey {
        &self.first
    }
}

/// A key that signs something other than a journal.
pub struct OwnKey {
    pub key: SigningKey,
    /// Whether it has just been made in the place of one that is gone.
    pub replaces_lost: bool,
}

/// The key in `path`, which is made if there is none. Its public half is added to the `.pub` file beside it.
/// The caller keeps others out.
pub fn own_key(path: &Path) -> io::Result<OwnKey> {
    let public_file = path.with_extension("pub");
    let mut listed = match fs::read(&public_file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        bytes => String::from_utf8_lossy(&bytes?).into_owned(),
    };
    let own = match read_private(path)? {
        Stored::Found(key) => OwnKey {
            key,
            replaces_lost: false,
        },
        Stored::Damaged => {
            let advice = "restore it, or remove it to have a new one made";
            return Err(io::Error::other(format!(
                "{} is not a warden key; {advice}",
                path.display()
            )));
        }
        Stored::Missing => {
            let key = generate()?;
            write_private(path, &key)?;
            OwnKey {
                key,
                replaces_lost: !listed.is_empty(),
            }
        }
    };
    let public = encode(&own.key.verifying_key());
    if !listed.contains(&public) {
        if !listed.is_empty() && !listed.ends_with('\n') {
            listed.push('\n');
        }
        replace(
            &public_file,
            format!("{listed}{PUBLIC_LABEL} {public}\n").as_bytes(),
        )?;
    }
    Ok(own)
}
