//! Which rule gave a verdict.

use std::fmt;

use serde::{Deserialize, Serialize};
use warden_protocol::Layer;

use super::exception::Exception;

/// The name under which a contract's rules are cited.
pub const CONTRACT: &str = "the contract";

/// Where a rule is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Citation {
    pub file: String,
    pub line: usize,
    pub layer: Layer,
    pub is_in_contract: bool,
    /// Whether it is in a harness's profile, or follows from that harness's own settings.
    pub is_of_harness: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rule {
    /// No rule matches.
    Default,
    Written(Citation),
    /// No rule matches, and this line makes the policy an allowlist.
    Allowlist(Citation),
    /// It is beyond what the run's contract lists.
    Contract,
    /// A toolchain's own settings name the host as a registry.
    Registry,
    Exception(Exception),
    /// The limits in `[undo]`.
    Undo,
    /// A run may not touch warden's own files.
    OwnFiles,
    /// Any other part of warden that no policy changes.
    Fixed,
}

impl Rule {
    /// The layer of a rule that names the subject. It is `None` for any other.
    pub fn layer(&self) -> Option<Layer> {
        match self {
            Self::Written(citation) => Some(citation.layer),
            Self::OwnFiles => Some(Layer::System),
            _ => None,
        }
    }

    /// Whether it holds whatever any policy says, and in learn mode too.
    pub fn is_fixed(&self) -> bool {
        matches!(self, Self::OwnFiles | Self::Fixed)
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => out.write_str("default"),
            Self::Written(citation) | Self::Allowlist(citation) => citation.fmt(out),
            Self::Contract => out.write_str(CONTRACT),
            Self::Registry => out.write_str("toolchain settings"),
            Self::Exception(exception) => write!(out, "exception {}", exception.name()),
            Self::Undo => out.write_str("[undo]"),
            Self::OwnFiles | Self::Fixed => out.write_str("built in"),
        }
    }
}
