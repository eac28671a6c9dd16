//! What a run has changed, its checkpoints, and what an undo would do. Paths in these are as people see them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The number of a checkpoint within its run. 0 is the run's start.
pub type CheckpointId = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: CheckpointId,
    pub time: Timestamp,
    pub label: String,
    pub cause: CheckpointCause,
}

/// Each cause has a quota of its own, so that no kind of checkpoint pushes out another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointCause {
    Start,
    /// The owner asked for it, or went back from here.
    Owner,
    /// The owner gave the agent a prompt.
    Prompt,
    /// A command was about to discard work.
    Discard,
    /// The run asked for it.
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Created,
    Deleted,
    /// Its content, its target or its type.
    Modified,
    /// Its mode, group or extended attributes alone.
    Attributes,
    /// No more than its time.
    Touched,
}

impl Effect {
    pub fn changes_content(self) -> bool {
        matches!(self, Self::Created | Self::Deleted | Self::Modified)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub change: Effect,
    #[serde(rename = "editedSince")]
    pub is_edited: bool,
    #[serde(rename = "undone")]
    pub is_undone: bool,
    #[serde(rename = "folder")]
    pub is_folder: bool,
    /// The old and the new, where they differ.
    pub modes: Option<(u32, u32)>,
    /// A unified diff, or else why there is none.
    pub patch: Option<String>,
    /// Of an isolated run: why `warden apply --yes` does not take it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apart: Option<Apart>,
}

/// The kinds of change in a layer that are listed apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Apart {
    Protected,
    /// Outside the workspace.
    Outside,
    /// The policy lets no run change it, so it is never applied.
    Denied,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub changes: Vec<FileChange>,
    /// Git's bookkeeping.
    pub git: Vec<FileChange>,
    /// Places that were changed without being saved.
    pub unsaved: Vec<String>,
    /// Of an isolated run: the build folders that it has changed, which stay in its layer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<String>,
}

/// What to do about a path that was, or may have been, edited outside the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Edited {
    Refuse,
    Skip,
    Overwrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepAction {
    Remove,
    Restore,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedStep {
    pub path: String,
    pub action: StepAction,
    /// The git folder that it lies in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub pid: i32,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldFile {
    pub path: String,
    pub programs: Vec<Holder>,
}

impl std::fmt::Display for HeldFile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let named = |Holder { pid, name }: &Holder| format!("{name} (process {pid})");
        let programs: Vec<_> = self.programs.iter().map(named).collect();
        if programs.is_empty() {
            return write!(out, "{} is open for writing in another program", self.path);
        }
        write!(
            out,
            "{} is open for writing in {}",
            self.path,
            programs.join(", ")
        )
    }
}

/// A path with a remark on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub path: String,
    pub text: String,
}

/// What an undo would do, and what is in its way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Preview {
    /// Whether there is anything to do or to remark on.
    pub has_work: bool,
    pub changes_files: bool,
    pub steps: Vec<PlannedStep>,
    pub edited: Vec<Remark>,
    /// Files that a program outside the run has open for writing.
    pub held: Vec<HeldFile>,
    /// Files that would be removed or rewritten under a program of the run, which may not notice.
    pub taken: Vec<HeldFile>,
    /// Files whose content was not saved.
    pub lost: Vec<String>,
    /// Older files that the run moved, and that stay because nothing has a copy of them.
    pub strays: Vec<String>,
    pub unsaved: Vec<String>,
    pub warnings: Vec<String>,
    /// Why it will not be carried out.
    pub obstacle: Option<String>,
}

/// What became of an undo.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restored {
    /// Folders that the run made, and that stay because they hold other files.
    pub kept: Vec<String>,
    pub failed: Vec<Remark>,
    /// Whether a failure came from a full disk, so that another try can finish it.
    pub lacks_room: bool,
}

/// What came of a request to go back to a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewound {
    pub preview: Preview,
    /// Present if it was carried out: the checkpoint that holds what was there before, and the result.
    pub done: Option<(CheckpointId, Restored)>,
}
