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
        !self.stakes_incomplete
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

/// New text that a card shows as a diff.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    /// The part of the file that it replaces, unless it replaces all.
    pub old: Option<String>,
    pub new: String,
}

impl Proposal {
    /// No diff is made of a larger text, in bytes.
    pub const MAX: usize = 128 << 10;

    /// `None` if the content is too large, or is no text.
    pub fn of_content(content: &[u8]) -> Option<Self> {
        let new = str::from_utf8(content)
            .ok()
            .filter(|text| text.len() <= Self::MAX)?;
        Some(Self {
            old: None,
            new: new.into(),
        })
    }
}
