//! Which rules turn a definition into a plan. An approval goes on meaning what it meant when it was given.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edition {
    /// That of 0.1.0. A step writes only its own folder, a template runs where it is called, a bundled recipe competes
    /// by its version, and an unknown placeholder is passed on.
    First,
    Current,
}

impl Edition {
    /// The `edition` of the manifests that are written now. Those of the first have none.
    pub(crate) const NUMBER: u64 = 2;

    pub(crate) fn of(manifest: &Value) -> Self {
        if manifest["edition"].is_null() {
            Self::First
        } else {
            Self::Current
        }
    }
}
