//! Hashes and signatures: of entries, and of the head that is kept apart from them.

use ed25519_dalek::{SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use warden_protocol::{Entry, Event, Link};

use crate::FORMAT;
use crate::signing::{is_signed, sign};

fn entry_message(hash: &str) -> String {
    format!("warden journal entry {hash}")
}

/// What follows the hashed part of a line.
fn seal(hash: &str, signature: Option<&str>) -> String {
    match signature {
        Some(signature) => format!(",\"hash\":\"{hash}\",\"sig\":\"{signature}\"}}\n"),
        None => format!(",\"hash\":\"{hash}\"}}\n"),
    }
}

/// Whether a line is signed is hashed too, so that a signature cannot be removed unnoticed.
fn digest(body: &[u8], signed: bool) -> String {
    hex::encode(
        Sha256::new()
            .chain_update(body)
            .chain_update([if signed { b'S' } else { b'-' }])
            .finalize(),
    )
}

/// The line that records `event` after `last`, and the link that it makes.
pub fn extend(
    last: &Link,
    event: Event,
    key: Option<&SigningKey>,
) -> serde_json::Result<(Vec<u8>, Link)> {
    let seq = last.seq + 1;
    let entry = Entry {
        v: FORMAT,
        seq,
        event,
        prev: last.hash.clone(),
        hash: String::new(),
        sig: None,
    };
    let mut line = serde_json::to_vec(&entry)?;
    line.pop();
    let hash = digest(&line, key.is_some());
    let signature = key.map(|key| sign(key, &entry_message(&hash)));
    line.extend(seal(&hash, signature.as_deref()).bytes());
    Ok((line, Link { seq, hash }))
}

/// Checks that `entry` comes right after `last`, and gives the link that it makes.
pub fn follow(last: &Link, entry: &Entry) -> Result<Link, String> {
    let expected = last.seq + 1;
    if entry.seq != expected {
        Err(format!(
            "entry {expected} belongs here, but this is entry {}: entries were removed or reordered",
            entry.seq
        ))
    } else if entry.prev != last.hash {
        Err(format!(
            "entry {expected} does not follow from the one before it, which was replaced"
        ))
    } else {
        Ok(Link {
            seq: entry.seq,
            hash: entry.hash.clone(),
        })
    }
}

/// Checks that `line`, with its line end, is exactly what was written as `entry`.
pub fn authenticate(line: &[u8], entry: &Entry, key: &VerifyingKey) -> Result<(), String> {
    let body = line.strip_suffix(seal(&entry.hash, entry.sig.as_deref()).as_bytes());
    if entry.v > FORMAT {
        Err(format!(
            "entry {} has format {}, which needs a newer warden",
            entry.seq, entry.v
        ))
    } else if line.ends_with(b"\r\n") {
        Err("its line ends were changed to CRLF".into())
    } else if body.is_none_or(|body| digest(body, entry.sig.is_some()) != entry.hash) {
        Err(format!(
            "entry {} was edited: it does not match its hash",
            entry.seq
        ))
    } else if entry
        .sig
        .as_ref()
        .is_some_and(|sig| !is_signed(key, &entry_message(&entry.hash), sig))
    {
        Err(format!(
            "the signature of entry {} is wrong: it or those just before it were rewritten",
            entry.seq
        ))
    } else {
        Ok(())
    }
}

/// The two ends of the journal as of the last sync, so that a cut at either shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub v: u32,
    /// The last entry that the size limit removed.
    pub pruned: Link,
    pub last: Link,
    /// The length of the current file, where `last` is its last line; 0 just after a rotation.
    pub length: u64,
    pub sig: String,
}

impl Head {
    fn message(&self) -> String {
        let Self {
            v,
            pruned,
            last,
            length,
            ..
        } = self;
        format!(
            "warden journal head {v} {} {} {} {} {length}",
            pruned.seq, pruned.hash, last.seq, last.hash
        )
    }

    pub fn new(pruned: Link, last: Link, length: u64, key: &SigningKey) -> Self {
        let head = Self {
            v: FORMAT,
            pruned,
            last,
            length,
            sig: String::new(),
        };
        Self {
            sig: sign(key, &head.message()),
            ..head
        }
    }

    pub fn is_authentic(&self, key: &VerifyingKey) -> bool {
        is_signed(key, &self.message(), &self.sig)
    }
}
