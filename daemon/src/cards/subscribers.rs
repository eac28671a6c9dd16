//! The clients that follow the cards of every run that they may, as `warden approve` does.

use std::sync::{Arc, Weak};

use crate::caller::Caller;
use crate::util::Lock;

#[derive(Default)]
pub struct Subscribers(Lock<Vec<Weak<Caller>>>);

/// Its caller counts as at hand until it is dropped.
pub struct Subscription {
    _caller: Arc<Caller>,
}

impl Subscribers {
    pub fn add(&self, caller: &Caller) -> Subscription {
        let caller = Arc::new(caller.clone());
        let mut all = self.0.lock();
        all.retain(|subscriber| subscriber.strong_count() > 0);
        all.push(Arc::downgrade(&caller));
        Subscription { _caller: caller }
    }

    pub fn any(&self, is_wanted: impl Fn(&Caller) -> bool) -> bool {
        self.0
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .any(|caller| is_wanted(&caller))
    }
}
