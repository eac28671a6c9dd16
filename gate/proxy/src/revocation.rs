//! Ends what is under way when the policy stops allowing it.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;
use warden_policy::hosts::Endpoint;

use crate::{Judge, Refusal};

/// What a connection's bytes are, as far as the proxy has seen.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// HTTP or TLS.
    Web,
    Other,
}

/// Something that was allowed, and lasts.
#[derive(Clone)]
pub enum Access {
    /// A connection whose bytes pass unread.
    Splice(Protocol),
    /// Until its response has ended, or the WebSocket that it opened.
    Request { method: String, path: String },
    /// The address at which the host was reached.
    Address(IpAddr),
}

/// Follows the policy for one connection.
#[derive(Clone)]
pub struct Revocation {
    judge: Arc<dyn Judge>,
    to: Endpoint,
    /// Subscribed to before the connection was first judged, so that no change is missed.
    changes: watch::Receiver<()>,
    address: Arc<Mutex<Option<IpAddr>>>,
}

impl Revocation {
    pub fn new(judge: Arc<dyn Judge>, to: Endpoint, changes: watch::Receiver<()>) -> Self {
        Self {
            judge,
            to,
            changes,
            address: Arc::default(),
        }
    }

    pub fn note_address(&self, address: IpAddr) {
        *self.address.lock().unwrap_or_else(PoisonError::into_inner) = Some(address);
    }

    fn recheck(&self, access: &Access) -> Result<(), Refusal> {
        self.judge.recheck(&self.to, access)?;
        let address = *self.address.lock().unwrap_or_else(PoisonError::into_inner);
        match address {
            Some(address) => self.judge.recheck(&self.to, &Access::Address(address)),
            None => Ok(()),
        }
    }

    /// Waits until the policy changes so that it refuses `access`.
    pub async fn of(mut self, access: Access) -> Refusal {
        while self.changes.changed().await.is_ok() {
            let this = self.clone();
            let access = access.clone();
            match tokio::task::spawn_blocking(move || this.recheck(&access)).await {
                Ok(Ok(())) => {}
                Ok(Err(refusal)) => return refusal,
                Err(_) => break,
            }
        }
        "warden: the connection cannot be judged\n".into()
    }
}
