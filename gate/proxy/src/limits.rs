//! How long a peer may take, and how much of its data is held.

use std::time::Duration;

/// How long a peer may take over a handshake, or over the head of a request.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most of one body that is held at a time in HTTP/2, and of all the bodies of a connection.
pub const STREAM_WINDOW: u32 = 1 << 20;
pub const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// The most of one body that is held at a time in HTTP/1, and the largest head in either version.
pub const MAX_BUFFER: usize = 512 << 10;
/// How many headers are read in the first message of a connection.
pub const MAX_HEADERS: usize = 1024;
