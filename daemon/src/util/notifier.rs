//! Tells the threads that follow a part of the daemon that it has changed.

use std::io;
use std::sync::{Arc, Weak};

use warden_sys::Waker;

use super::lock::Lock;

#[derive(Default)]
pub struct Notifier(Lock<Vec<Weak<Waker>>>);

impl Notifier {
    /// Gives a waker that becomes readable whenever one of `notifiers` reports a change.
    pub fn subscribe(notifiers: &[&Self]) -> io::Result<Arc<Waker>> {
        let waker = Arc::new(Waker::new()?);
        for notifier in notifiers {
            let mut wakers = notifier.0.lock();
            wakers.retain(|waker| waker.strong_count() > 0);
            wakers.push(Arc::downgrade(&waker));
        }
        Ok(waker)
    }

    pub fn notify(&self) {
        for waker in self.0.lock().iter().filter_map(Weak::upgrade) {
            waker.wake();
        }
    }
}
