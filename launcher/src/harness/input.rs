//! What a harness sends to its hook.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const MAX_INPUT: u64 = 8 << 20;

/// The JSON object on standard input.
pub fn read_input() -> Result<Value> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_INPUT,
        "the call is longer than {MAX_INPUT} bytes"
    );
    let input: Value =
        serde_json::from_slice(warden_host::without_bom(&bytes)).context("the call is not JSON")?;
    ensure!(input.is_object(), "the call is not a JSON object");
    Ok(input)
}
