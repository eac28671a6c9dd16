//! What passes between `warden-extras` and the `warden guarded` that launches one contract for it.
//!
//! The launcher's standard input is a socket. It receives a [`ContractRun`], with the descriptors for the command's output
//! and errors. It answers with a [`Started`], and later with an [`Ended`].

use std::collections::BTreeMap;

use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_protocol::Terms;

#[derive(Serialize, Deserialize)]
pub struct ContractRun {
    pub words: Vec<String>,
    pub terms: Terms,
    /// Paths that the run cannot change, whatever its terms grant.
    pub frozen: Vec<BString>,
    pub variables: Variables,
    /// The run's `TMPDIR`.
    pub scratch: BString,
    pub is_interactive: bool,
}

/// The environment that a contract allows.
#[derive(Serialize, Deserialize)]
pub struct Variables {
    /// Whether every variable that the policy does not withhold is passed on.
    pub inherit: bool,
    /// Names, which may end in `*`.
    pub allow: Vec<String>,
    pub inject: BTreeMap<String, String>,
}

impl Variables {
    pub fn allows(&self, name: &[u8]) -> bool {
        let matches = |allowed: &String| match allowed.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == allowed.as_bytes(),
        };
        self.inherit || self.allow.iter().any(matches)
    }
}

/// The run's id, or why there is no run.
pub type Started = Result<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub status: u8,
    pub refusals: usize,
}
