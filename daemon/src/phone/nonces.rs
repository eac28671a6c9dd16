//! Lets each request of a device count once.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::storage::durable;
use crate::util::Lock;

const MIN_LENGTH: usize = 16;
const MAX_LENGTH: usize = 64;
const MAX_PER_DEVICE: usize = 4096;

/// By each device's key, the nonces of its requests until those expire.
type Used = HashMap<String, HashMap<String, Timestamp>>;

pub struct Nonces {
    file: PathBuf,
    used: Lock<Used>,
}

impl Nonces {
    pub fn open(file: PathBuf) -> Self {
        Self {
            used: Lock::new(durable::load(&file).unwrap_or_default()),
            file,
        }
    }

    /// For the next daemon. A full disk must not keep the owner from stopping a run, so a failure is ignored.
    pub fn save(&self) {
        let now = Timestamp::now();
        let mut current = self.used.lock().clone();
        current.retain(|_, used| used.values().any(|expires| *expires > now));
        let _ = durable::save(&self.file, &current);
    }

    pub fn is_used(&self, key: &str, nonce: &str) -> bool {
        self.used
            .lock()
            .get(key)
            .is_some_and(|used| used.contains_key(nonce))
    }

    pub fn use_up(&self, key: &str, nonce: &str, expires: Timestamp) -> Result<()> {
        let now = Timestamp::now();
        let mut all = self.used.lock();
        let used = all.entry(key.into()).or_default();
        used.retain(|_, expires| *expires > now);
        ensure!(
            (MIN_LENGTH..=MAX_LENGTH).contains(&nonce.len()),
            "a nonce has {MIN_LENGTH} to {MAX_LENGTH} characters"
        );
        ensure!(
            used.len() < MAX_PER_DEVICE,
            "this device has sent too many requests"
        );
        ensure!(
            used.insert(nonce.into(), expires).is_none(),
            "it was replayed: its nonce has been used"
        );
        Ok(())
    }
}
