//! What must be true before the doctor proposes an action. The doctor measures these; nothing privileged does.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// It is not running, and nothing is known that would make a start fail.
    UnitCanStart,
    UnitDisabled,
    UnitMasked,
    UnitMaskedUntilBoot,
    /// systemd has not read the latest version of its file.
    UnitFileChanged,
    UnitAtStartLimit,
    /// systemd-resolved is in use and runs, and fails although its servers answer.
    ResolvedStuck,
    /// The same, while it still answers for local names.
    ResolvedFailsQueries,
    LinkSwitchedOff,
    LinkHasSignal,
    NetworkdLease,
    NetworkManagerDevice,
    RadioBlockedBySoftware,
    TimeSyncOff,
    DriverAvailable,
}

/// What an action deletes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "a list of paths, \"apt_cache\", \"old_temporary_files\" or \"old_logs\""
)]
pub enum Frees {
    Paths(Vec<String>),
    Store(Store),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    AptCache,
    OldTemporaryFiles,
    OldLogs,
}
