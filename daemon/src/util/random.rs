//! Ids and secrets from the kernel's random numbers.

use anyhow::Result;

const ID_BYTES: usize = 4;

pub fn random_hex(byte_count: usize) -> Result<String> {
    let mut bytes = vec![0; byte_count];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(hex::encode(bytes))
}

/// A short id that people can type.
pub fn new_id() -> Result<String> {
    random_hex(ID_BYTES)
}
