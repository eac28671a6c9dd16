//! The kind of danger that a verdict is about.

use serde::{Deserialize, Serialize};

/// A policy file writes these by name, in a command rule's `category` and `covers`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Category {
    /// A command whose rule names no category.
    Command,
    Deletion,
    /// A git command that discards work.
    Git,
    Push,
    Publishing,
    /// A change to infrastructure, which is usually made from the files of the workspace.
    Cloud,
    /// A file that no rule grants.
    Ungranted,
    /// A file that a built-in rule protects, because it makes code run later.
    Protected,
    /// A file that a person's rule asks about.
    Guarded,
    Secret,
    /// New content for a file of settings.
    Setting,
    /// A change that cannot be saved for undo.
    Unsaved,
    Socket,
    /// Any host. In `covers`, all the hosts that a command reaches for.
    Hosts,
    /// Only in `covers`: the first host that a command reaches for.
    FirstHost,
    Trace,
    Tool,
    /// One that only rules give a meaning to, such as `database`.
    Named(String),
}

impl Category {
    pub fn parse(name: &str) -> Self {
        match name {
            "command" => Self::Command,
            "deletion" => Self::Deletion,
            "git" => Self::Git,
            "push" => Self::Push,
            "publishing" => Self::Publishing,
            "cloud" => Self::Cloud,
            "file" => Self::Ungranted,
            "protected" => Self::Protected,
            "guarded" => Self::Guarded,
            "secret" => Self::Secret,
            "git-setting" => Self::Setting,
            "unsaved" => Self::Unsaved,
            "socket" => Self::Socket,
            "hosts" => Self::Hosts,
            "host" => Self::FirstHost,
            "trace" => Self::Trace,
            "tool" => Self::Tool,
            _ => Self::Named(name.into()),
        }
    }
}

/// What else a yes answers, beneath the approved process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Covers {
    Everything,
    Only(Vec<Category>),
}

impl Covers {
    pub const NOTHING: Self = Self::Only(Vec::new());

    pub fn includes(&self, category: &Category) -> bool {
        *self == Self::Everything || self.names(category)
    }

    /// Whether the rule lists this category itself.
    pub fn names(&self, category: &Category) -> bool {
        matches!(self, Self::Only(listed) if listed.contains(category))
    }
}
