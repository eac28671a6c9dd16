//! The calls that wait for a card, and the way back to each.

use std::sync::{Arc, mpsc};

use warden_protocol::Outcome;
use warden_sys::Waker;

use crate::identity::Identity;

/// One connection over which questions come.
pub struct Asker {
    /// Present if a run's gate is at its other end.
    pub gate: Option<Identity>,
    outcomes: mpsc::Sender<(u64, Outcome)>,
    waker: Arc<Waker>,
}

/// One call of an asker.
#[derive(Clone)]
pub struct Waiter {
    pub asker: Arc<Asker>,
    /// The asker's own id for it.
    pub id: u64,
}

impl Asker {
    /// The receiver gets the outcome for each call by its id, and `waker` is woken each time.
    pub fn new(
        gate: Option<Identity>,
        waker: Arc<Waker>,
    ) -> (Arc<Self>, mpsc::Receiver<(u64, Outcome)>) {
        let (outcomes, receiver) = mpsc::channel();
        (
            Arc::new(Self {
                gate,
                outcomes,
                waker,
            }),
            receiver,
        )
    }

    pub fn waiter(self: &Arc<Self>, id: u64) -> Waiter {
        Waiter {
            asker: Arc::clone(self),
            id,
        }
    }
}

impl Waiter {
    pub fn is_of(&self, asker: &Arc<Asker>) -> bool {
        Arc::ptr_eq(&self.asker, asker)
    }
}

impl PartialEq for Waiter {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.is_of(&other.asker)
    }
}

/// Tells calls how their card has ended.
pub fn settle(waiters: &[Waiter], outcome: &Outcome) {
    for waiter in waiters {
        // An asker that has gone needs no answer.
        let _ = waiter.asker.outcomes.send((waiter.id, outcome.clone()));
        waiter.asker.waker.wake();
    }
}
