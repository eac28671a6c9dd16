//! Signals about cards. Each is addressed to one subscriber, since a broadcast would reach every user.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;

use futures_channel::oneshot;
use warden_protocol::Card;
use warden_sys::Waker;

use super::call::Call;
use crate::util::Lock;

pub enum Change<'a> {
    Added(&'a Card),
    Settled {
        card: &'a Card,
        outcome: &'static str,
    },
}

/// Ends a subscription when dropped.
struct Subscription(Arc<Waker>);

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.wake();
    }
}

/// By the subscriber's unique name on the bus.
#[derive(Clone, Default)]
pub struct Subscriptions(Arc<Lock<HashMap<String, Subscription>>>);

fn missing_from<'a>(cards: &'a [Card], others: &'a [Card]) -> impl Iterator<Item = &'a Card> {
    cards
        .iter()
        .filter(|card| others.iter().all(|other| other.id != card.id))
}

impl Subscriptions {
    /// Returns once the caller counts as at hand. From then on `emit` is given each change to the caller's cards.
    pub async fn add(
        &self,
        name: String,
        call: Call,
        emit: impl Fn(Change<'_>) -> zbus::Result<()> + Send + 'static,
    ) -> anyhow::Result<()> {
        let end = Arc::new(Waker::new()?);
        self.0.lock().insert(name, Subscription(Arc::clone(&end)));
        let (ready, is_ready) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            // All of it, so that its slot stays taken.
            let call = call;
            let mut ready = Some(ready);
            let mut before = Vec::new();
            let _ = call
                .parts
                .listing
                .watch(&call.caller, None, end.as_fd(), |now| {
                    if let Some(ready) = ready.take() {
                        let _ = ready.send(());
                    } else {
                        for card in missing_from(&before, now) {
                            let outcome = call.parts.history.outcome_name(&card.id);
                            emit(Change::Settled { card, outcome })?;
                        }
                        for card in missing_from(now, &before) {
                            emit(Change::Added(card))?;
                        }
                    }
                    before = now.to_vec();
                    Ok(())
                });
        })?;
        Ok(is_ready.await?)
    }

    pub fn remove(&self, name: &str) {
        self.0.lock().remove(name);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
