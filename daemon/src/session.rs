//! One client's connection: who it is, and what it may ask.

use std::io;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use warden_journal::alerts;
use warden_protocol::{
    Card, Channel, Entry, Filter, Mode, NO_RUN, REPLY_TIMEOUT, Recall, Reply, Request, VERSION,
    Welcome,
};
use warden_sys::socket;

use crate::caller::{Caller, Door, Seat, Use};
use crate::state::Daemon;

/// The longest request from anyone but a gate.
const MAX_REQUEST: usize = 256 << 10;

struct Session {
    daemon: Arc<Daemon>,
    caller: Caller,
    channel: Channel,
    _seat: Seat,
}

/// Serves a new connection on a thread of its own, so that it can stall nobody else.
pub fn accept(daemon: &Arc<Daemon>, stream: UnixStream) -> Result<()> {
    stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let (caller, mut channel) = (
        Caller {
            peer: socket::peer(&stream)?,
            door: Door::Socket,
        },
        Channel::new(stream),
    );
    channel.set_limit(MAX_REQUEST);
    match Seat::take(daemon, &caller, Use::Connection) {
        Ok(seat) => {
            let mut session = Session {
                daemon: Arc::clone(daemon),
                caller,
                channel,
                _seat: seat,
            };
            std::thread::Builder::new().spawn(move || {
                if let Err(error) = session.serve() {
                    let _ = session.channel.send(&Reply::Error(format!("{error:#}")));
                }
            })?;
        }
        Err(error) => _ = channel.send(&Reply::Error(error.to_string())),
    }
    Ok(())
}

impl Session {
    fn serve(&mut self) -> Result<()> {
        let daemon = Arc::clone(&self.daemon);
        ensure!(
            daemon.mode == Mode::System || self.caller.owns(rustix::process::geteuid().as_raw()),
            "this wardend serves another user"
        );
        self.channel.send(&Reply::Welcome(Welcome {
            version: VERSION,
            mode: daemon.mode,
            inside: None,
        }))?;
        let mut request = self.channel.receive_within(REPLY_TIMEOUT)?;
        if let Request::Attach { run } = &request {
            return daemon.attach(&self.caller, run, &mut self.channel);
        }
        if let Request::Elevate {
            wish,
            run: Some(run),
        } = &request
        {
            let elevated = daemon.elevate(
                run,
                daemon.owner_for_gate(&self.caller, run)?,
                wish,
                self.channel.as_fd(),
            );
            return Ok(self.channel.send(&Reply::Elevated(elevated))?);
        }
        self.caller.ensure_outside_runs()?;
        loop {
            let reply = self
                .handle(request)
                .unwrap_or_else(|error| Reply::Error(format!("{error:#}")));
            self.channel.send(&reply)?;
            self.channel
                .stream()
                .set_write_timeout(Some(REPLY_TIMEOUT))?;
            request = self.channel.receive()?;
        }
    }

