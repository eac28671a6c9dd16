//! What the rest of the gate needs from a way of guarding files.

use std::time::Duration;

use warden_layer::Layer;
use warden_protocol::Setup;
use warden_sys::notify::Call;
use warden_undo::Saver;

/// The descriptors under which a run gets the copies that stand in for files. The filter traps `fstat` for these alone.
pub const FIRST_COPY: u32 = 992;
pub const COPY_COUNT: u32 = 32;

/// Which file calls a run's filter traps. The launcher builds the filter from this, before there is a gate.
#[derive(Clone, Copy, PartialEq)]
pub enum FileTraps {
    /// Landlock alone guards the files.
    None,
    /// The same, in a linked worktree: only the calls with which git handles its lock files.
    LockFiles,
    /// Only the calls that an overlay or a user namespace answers otherwise than a plain folder does.
    Isolated,
    /// Every open and every change.
    All,
}

impl FileTraps {
    pub fn of(setup: &Setup) -> Self {
        match &setup.context.git_folders {
            _ if setup.brokered.is_some() => Self::All,
            _ if setup.isolated.is_some() => Self::Isolated,
            Some((own, shared)) if own != shared => Self::LockFiles,
            _ => Self::None,
        }
    }
}

pub trait FileBackend: Sync {
    /// Serves a trapped file call. It must not wait on the calling thread.
    fn serve(&'static self, call: Call);

    /// Whether it has checkpoints, and so can take back what a command does. Otherwise the floor alone decides.
    fn saves_changes(&self) -> bool;

    /// Whether the floor lets a program be started from `path`.
    fn floor_holds(&self, path: &[u8]) -> bool;

    /// Lends the change log, while no call changes a file. A back end that has none does not call `work`.
    fn with_log(&self, _work: &mut dyn FnMut(&mut Saver)) {}

    /// The layer that holds the run's changes, in the place of a change log.
    fn layer(&self) -> Option<&Layer> {
        None
    }

    /// The owner has let the run read this real file or folder.
    fn reveal(&self, _path: &[u8]) {}

    /// The gate has made this file in a scratch folder for one of the run's programs. It is no work of the owner's.
    fn adopt(&self, _path: &[u8]) {}

    /// How soon `upkeep` is due even if no call comes.
    fn time_to_upkeep(&self) -> Option<Duration> {
        None
    }

    /// Does what must be done before the next call is served.
    fn upkeep(&self) {}

    /// The launcher is about to report on the run.
    fn flush(&self) {}

    /// The run's last process has gone.
    fn end(&self) {}
}
