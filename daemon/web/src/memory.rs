//! What must be the same for the next helper, since devices rely on it. The daemon keeps it.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::certificate::Generated;
use crate::push::PushKey;

#[derive(Serialize, Deserialize)]
pub struct Memory {
    /// The port that was chosen, where none is configured.
    pub port: Option<u16>,
    pub certificate: Option<Generated>,
    push_key: String,
}

impl Memory {
    pub fn recall(kept: Option<&str>) -> Result<Self> {
        match kept {
            Some(kept) => serde_json::from_str(kept).context("phone/web.json is damaged"),
            None => Ok(Self {
                port: None,
                certificate: None,
                push_key: PushKey::generate()?,
            }),
        }
    }

    pub fn push_key(&self) -> Result<PushKey> {
        PushKey::parse(&self.push_key)
    }
}
