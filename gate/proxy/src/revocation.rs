//! Ends what is under way when the policy stops allowing it.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;
use warden_proxy_client::messages::{Access, Refusal};

use crate::gate::Judge;

/// Follows the policy for one connection.
#[derive(Clone)]
pub struct Revocation {
    judge: Arc<Judge>,
    /// Subscribed to before the connection was first judged, so that no change is missed.
    changes: watch::Receiver<()>,
    address: Arc<Mutex<Option<IpAddr>>>,
}

impl Revocation {
    pub fn new(judge: Arc<Judge>) -> Self {
        Self {
            changes: judge.policy_changes(),
            judge,
            address: Arc::default(),
        }
    }

    pub fn note_address(&self, address: IpAddr) {
        *self.address.lock().unwrap_or_else(PoisonError::into_inner) = Some(address);
    }

    async fn recheck(&self, access: &Access) -> Result<(), Refusal> {
        self.judge.recheck(access.clone()).await?;
        let address = *self.address.lock().unwrap_or_else(PoisonError::into_inner);
        match address {
            Some(address) => self.judge.recheck(Access::Address(address)).await,
            None => Ok(()),
        }
    }

    /// Waits until the policy changes so that it refuses `access`.
    pub async fn of(mut self, access: Access) -> Refusal {
        while self.changes.changed().await.is_ok() {
            if let Err(refusal) = self.recheck(&access).await {
                return refusal;
            }
        }
        "warden: the connection cannot be judged\n".into()
    }
}
