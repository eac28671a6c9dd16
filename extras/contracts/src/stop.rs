//! The ending of an attempt that did not succeed.

use warden_protocol::Status;

/// Why something did not run, or did not pass.
#[derive(Debug)]
pub struct Stop {
    pub status: Status,
    pub reason: String,
}

impl Stop {
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
        }
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Status::InternalError, format!("{error:#}"))
    }
}
