//! The daemon's end of the connection to one run's gate.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use warden_protocol::{Channel, Event, FromGate, MAX_FRAME, Outcome, Reply, ToGate};
use warden_sys::{Pid, poll, readable};

use crate::cards::{Asker, Questions};
use crate::journal::Recorder;
use crate::runs::LiveRun;

pub struct GateLink<'a> {
    pub run: &'a LiveRun,
    pub channel: &'a mut Channel,
    pub journal: &'a Recorder,
    pub questions: &'a Questions,
}

impl GateLink<'_> {
    /// Serves the gate with this process id until its run ends or its connection does.
    pub fn serve(mut self, pid: Pid) -> Result<()> {
        let gate = self.run.attach(pid)?;
        // Outcomes belong to this connection, so that none can reach a later gate's call with the same id.
        let (asker, outcomes) = Asker::new(Some(gate), Arc::clone(&self.run.mailbox.waker));
        let result = self.converse(&asker, &outcomes);
        if result.is_ok() {
            self.run.set_ended();
        } else {
            self.run.set_detached();
        }
        self.questions.disconnect(&asker);
        result
    }

    fn converse(
        &mut self,
        asker: &Arc<Asker>,
        outcomes: &mpsc::Receiver<(u64, Outcome)>,
    ) -> Result<()> {
        let mailbox = &self.run.mailbox;
        self.channel.set_limit(MAX_FRAME);
        self.channel.send(&Reply::Done)?;
        loop {
            while let Some(message) = self.channel.buffered()? {
                match message {
                    FromGate::Events(events) => {
                        let error = self.store(events, |events| self.journal.record(events));
                        self.channel.send(&ToGate::Stored { error })?;
                    }
                    FromGate::LastEvents(events) => {
                        let error = self.store(events, |events| {
                            self.journal.record_or_queue(events);
                            Ok(())
                        });
                        self.channel.send(&ToGate::Stored { error })?;
                    }
                    FromGate::Ask {
                        id,
                        question,
                        timeout_seconds,
                    } => {
                        let timeout = Duration::from_secs(timeout_seconds);
                        let waiter = Some(asker.waiter(id));
                        let outcome = self.questions.ask(
                            &self.run.id,
                            self.run.uid,
                            waiter,
                            *question,
                            timeout,
                        );
                        if let Some(outcome) = outcome {
                            self.channel.send(&ToGate::Settled { id, outcome })?;
                        }
                    }
                    FromGate::Withdraw { id } => self.questions.withdraw(&asker.waiter(id)),
                    FromGate::Ack { ticket, error } => mailbox.acknowledge(ticket, error),
                    FromGate::Usage(usage) => self.run.set_usage(usage),
                    FromGate::Ended => return Ok(()),
                }
            }
            mailbox.waker.reset();
            let settled = outcomes
                .try_iter()
                .map(|(id, outcome)| (ToGate::Settled { id, outcome }, None));
            for (message, descriptor) in mailbox.take_outbox().into_iter().chain(settled) {
                // A gate that has just ended reads no more. Its last messages are still to be read here.
                let descriptors = Vec::from_iter(descriptor.iter().map(AsFd::as_fd));
                if self.channel.send_with(&message, &descriptors).is_err() {
                    break;
                }
            }
            let [from_gate, _] = poll([readable(self.channel), readable(&*mailbox.waker)], None)?;
            if !from_gate.is_empty() {
                self.channel.fill()?;
            }
        }
    }

    /// Records events as this run's, whatever they say of themselves. Gives the error for the gate, if there is one.
    fn store(
        &self,
        events: Vec<Event>,
        record: impl FnOnce(Vec<Event>) -> Result<()>,
    ) -> Option<String> {
        let mut activity = self.run.activity.lock();
        events.iter().for_each(|event| activity.note(event));
        drop(activity);
        let refusals = events.iter().filter(|event| event.is_refusal()).count();
        let events = events
            .into_iter()
            .map(|event| event.of_run(&self.run.id, self.run.uid));
        if let Err(error) = record(events.collect()) {
            return Some(format!("{error:#}"));
        }
        if refusals > 0 {
            self.run.count(|tally| tally.refusals += refusals);
        }
        None
    }
}
