//! Threads for calls that may wait. There is always a free one, up to a limit.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use warden_sys::affinity;

use crate::support::lock;

/// How many calls of one run may wait at once. Further ones queue behind them.
const MAX_THREADS: usize = 512;
const IDLE: Duration = Duration::from_secs(5);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

#[derive(Default)]
pub struct Workers(Arc<(Mutex<State>, Condvar)>);

impl Workers {
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let (state, wake) = &*self.0;
        let mut state = lock(state);
        state.jobs.push_back(Box::new(job));
        if state.jobs.len() > state.idle && state.threads < MAX_THREADS {
            let shared = Arc::clone(&self.0);
            match std::thread::Builder::new().spawn(move || work(&shared.0, &shared.1)) {
                Ok(_) => state.threads += 1,
                // Dropping a job refuses its call.
                Err(_) => drop(state.jobs.pop_back()),
            }
        }
        wake.notify_one();
    }
}

fn work(shared: &Mutex<State>, wake: &Condvar) {
    affinity::unbind();
    loop {
        let mut state = lock(shared);
        state.idle += 1;
        let waited = wake.wait_timeout_while(state, IDLE, |state| state.jobs.is_empty());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle -= 1;
        let Some(job) = state.jobs.pop_front() else {
            state.threads -= 1;
            return;
        };
        drop(state);
        job();
        affinity::leave();
    }
}