    fn handle(&mut self, request: Request) -> Result<Reply> {
        let (daemon, caller) = (&self.daemon, &self.caller);
        Ok(match request {
            Request::SystemPolicy => Reply::SystemPolicy(daemon.lock().rules.system.clone()),
            Request::Launch { launch, gate } => {
                let mut reply = daemon.launch(caller, launch, gate, self.channel.descriptors()?)?;
                if let Reply::Launched { notices, .. } = &mut reply {
                    notices.extend(self.alert_notice());
                }
                reply
            }
            Request::Finish {
                run,
                status,
                lingering,
            } => daemon
                .finish(caller, &run, status, lingering)
                .map(Reply::Finished)?,
            Request::Watch { run } => {
                let send = |cards: &[Card]| Ok(self.channel.send(&Reply::Cards(cards.to_vec()))?);
                daemon
                    .watch(caller, run.as_deref(), self.channel.as_fd(), send)
                    .map(|()| Reply::Done)?
            }
            Request::Cards => Reply::Cards(daemon.cards(caller, None)),
            Request::Answer { card, answer } => daemon.answer(caller, &card, answer)?,
            Request::Runs => Reply::Runs(daemon.runs(caller)),
            Request::Stop { run } => daemon.stop(caller, &run).map(|()| Reply::Done)?,
            Request::Status => Reply::Status(daemon.status(caller).into()),
            Request::Reload => daemon.reload(caller, caller.peer.uid == 0),
            Request::Acknowledge => {
                ensure!(self.is_administrator(), "this needs root");
                let acknowledged = daemon.health.acknowledge(
                    &daemon.recorder,
                    caller.peer.uid,
                    &caller.describe(),
                );
                daemon.alarm.wake();
                Reply::Acknowledged(acknowledged?)
            }
            Request::Query(filter) => self.read_journal(Some(&filter))?,
            Request::Recall(wanted) => self.recall(&wanted)?,
            Request::Flush => daemon.flush(caller).map(|()| Reply::Done)?,
            Request::Verify => self.read_journal(None)?,
            Request::Pair { uids } => daemon.offer(caller, uids)?,
            Request::Claim => Reply::Claim(daemon.claim(caller)?),
            Request::Confirm { name } => daemon.confirm(caller, name)?,
            Request::Devices => Reply::Devices(
                daemon
                    .lock()
                    .phone
                    .devices
                    .seen_by(caller)
                    .map(|paired| paired.listed())
                    .collect(),
            ),
            Request::Rename { device, name } => {
                Reply::Device(daemon.rename(caller, &device, &name)?)
            }
            Request::Revoke { device } => Reply::Device(daemon.revoke(caller, &device)?),
            Request::Note(event) => daemon.note(caller, *event).map(|()| Reply::Done)?,
            Request::Ask {
                question,
                timeout_seconds,
            } => Reply::Settled(daemon.await_card(
                NO_RUN,
                caller.peer.uid,
                *question,
                Duration::from_secs(timeout_seconds),
                self.channel.as_fd(),
            )?),
            Request::Post {
                question,
                timeout_seconds,
            } => {
                let outcome = daemon.ask(
                    NO_RUN,
                    caller.peer.uid,
                    None,
                    *question,
                    Duration::from_secs(timeout_seconds),
                );
                Reply::Settled(outcome.context("the card was not raised")?)
            }
            Request::Collect { key, card } => {
                Reply::Settled(daemon.collect(caller.peer.uid, &key, card.as_deref())?)
            }
            Request::Elevate { wish, run: None } => Reply::Elevated(daemon.elevate(
                NO_RUN,
                caller.peer.uid,
                &wish,
                self.channel.as_fd(),
            )),
            Request::Attach { .. }
            | Request::Elevate { .. }
            | Request::Check(_)
            | Request::Consult(_) => {
                bail!("that request is not served here")
            }
        })
    }

    fn is_administrator(&self) -> bool {
        self.daemon.mode == Mode::User || self.caller.owns(0)
    }

    /// The first alert, for a run's first lines. Only whoever can clear it is told.
    fn alert_notice(&self) -> Option<String> {
        if !self.is_administrator() {
            return None;
        }
        let alert = self.daemon.health.known().into_iter().next()?;
        Some(format!(
            "{alert}. See `wardend status`; {}.",
            alerts::ADVICE
        ))
    }

    /// Gets ready to send entries for as long as the caller takes, who may have a pager.
    fn begin_reading(&self) -> Result<Seat> {
        let seat = Seat::take(&self.daemon, &self.caller, Use::Reading)?;
        self.daemon.health.inspect(&self.daemon.recorder);
        let _ = self.daemon.flush(&self.caller);
        self.channel.stream().set_write_timeout(None)?;
        Ok(seat)
    }

    fn may_see(&self, uid: Option<u32>) -> bool {
        self.daemon.mode == Mode::User || self.caller.owns(uid.unwrap_or(0))
    }

    fn send(&self, entry: Entry) -> io::Result<()> {
        self.channel.send(&Reply::Entry(Box::new(entry)))
    }

    fn recall(&self, wanted: &Recall) -> Result<Reply> {
        let (_seat, path) = (self.begin_reading()?, &self.daemon.recorder.path);
        warden_journal::recall(
            path,
            wanted,
            |entry| self.may_see(entry.event.uid),
            |entry| self.send(entry),
        )?;
        Ok(Reply::Done)
    }

    /// Verifies the whole journal, and sends those of the caller's entries that `filter` selects.
    fn read_journal(&self, filter: Option<&Filter>) -> Result<Reply> {
        let (_seat, path, mut sent) = (self.begin_reading()?, &self.daemon.recorder.path, Ok(()));
        let mut found = warden_journal::read(path, path, |entry| {
            if self.may_see(entry.event.uid)
                && filter.is_some_and(|filter| filter.matches(&entry.event))
            {
                sent = self.send(entry);
            }
            if sent.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        if let Some(fault) = &found.fault {
            self.daemon.health.report(fault);
            self.daemon.alarm.wake();
        }
        found
            .signers
            .retain(|signer| self.may_see(Some(signer.uid)));
        Ok(sent.map(|()| Reply::Verified(found))?)
    }
}
