//! A thread on each CPU that receives calls while several of the run's threads make them at once, so that none queues
//! behind another. These serve file calls, and pass any other on to the dispatcher.
//!
//! The kernel wakes every thread that waits for a call. That would slow a lone caller down, so these rest then.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};

use warden_sys::ledger::MORE_RECEIVERS;
use warden_sys::notify::{Call, Listener};
use warden_sys::{Pid, Waker, affinity, process};

use crate::debuggers::TracedStarts;
use crate::files::backend::FileBackend;
use crate::rules::{EDIT_CHECK_INTERVAL, Rules};
use crate::signals::waits::Waits;
use crate::support::lock;
use crate::traps::{self, Class};

/// The run counts as crowded if so many of a window's file calls came from a thread that had been interrupted by another.
const WINDOW: u32 = 128;
const MIN_RETURNS: u32 = 4;

#[derive(Default)]
struct Turns {
    /// The latest different callers, the last one first.
    recent: [Pid; MORE_RECEIVERS],
    calls: u32,
    returns: u32,
}

pub struct Receivers {
    pub listener: Listener,
    rules: &'static Rules,
    waits: &'static Waits,
    starts: &'static TracedStarts,
    files: &'static dyn FileBackend,
    turns: Mutex<Turns>,
    is_crowded: AtomicBool,
    /// Each with whether it is at work.
    threads: OnceLock<Vec<(Thread, &'static AtomicBool)>>,
    /// How many are. Only the dispatcher raises this, and it receives only while this is 0.
    working: AtomicUsize,
    passed_on: Mutex<Vec<Call>>,
    dispatcher: Waker,
}

pub fn is_file_call(call: &Call) -> bool {
    matches!(
        traps::classify(call.number),
        Class::Open | Class::Change | Class::Status
    )
}

impl Receivers {
    pub fn new(
        listener: Listener,
        rules: &'static Rules,
        waits: &'static Waits,
        starts: &'static TracedStarts,
        files: &'static dyn FileBackend,
    ) -> io::Result<Self> {
        Ok(Self {
            listener,
            rules,
            waits,
            starts,
            files,
            turns: Mutex::default(),
            is_crowded: false.into(),
            threads: OnceLock::new(),
            working: 0.into(),
            passed_on: Mutex::default(),
            dispatcher: Waker::new()?,
        })
    }

    fn count(&self, caller: Pid) {
        let turns = &mut *lock(&self.turns);
        let place = turns.recent.iter().position(|known| *known == caller);
        turns.returns += u32::from(place > Some(0));
        turns.recent[..=place.unwrap_or(MORE_RECEIVERS - 1)].rotate_right(1);
        turns.recent[0] = caller;
        turns.calls += 1;
        if turns.returns == MIN_RETURNS || turns.calls == WINDOW {
            self.is_crowded
                .store(turns.returns == MIN_RETURNS, Ordering::Relaxed);
            (turns.calls, turns.returns) = (0, 0);
        }
    }

    /// What comes before any call is served. Gives `None` if its caller has been killed.
    pub fn admit(&self, call: Call) -> Option<Call> {
        self.files.upkeep();
        tracing::debug!(thread = call.tid, number = call.number, class = ?traps::classify(call.number), "call");
        if !self.starts.confirm(&call) {
            return None;
        }
        self.rules.follow_edits(EDIT_CHECK_INTERVAL);
        self.waits.clear(call.tid);
        Some(call)
    }

    pub fn serve_file_call(&self, call: Call) {
        self.count(call.tid);
        if let Some(call) = self.admit(call) {
            self.files.serve(call);
        }
    }

    /// Returns when the run is no longer crowded, or a caller has gone.
    fn receive(&self, number: usize) {
        while let Ok(call) = self.listener.receive(number) {
            if !is_file_call(&call) {
                lock(&self.passed_on).push(call);
                self.dispatcher.wake();
            } else {
                self.serve_file_call(call);
                if self.files.time_to_upkeep().is_some() {
                    self.dispatcher.wake();
                }
            }
            if !self.is_crowded.load(Ordering::Relaxed) {
                return;
            }
        }
        // Once the run has no process left, each try fails at once.
        self.is_crowded.store(false, Ordering::Relaxed);
    }

    fn work(&self, number: usize, is_at_work: &AtomicBool) -> ! {
        loop {
            while !is_at_work.load(Ordering::SeqCst) {
                thread::park();
            }
            // As in the dispatcher: with nobody to answer them, the run's calls would wait for ever.
            if catch_unwind(AssertUnwindSafe(|| self.receive(number))).is_err() {
                process::exit_now(1);
            }
            affinity::leave();
            is_at_work.store(false, Ordering::SeqCst);
            self.working.fetch_sub(1, Ordering::SeqCst);
            self.dispatcher.wake();
        }
    }

    fn start_threads(&'static self) -> Vec<(Thread, &'static AtomicBool)> {
        let shares = affinity::shares(MORE_RECEIVERS);
        let start = |(number, cpus)| {
            let is_at_work = crate::support::forever(AtomicBool::new(false));
            let started = thread::Builder::new().spawn(move || {
                affinity::bind(cpus);
                self.work(number, is_at_work)
            });
            Some((started.ok()?.thread().clone(), is_at_work))
        };
        match shares.len() {
            0 | 1 => Vec::new(),
            _ => (1..).zip(shares).filter_map(start).collect(),
        }
    }

    /// For the dispatcher: sets them to work if the run is crowded. Returns whether they do the receiving.
    pub fn take_over(&'static self) -> bool {
        if self.is_crowded.load(Ordering::Relaxed) {
            for (thread, is_at_work) in self.threads.get_or_init(|| self.start_threads()) {
                if !is_at_work.load(Ordering::SeqCst) {
                    self.working.fetch_add(1, Ordering::SeqCst);
                    is_at_work.store(true, Ordering::SeqCst);
                    thread.unpark();
                }
            }
        }
        self.working.load(Ordering::SeqCst) > 0
    }

    pub fn take_passed_on(&self) -> Vec<Call> {
        self.dispatcher.reset();
        std::mem::take(&mut lock(&self.passed_on))
    }
}

impl AsFd for Receivers {
    /// Readable when the dispatcher has something to look at.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dispatcher.as_fd()
    }
}
