//! Why a request is not served.

use hyper::StatusCode;

pub const UNKNOWN_ENDPOINT: &str = "warden does not pass on this endpoint of the engine's API";

pub enum Failure {
    /// The filter refuses it, for this reason. The gate has yet to record that.
    Unfit(String),
    /// The gate has refused it, with this line.
    Refused(String),
    /// The engine's own error, or one in its manner.
    Engine(StatusCode, String),
    Broken(anyhow::Error),
}

pub type Outcome<T> = Result<T, Failure>;

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

pub fn unfit<T>(reason: impl Into<String>) -> Outcome<T> {
    Err(Failure::Unfit(reason.into()))
}

impl Failure {
    pub fn into_parts(self) -> (StatusCode, String) {
        match self {
            Self::Unfit(message) | Self::Refused(message) => {
                (StatusCode::FORBIDDEN, message.trim_end().into())
            }
            Self::Engine(status, message) => (status, message),
            Self::Broken(error) => (StatusCode::BAD_GATEWAY, format!("warden: {error:#}")),
        }
    }
}

/// Turns "there is no such thing" into `None`.
pub fn if_found<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    match outcome {
        Err(Failure::Engine(StatusCode::NOT_FOUND, _)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
