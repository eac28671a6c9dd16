//! Conveniences that every part of the gate uses.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that panicked leaves nothing half-done that matters more than going on.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn errno(number: i32) -> io::Error {
    io::Error::from_raw_os_error(number)
}

/// A part of the gate lives as long as its process, so any thread may keep a reference to it.
pub fn forever<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}
