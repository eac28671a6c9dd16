//! A place in the journal's hash chain.

use serde::{Deserialize, Serialize};

/// The length of a SHA-256 hash in hexadecimal.
const HASH_DIGITS: usize = 64;

/// An entry's number and hash. Number 0 is the place before the first entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub seq: u64,
    pub hash: String,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            seq: 0,
            hash: "0".repeat(HASH_DIGITS),
        }
    }
}
