//! What the owner, or the run itself, can ask of a run's gate; and what a gate asks of its run's keeper.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::{Ceilings, Changes, Checkpoint, CheckpointId, Edited, Resource, Rewound, Usage};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    State,
    /// The state, with a count of the files that have changed.
    Progress,
    Pause,
    Resume,
    Checkpoint {
        label: Option<String>,
    },
    /// The harness's hook reports a prompt of the owner's.
    Prompt {
        text: String,
        /// Whether the hook can pass news on to the model now.
        takes_news: bool,
    },
    Checkpoints,
    Diff {
        since: CheckpointId,
        only: Vec<BString>,
        has_patches: bool,
    },
    Rewind {
        to: CheckpointId,
        only: Vec<BString>,
        edited: Edited,
        is_preview: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Controlled {
    State(RunState),
    Progress {
        state: RunState,
        changed_files: Option<usize>,
    },
    Checkpoint(Checkpoint),
    News(Vec<News>),
    Checkpoints(Vec<Checkpoint>),
    Changes(Changes),
    Rewound(Box<Rewound>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunState {
    pub paused: Option<PausedBy>,
    pub usage: Usage,
    pub ceilings: Ceilings,
    /// Whether the kernel holds its ceilings too.
    pub has_cgroup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PausedBy {
    Owner,
    Ceiling(Resource),
}

/// Something that the agent is told at its next tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct News {
    pub text: String,
    /// Whether it is worth refusing one call, where a harness has no other way to tell the model.
    pub is_urgent: bool,
}

/// One datagram from a gate to its run's keeper.
#[derive(Debug, Serialize, Deserialize)]
pub enum KeeperMail {
    /// Carries where to write it, and a socket to close once that is done.
    Line(String),
    /// Carries a socket. The keeper writes a byte to it once every process has stopped, and continues them when it closes.
    Pause,
    /// End the run with this status, and have the launcher say why.
    End { status: u8, reason: String },
}
