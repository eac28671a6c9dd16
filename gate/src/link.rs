//! The gate's connection to the daemon: events go up, answers come down.
//!
//! Judging never waits for it. When the daemon goes away, events are kept and questions are asked
//! again of its successor.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use warden_protocol::{
    Answer, Channel, Event, FromGate, Outcome, Question, REPLY_TIMEOUT, Reply, Request, Source,
    Status, ToGate, Usage,
};
use warden_sys::{Waker, poll, readable};

use crate::support::lock;

/// How long events of allowed calls are gathered before they are sent.
const GATHER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const TIMEOUT_MARGIN: Duration = Duration::from_secs(2);
const BATCH: usize = 128;
/// With this many events unstored, nothing more starts.
const MAX_BACKLOG: usize = 50_000;
/// How long a question, or the last events of a run, wait for a daemon that is away.
const MAX_OUTAGE: Duration = Duration::from_secs(15);
/// How often a waiting call is checked for having been given up.
const HEARTBEAT: Duration = Duration::from_millis(50);

/// What the daemon can tell a gate to do.
pub trait Commands {
    /// Finishes whatever has yet to reach the journal or the launcher, and gives what the run has used.
    fn flush(&self) -> Usage;
    fn reload(&self, system: Option<Vec<Source>>) -> Result<()>;
    fn set_system(&self, system: Vec<Source>) -> Result<()>;
    fn pass_on_answer(&self, what: String, answer: Answer, message: Option<String>);
    fn serve_owner(&self, channel: Channel, owner: String);
    fn stop(&self);
}

struct Waiting {
    question: Question,
    deadline: Instant,
    sent: bool,
    outcome: mpsc::Sender<Outcome>,
}

#[derive(Default)]
struct State {
    events: VecDeque<Event>,
    /// When the queued events are to be sent.
    due: Option<Instant>,
    questions: BTreeMap<u64, Waiting>,
    withdrawn: Vec<u64>,
    last_id: u64,
    journal_error: Option<String>,
    ended: bool,
}

pub struct Link {
    state: Mutex<State>,
    waker: Waker,
}

impl Link {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            state: Mutex::default(),
            waker: Waker::new()?,
        })
    }

    pub fn record(&self, event: Event) {
        let mut state = lock(&self.state);
        let urgent = event.status != Status::Allowed && state.journal_error.is_none();
        if urgent || state.due.is_none() {
            state.due = Some(Instant::now() + if urgent { Duration::ZERO } else { GATHER });
            self.waker.wake();
        }
        if state.events.len() < 2 * MAX_BACKLOG {
            state.events.push_back(event);
        }
    }

    /// Why nothing may start now, since it would go unrecorded.
    pub fn failure(&self) -> Option<String> {
        let state = lock(&self.state);
        let away =
            || (state.events.len() >= MAX_BACKLOG).then(|| "wardend has been away too long".into());
        state.journal_error.clone().or_else(away)
    }

    /// Waits for the owner. Gives `None` if the call stops waiting first.
    pub fn ask(
        &self,
        question: Question,
        timeout: Duration,
        is_waiting: &dyn Fn() -> bool,
    ) -> Option<Outcome> {
        let (outcome, answer) = mpsc::channel();
        let deadline = Instant::now() + timeout;
        let mut state = lock(&self.state);
        state.last_id += 1;
        let id = state.last_id;
        state.questions.insert(
            id,
            Waiting {
                question,
                deadline,
                sent: false,
                outcome,
            },
        );
        drop(state);
        self.waker.wake();
        // The daemon times the card out. The margin covers a daemon that hangs.
        let overdue = || Instant::now() > deadline + TIMEOUT_MARGIN;
        while is_waiting() && !overdue() {
            if let Ok(outcome) = answer.recv_timeout(HEARTBEAT) {
                return Some(outcome);
            }
        }
        let mut state = lock(&self.state);
        state.questions.remove(&id);
        state.withdrawn.push(id);
        self.waker.wake();
        overdue().then_some(Outcome::TimedOut)
    }

    pub fn end(&self) {
        lock(&self.state).ended = true;
        self.waker.wake();
    }

    fn settle(&self, id: u64, outcome: Outcome) {
        if let Some(waiting) = lock(&self.state).questions.remove(&id) {
            let _ = waiting.outcome.send(outcome);
        }
    }
}

/// One connection's worth of conversation.
struct Session<'a> {
    link: &'a Link,
    commands: &'a dyn Commands,
    channel: Channel,
    /// Batches that the daemon has not confirmed yet, oldest first.
    unconfirmed: VecDeque<Vec<Event>>,
}

