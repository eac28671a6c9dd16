//! What each version of Landlock leaves for the filter to do.

/// From this Landlock ABI on, truncating a file is a change like any other.
pub const COVERS_TRUNCATE: u32 = 3;
/// From this one on, the kernel keeps signals and abstract sockets within the run.
pub const SCOPES_SIGNALS: u32 = 6;
/// From this one on, it does the same for sockets in the file system.
pub const SCOPES_SOCKETS: u32 = 9;
