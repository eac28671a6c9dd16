//! The daemon's end of each gate's link.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use warden_protocol::{Channel, Event, FromGate, MAX_FRAME, Reply, Run, Status, ToGate};
use warden_sys::{Waker, poll, readable};

use crate::caller::Caller;
use crate::runs::{Identity, Live};
use crate::state::{Daemon, State};

const ACK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct GateLink {
    /// Present while the gate is attached.
    waker: Option<Arc<Waker>>,
    /// Whether a replacement is being started.
    pub is_awaited: bool,
    /// How many gates have died since one last attached.
    pub failures: u32,
    outbox: Vec<ToGate>,
    last_ticket: u64,
    /// The tickets that someone waits for, with the gate's answer once it has come.
    acks: HashMap<u64, Option<Option<String>>>,
}

impl GateLink {
    pub fn is_attached(&self) -> bool {
        self.waker.is_some()
    }

    /// Sends a message now, or when the gate attaches.
    pub fn post(&mut self, message: ToGate) {
        self.outbox.push(message);
        self.waker.iter().for_each(|waker| waker.wake());
    }
}

impl Daemon {
    /// Sends a message to the gates of the chosen runs, and waits for them. Gives each one's error, if any.
    pub fn call_gates(
        &self,
        chosen: impl Fn(&Run) -> bool,
        message: impl Fn(u64) -> ToGate,
    ) -> Vec<Option<String>> {
        let mut tickets = Vec::new();
        for (id, live) in self
            .lock()
            .runs
            .iter_mut()
            .filter(|(_, live)| !live.is_over && chosen(&live.record.run))
        {
            live.link.last_ticket += 1;
            live.link.acks.insert(live.link.last_ticket, None);
            live.link.post(message(live.link.last_ticket));
            tickets.push((id.clone(), live.link.last_ticket));
        }
        let is_pending =
            |live: &Live, ticket: &u64| !live.is_over && live.link.acks.get(ticket) == Some(&None);
        let all_answered = |state: &State| {
            !tickets.iter().any(|(id, ticket)| {
                state
                    .runs
                    .get(id)
                    .is_some_and(|live| is_pending(live, ticket))
            })
        };
        let mut state = self.wait(ACK_TIMEOUT, all_answered);
        let answer = |(id, ticket): &(String, u64)| {
            let live = state.runs.get_mut(id)?;
            let answer = live.link.acks.remove(ticket).flatten();
            answer.or_else(|| {
                (!live.is_over).then(|| Some(format!("the gate of run {id} does not answer")))
            })
        };
        tickets.iter().filter_map(answer).collect()
    }

    /// The user whose run it is, if the caller is that run's gate.
    pub fn owner_for_gate(&self, caller: &Caller, id: &str) -> Result<u32> {
        let state = self.lock();
        let live = state
            .runs
            .get(id)
            .filter(|live| Identity::of(caller.peer.pid) == Some(live.record.gate));
        Ok(live
            .context("you are not the gate of that run")?
            .record
            .run
            .uid)
    }

    /// Serves a gate until its run ends or its connection does. Only the process on record can attach.
    pub fn attach(&self, caller: &Caller, id: &str, channel: &mut Channel) -> Result<()> {
        let waker = Arc::new(Waker::new()?);
        let mut state = self.lock();
        let is_its_gate = |live: &&mut Live| {
            Identity::of(caller.peer.pid) == Some(live.record.gate) && !live.link.is_attached()
        };
        let live = state
            .runs
            .get_mut(id)
            .filter(is_its_gate)
            .context("you are not the gate of that run")?;
        let uid = live.record.run.uid;
        (live.link.waker, live.link.failures) = (Some(Arc::clone(&waker)), 0);
        drop(state);
        self.alarm.wake();

        channel.set_limit(MAX_FRAME);
        let result = channel
            .send(&Reply::Done)
            .map_err(Into::into)
            .and_then(|()| self.converse(id, uid, channel, &waker));
        let mut state = self.lock();
        if let Some(live) = state.runs.get_mut(id) {
            live.link.waker = None;
            live.link
                .outbox
                .retain(|message| !matches!(message, ToGate::Settled { .. }));
            live.is_over |= result.is_ok();
        }
        state.cards.withdraw(id, None);
        self.changed.notify_all();
        self.alarm.wake();
        result
    }

    fn store(&self, id: &str, uid: u32, events: Vec<Event>, are_last: bool) -> ToGate {
        let refusals = events
            .iter()
            .filter(|event| event.status == Status::Denied)
            .count();
        let events = events
            .into_iter()
            .map(|event| event.of_run(id, uid))
            .collect();
        let error = if are_last {
            self.record_fact(events);
            None
        } else {
            self.record(events).err().map(|error| format!("{error:#}"))
        };
        if refusals > 0 && error.is_none() {
            self.count(&mut self.lock().runs, id, |tally| {
                tally.refusals += refusals
            });
        }
        ToGate::Stored { error }
    }

    fn converse(&self, id: &str, uid: u32, channel: &mut Channel, waker: &Waker) -> Result<()> {
        loop {
            while let Some(message) = channel.buffered()? {
                match message {
                    FromGate::Events(events) => {
                        channel.send(&self.store(id, uid, events, false))?
                    }
                    FromGate::LastEvents(events) => {
                        channel.send(&self.store(id, uid, events, true))?
                    }
                    FromGate::Ask {
                        id: waiter,
                        question,
                        timeout_seconds,
                    } => {
                        let outcome = self.ask(
                            id,
                            uid,
                            Some(waiter),
                            *question,
                            Duration::from_secs(timeout_seconds),
                        );
                        outcome.into_iter().try_for_each(|outcome| {
                            channel.send(&ToGate::Settled {
                                id: waiter,
                                outcome,
                            })
                        })?;
                    }
                    FromGate::Withdraw { id: waiter } => {
                        self.lock().cards.withdraw(id, Some(waiter))
                    }
                    FromGate::Ack { ticket, error } => {
                        if let Some(ack) = self
                            .lock()
                            .runs
                            .get_mut(id)
                            .and_then(|live| live.link.acks.get_mut(&ticket))
                        {
                            *ack = Some(error);
                        }
                        self.changed.notify_all();
                    }
                    FromGate::Ended => return Ok(()),
                }
            }
            waker.reset();
            let outbox = self
                .lock()
                .runs
                .get_mut(id)
                .map(|live| std::mem::take(&mut live.link.outbox));
            // A gate that has just ended reads no more. Its last words are still to be read here.
            let _ = outbox
                .iter()
                .flatten()
                .try_for_each(|message| channel.send(message));
            if !poll([readable(channel), readable(waker)], None)?[0].is_empty() {
                channel.fill()?;
            }
        }
    }
}