impl Session<'_> {
    fn send_events(&mut self, message: fn(Vec<Event>) -> FromGate) -> Result<()> {
        let mut state = lock(&self.link.state);
        let events = Vec::from(std::mem::take(&mut state.events));
        state.due = None;
        drop(state);
        let first = self.unconfirmed.len();
        self.unconfirmed
            .extend(events.chunks(BATCH).map(<[Event]>::to_vec));
        for batch in self.unconfirmed.iter().skip(first) {
            self.channel.send(&message(batch.clone()))?;
            // Taken off the socket as they come, so that the daemon's confirmations never block it.
            if !poll([readable(&self.channel)], Some(Duration::ZERO))?[0].is_empty() {
                self.channel.fill()?;
            }
        }
        Ok(())
    }

    fn requeue(&self, batch: Vec<Event>, delay: Duration) {
        let mut state = lock(&self.link.state);
        for event in batch.into_iter().rev() {
            state.events.push_front(event);
        }
        state.due = Some(Instant::now() + delay);
    }

    fn handle(&mut self, message: ToGate) -> Result<()> {
        let (ticket, error) = match message {
            ToGate::Flush { ticket } => {
                self.channel.send(&FromGate::Usage(self.commands.flush()))?;
                (ticket, None)
            }
            ToGate::Reload { ticket, system } => {
                let error = self.commands.reload(system).err();

                (ticket, error.map(|error| format!("{error:#}")))
            }
            ToGate::Settled { id, outcome } => {
                self.link.settle(id, outcome);
                return Ok(());
            }
            ToGate::System(system) => return self.commands.set_system(system),
            ToGate::Answered {
                what,
                answer,
                message,
            } => {
                self.commands.pass_on_answer(what, answer, message);
                return Ok(());
            }
            ToGate::Owner(owner) => {
                let socket = self.channel.next_descriptor()?;
                self.commands
                    .serve_owner(Channel::new(socket.into()), owner);
                return Ok(());
            }
            ToGate::Stop => {
                self.commands.stop();
                return Ok(());
            }
            ToGate::Stored { error } => {
                if let Some(batch) = self.unconfirmed.pop_front()
                    && error.is_some()
                {
                    self.requeue(batch, RETRY);
                }
                lock(&self.link.state).journal_error = error;
                return Ok(());
            }
        };
        self.send_events(FromGate::Events)?;
        Ok(self.channel.send(&FromGate::Ack { ticket, error })?)
    }

    fn await_confirmations(&mut self) -> Result<()> {
        while !self.unconfirmed.is_empty() {
            if let stored @ ToGate::Stored { .. } = self.channel.receive_within(REPLY_TIMEOUT)? {
                self.handle(stored)?;
            }
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.await_confirmations()?;
        self.send_events(FromGate::LastEvents)?;
        self.channel.send(&FromGate::Ended)?;
        self.await_confirmations()
    }

    /// Returns `Ok` once the run has ended and the daemon knows.
    fn run(&mut self) -> Result<()> {
        let link = self.link;
        loop {
            let mut state = lock(&link.state);
            let mut messages: Vec<_> = state
                .withdrawn
                .drain(..)
                .map(|id| FromGate::Withdraw { id })
                .collect();
            for (&id, waiting) in state
                .questions
                .iter_mut()
                .filter(|(_, waiting)| !waiting.sent)
            {
                waiting.sent = true;
                let timeout_seconds = waiting
                    .deadline
                    .saturating_duration_since(Instant::now())
                    .as_secs_f64()
                    .ceil() as u64;
                messages.push(FromGate::Ask {
                    id,
                    question: Box::new(waiting.question.clone()),
                    timeout_seconds,
                });
            }
            let ended = state.ended;
            let wait = state
                .due
                .map(|due| due.saturating_duration_since(Instant::now()));
            drop(state);
            if ended {
                return self.end();
            }
            if !messages.is_empty() || wait == Some(Duration::ZERO) {
                self.send_events(FromGate::Events)?;
            }
            messages
                .iter()
                .try_for_each(|message| self.channel.send(message))?;
            let mut handled = false;
            while let Some(message) = self.channel.buffered()? {
                self.handle(message)?;
                handled = true;
            }
            let [daemon, waker] = poll(
                [readable(&self.channel), readable(&link.waker)],
                if handled { Some(Duration::ZERO) } else { wait },
            )?;
            if !waker.is_empty() {
                link.waker.reset();
            }
            if !daemon.is_empty() {
                self.channel.fill()?;
            }
        }
    }
}

fn attach(
    link: &Link,
    run: &str,
    commands: &dyn Commands,
    connect: &dyn Fn() -> Result<Channel>,
) -> Result<Channel> {
    let mut channel = connect()?;
    channel.send(&Request::Attach { run: run.into() })?;
    match channel.receive_within(REPLY_TIMEOUT)? {
        Reply::Done => Ok(channel),
        _ => {
            // A run that no daemon knows can be neither recorded, asked about nor stopped.
            lock(&link.state).journal_error = Some("wardend does not know this run".into());
            commands.stop();
            bail!("wardend does not know this run")
        }
    }
}

/// Keeps the gate connected until its run has ended.
pub fn maintain(
    link: &Link,
    run: &str,
    commands: &dyn Commands,
    connect: &dyn Fn() -> Result<Channel>,
) {
    let mut last_contact = Instant::now();
    loop {
        if let Ok(channel) = attach(link, run, commands, connect) {
            let mut session = Session {
                link,
                commands,
                channel,
                unconfirmed: VecDeque::new(),
            };
            match session.run() {
                Ok(()) => return,
                Err(error) => tracing::warn!(%error, "the daemon has gone"),
            }
            while let Some(batch) = session.unconfirmed.pop_back() {
                session.requeue(batch, Duration::ZERO);
            }
            last_contact = Instant::now();
        }
        let outage = last_contact.elapsed();
        let mut state = lock(&link.state);
        for waiting in state.questions.values_mut() {
            waiting.sent = false;
        }
        if outage > MAX_OUTAGE {
            for waiting in std::mem::take(&mut state.questions).into_values() {
                let _ = waiting
                    .outcome
                    .send(Outcome::Failed("wardend is not running".into()));
            }
            if state.ended {
                return;
            }
        }
        drop(state);
        std::thread::sleep((outage / 4).clamp(FIRST_RETRY, RETRY));
    }
}
