//! What a card says beside its question, so that it can be decided at a glance.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Briefing {
    /// The harness, or else the name of the run's command.
    pub agent: Option<String>,
    /// The latest call that the harness's hook has reported.
    pub tool_call: Option<String>,
    pub undo: Option<Undo>,
    /// What would be lost or published, a line each. A line that begins with a space is a detail of the one before.
    pub stakes: Vec<String>,
    /// The lines of a unified diff of the file that would be changed.
    pub diff: Vec<String>,
    /// Whether measuring ran out of time, or failed, so that more may be at stake.
    pub stakes_incomplete: bool,
}

impl Briefing {
    /// Whether both were measured in full, and came out differently.
    pub fn has_other_stakes(&self, other: &Self) -> bool {
        // A card that was stored in version 1 has an empty briefing.
        *self != Self::default()
            && !self.stakes_incomplete
            && !other.stakes_incomplete
            && (self.stakes != other.stakes || self.diff != other.diff)
    }
}

/// Whether `warden undo` could take back what a card asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Undo {
    /// It changes nothing.
    Needless,
    Possible,
    Impossible,
}

/// New content that a card shows as a diff.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Proposal {
    Text {
        /// The part of the file that it replaces, unless it replaces all.
        old: Option<String>,
        new: String,
    },
    /// It is too large, or is no text.
    Unshown,
}

impl Proposal {
    /// No diff is made of a larger text, in bytes.
    pub const MAX: usize = 128 << 10;

    pub fn of_text(old: Option<&str>, new: &str) -> Self {
        if new.len().max(old.map_or(0, str::len)) > Self::MAX {
            return Self::Unshown;
        }
        Self::Text {
            old: old.map(String::from),
            new: new.into(),
        }
    }

    pub fn of_content(content: &[u8]) -> Self {
        str::from_utf8(content).map_or(Self::Unshown, |new| Self::of_text(None, new))
    }
}
