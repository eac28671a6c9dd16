//! Asking for a listed action to be done as root.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Elevation {
    pub action: String,
    pub parameters: BTreeMap<String, String>,
    /// What the asker takes the action to run. The daemon builds its own, and refuses one that differs.
    pub argv: Vec<String>,
    /// Why, and who chose it. Both are the asker's claims.
    pub reason: String,
    pub chooser: String,
    /// Present if the asker's own policy allows a yes only in these ways.
    #[serde(default)]
    pub approvers: Option<Vec<crate::Way>>,
}

/// From the daemon to `warden-elevate`, after a yes. The reply is an [`Elevated`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovedAction {
    /// The account that asked.
    pub uid: u32,
    pub request: Elevation,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Worked,
    DidNotWork,
    CouldNotTell,
    /// It failed a check, and was not run.
    Refused,
    Declined,
    NobodyAtHand,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Elevated {
    pub result: Effect,
    /// Why it was not run, or the end of what it printed.
    pub output: String,
}

impl Elevated {
    pub fn refused(cause: &anyhow::Error) -> Self {
        Self {
            result: Effect::Refused,
            output: format!("{cause:#}"),
        }
    }
}
