//! What the filter must know of a container after it has made it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::session::text;

pub const PLAN_LABEL: &str = "warden.plan";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub inner: u16,
    /// Zero stands for any.
    pub wanted: u16,
}

/// A path of the machine that a container has.
#[derive(Clone, Serialize, Deserialize)]
pub struct RealSource {
    pub path: String,
    /// Whether the run could put a link in its place.
    pub is_movable: bool,
}

/// It is kept in a label, so that it outlasts the filter.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub ports: Vec<Binding>,
    pub sources: Vec<RealSource>,
    /// Whether anything that it can write was there before the run, or may be.
    pub has_owners_data: bool,
}

impl Plan {
    pub fn of(labels: &Value) -> Self {
        serde_json::from_str(text(&labels[PLAN_LABEL])).unwrap_or_default()
    }
}
