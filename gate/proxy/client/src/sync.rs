//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that panicked leaves nothing half-done that matters more than going on.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
