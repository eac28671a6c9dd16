//! Why what is at a path may not be the run's doing alone.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// It differed from what the run had left.
    Edited,
    /// Another program had it open for writing, and what that wrote cannot be told from what the run did.
    OpenedByOthers,
    /// For a time no gate watched it.
    Unwatched,
}
