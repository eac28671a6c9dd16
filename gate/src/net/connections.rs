//! Counts the connections that a run has open through the proxy.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use warden_proxy_client::MAX_CONNECTIONS;
use warden_sys::Pid;

use crate::support::lock;

/// The proxy may not have seen yet that the program has closed a connection. This is how long it is given.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);
/// The same, where none has closed since the last refusal.
const SHORT_CLOSE_TIMEOUT: Duration = Duration::from_millis(5);

#[derive(Default)]
struct State {
    open: usize,
    /// The last process that was refused one, unless one has closed since.
    refused: Option<Pid>,
}

#[derive(Default)]
pub struct Connections {
    state: Mutex<State>,
    changed: Condvar,
}

/// One connection's share of the limit, which it gives back when dropped.
pub struct Slot(Arc<Connections>);

pub struct Full {
    /// Whether this process has just been refused for the same reason.
    pub is_repeated: bool,
}

impl Connections {
    pub fn open(self: &Arc<Self>, pid: Pid) -> Result<Slot, Full> {
        let state = lock(&self.state);
        let timeout = if state.refused.is_some() {
            SHORT_CLOSE_TIMEOUT
        } else {
            CLOSE_TIMEOUT
        };
        let waited = self
            .changed
            .wait_timeout_while(state, timeout, |state| state.open >= MAX_CONNECTIONS);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.open >= MAX_CONNECTIONS {
            return Err(Full {
                is_repeated: state.refused.replace(pid) == Some(pid),
            });
        }
        state.open += 1;
        self.changed.notify_all();
        Ok(Slot(Arc::clone(self)))
    }

    pub fn wait_for_any(&self) {
        drop(
            self.changed
                .wait_while(lock(&self.state), |state| state.open == 0),
        );
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.open -= 1;
        state.refused = None;
        self.0.changed.notify_all();
    }
}
