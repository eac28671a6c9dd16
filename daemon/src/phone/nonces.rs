//! Lets each request of a device count once.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;

const MIN_LENGTH: usize = 16;
const MAX_LENGTH: usize = 64;
const MAX_PER_DEVICE: usize = 4096;

/// By each device's key, the nonces of its requests until those expire.
#[derive(Default)]
pub struct Nonces(HashMap<String, HashMap<String, Timestamp>>);

impl Nonces {
    pub fn is_used(&self, key: &str, nonce: &str) -> bool {
        self.0.get(key).is_some_and(|used| used.contains_key(nonce))
    }

    pub fn use_up(&mut self, key: &str, nonce: &str, expires: Timestamp) -> Result<()> {
        let now = Timestamp::now();
        let used = self.0.entry(key.into()).or_default();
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
