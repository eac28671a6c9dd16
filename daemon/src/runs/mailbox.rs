//! The messages that wait to be sent to one run's gate, and the gate's acknowledgements.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use warden_protocol::ToGate;
use warden_sys::Waker;

use crate::util::Lock;

/// With so many messages unsent, no more descriptors are taken.
const MAX_WAITING: usize = 16;

pub enum Ack {
    Pending,
    Done,
    Failed(String),
    /// The run ended first.
    RunOver,
}

#[derive(Default)]
struct State {
    outbox: Vec<(ToGate, Option<OwnedFd>)>,
    last_ticket: u64,
    /// For each ticket that someone waits for.
    acks: HashMap<u64, Ack>,
    is_closed: bool,
}

pub struct Mailbox {
    /// Wakes the thread that serves the gate.
    pub waker: Arc<Waker>,
    state: Lock<State>,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            waker: Arc::new(Waker::new()?),
            state: Lock::default(),
        })
    }

    /// Has a message sent now, or when the gate attaches.
    pub fn post(&self, message: ToGate) {
        self.state.lock().outbox.push((message, None));
        self.waker.wake();
    }

    /// The same with a descriptor.
    pub fn post_with(&self, message: ToGate, descriptor: OwnedFd) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.outbox.len() >= MAX_WAITING {
            return Err(io::Error::other("the run's gate does not answer"));
        }
        state.outbox.push((message, Some(descriptor)));
        self.waker.wake();
        Ok(())
    }

    pub fn take_outbox(&self) -> Vec<(ToGate, Option<OwnedFd>)> {
        std::mem::take(&mut self.state.lock().outbox)
    }

    /// Posts a message that carries a ticket. The caller must then [`Self::wait_for_ack`].
    pub fn post_with_ticket(&self, message: impl Fn(u64) -> ToGate) -> u64 {
        let mut state = self.state.lock();
        state.last_ticket += 1;
        let ticket = state.last_ticket;
        state.acks.insert(ticket, Ack::Pending);
        state.outbox.push((message(ticket), None));
        self.waker.wake();
        ticket
    }

    pub fn acknowledge(&self, ticket: u64, error: Option<String>) {
        self.state.update(|state| {
            if let Some(ack) = state.acks.get_mut(&ticket) {
                *ack = error.map_or(Ack::Done, Ack::Failed);
            }
        });
    }

    pub fn wait_for_ack(&self, ticket: u64, deadline: Instant) -> Ack {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let mut state = self.state.wait_at_most(timeout, |state| {
            state.is_closed || !matches!(state.acks.get(&ticket), Some(Ack::Pending))
        });
        match state.acks.remove(&ticket).unwrap_or(Ack::Pending) {
            Ack::Pending if state.is_closed => Ack::RunOver,
            ack => ack,
        }
    }

    /// No gate will read it again.
    pub fn close(&self) {
        self.state.update(|state| {
            state.is_closed = true;
            state.outbox.clear();
        });
    }
}
