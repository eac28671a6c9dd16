//! Counts each user's connections, so that one user cannot take all of the daemon's threads.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::config::Config;
use crate::util::{Lock, Notifier};

/// How many passes over the whole journal one user may have going.
const MAX_READINGS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// A connection to the socket, a call on the bus, or a subscription there.
    Connection,
    Reading,
}

pub struct Slots {
    /// Reports each slot that is given back.
    pub changes: Notifier,
    config: Arc<Config>,
    taken: Lock<HashMap<(u32, Purpose), usize>>,
}

/// Counts against its user's limit until dropped.
pub struct Slot {
    slots: Arc<Slots>,
    key: (u32, Purpose),
}

impl Slots {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            changes: Notifier::default(),
            config,
            taken: Lock::default(),
        }
    }

    pub fn take(self: &Arc<Self>, uid: u32, purpose: Purpose) -> Result<Slot> {
        let (limit, what) = match purpose {
            Purpose::Connection => (
                self.config.settings().limits.connections,
                "connections to wardend ([limits] connections)",
            ),
            Purpose::Reading => (MAX_READINGS, "readings of the journal going"),
        };
        let key = (uid, purpose);
        let mut taken = self.taken.lock();
        let count = taken.entry(key).or_default();
        ensure!(
            *count < limit,
            "you have reached your limit of {limit} {what}"
        );
        *count += 1;
        Ok(Slot {
            slots: Arc::clone(self),
            key,
        })
    }

    pub fn are_all_free(&self) -> bool {
        self.taken.lock().is_empty()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut taken = self.slots.taken.lock();
        taken.entry(self.key).and_modify(|count| *count -= 1);
        taken.retain(|_, count| *count > 0);
        self.slots.changes.notify();
    }
}
