//! What the two kinds of undo have in common: that of a whole run, and going back to a checkpoint.

use anyhow::Result;
use jiff::Timestamp;
use warden_protocol::{CheckpointId, Preview, Restored};

/// What holds the files as they were just before.
pub enum WayBack {
    Undo(String),
    Checkpoint(CheckpointId),
}

pub struct Done {
    pub way_back: WayBack,
    pub restored: Restored,
}

pub trait Undoer {
    /// The first line of a preview.
    fn title(&self) -> String;

    /// What to say if there is nothing to do.
    fn nothing(&self) -> String;

    /// The time that it goes back to, unless that is the start.
    fn since(&self) -> Option<Timestamp>;

    /// Plans it, as the files are now.
    fn preview(&mut self) -> Result<Preview>;

    /// Takes the last preview, and gives that of what was in fact done, or of what has come in its way.
    fn carry_out(&mut self, preview: Preview) -> Result<(Preview, Option<Done>)>;
}
