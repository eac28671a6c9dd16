//! A mutex with its condition variable.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// It ignores poisoning, so that a panic in one client's thread does not spread to the others.
#[derive(Default)]
pub struct Lock<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: Mutex::new(value),
            changed: Condvar::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the value, and wakes the threads that wait for a change.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    pub fn wait_until(&self, mut is_ready: impl FnMut(&T) -> bool) -> MutexGuard<'_, T> {
        self.changed
            .wait_while(self.lock(), |value| !is_ready(value))
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The same, but it gives the value as it is once `timeout` has passed.
    pub fn wait_at_most(
        &self,
        timeout: Duration,
        mut is_ready: impl FnMut(&T) -> bool,
    ) -> MutexGuard<'_, T> {
        let (value, _) = self
            .changed
            .wait_timeout_while(self.lock(), timeout, |value| !is_ready(value))
            .unwrap_or_else(PoisonError::into_inner);
        value
    }
}
