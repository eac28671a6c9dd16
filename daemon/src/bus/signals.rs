//! Signals about cards. Each is addressed to one subscriber, since a broadcast would reach every user.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_channel::oneshot;
use warden_protocol::Card;
use warden_sys::Waker;
use zbus::object_server::SignalEmitter;

use super::access::Visit;
use super::interface::Warden;
use super::values::dictionary;

/// Ends a subscription when dropped.
struct Subscription(Arc<Waker>);

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.wake();
    }
}

/// By the subscriber's unique name on the bus.
#[derive(Clone, Default)]
pub struct Subscribers(Arc<Mutex<HashMap<String, Subscription>>>);

/// Signals what has changed between two lists of the visitor's cards.
async fn signal(
    visit: &Visit,
    emitter: &SignalEmitter<'_>,
    before: &[Card],
    now: &[Card],
) -> zbus::Result<()> {
    let is_in = |cards: &[Card], card: &Card| cards.iter().any(|other| other.id == card.id);
    for card in before.iter().filter(|card| !is_in(now, card)) {
        let ending = visit.daemon.lock().cards.watchers.ending(&card.id);
        Warden::card_settled(emitter, &card.id, &card.run, ending.unwrap_or("unknown")).await?;
    }
    for card in now.iter().filter(|card| !is_in(before, card)) {
        Warden::card_added(emitter, &card.id, &card.run, dictionary(card)).await?;
    }
    Ok(())
}

impl Subscribers {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Subscription>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once the visitor counts as at hand. `emitter` is addressed to it.
    pub async fn add(
        &self,
        name: String,
        visit: Visit,
        emitter: SignalEmitter<'static>,
    ) -> anyhow::Result<()> {
        let (end, (ready, is_ready)) = (Arc::new(Waker::new()?), oneshot::channel());
        self.lock().insert(name, Subscription(Arc::clone(&end)));
        std::thread::Builder::new().spawn(move || {
            let (mut ready, mut before) = (Some(ready), Vec::new());
            let _ = visit.daemon.watch(&visit.caller, None, end.as_fd(), |now| {
                match ready.take() {
                    Some(ready) => _ = ready.send(()),
                    None => zbus::block_on(signal(&visit, &emitter, &before, now))?,
                }
                before = now.to_vec();
                Ok(())
            });
        })?;
        Ok(is_ready.await?)
    }

    pub fn remove(&self, name: &str) {
        self.lock().remove(name);
    }

    pub fn clear(&self) {
        self.lock().clear();
    }
}
