//! What a collector gives.

use anyhow::Result;
use serde_json::Value;

/// `None` is hardware or a service that is not present.
pub type Found = Result<Option<Value>>;

/// A list of things of which a machine may have none.
pub fn present(items: impl Iterator<Item = Value>) -> Found {
    let items = Vec::from_iter(items);
    Ok(if items.is_empty() {
        None
    } else {
        Some(items.into())
    })
}
