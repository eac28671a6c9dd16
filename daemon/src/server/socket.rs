//! One client's connection to the socket, and the requests that need it for more than a reply.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use warden_journal::alerts;
use warden_protocol::{
    Card, Channel, Filter, Launch, Mode, NO_RUN, REPLY_TIMEOUT, Reply, Request, Run, ToGate,
    VERSION, Way, Welcome,
};
use warden_sys::{Pid, socket};

use super::gate_link::GateLink;
use super::requests::{self, find_run};
use crate::access::{self, is_administrator};
use crate::approvers::Approvers;
use crate::caller::{Caller, Transport};
use crate::journal::{QUOTA_NOTICE, Reader};
use crate::parts::Parts;
use crate::slots::{Purpose, Slot};

/// The longest request from anyone but a gate.
const MAX_REQUEST: usize = 256 << 10;

struct Session {
    parts: Arc<Parts>,
    caller: Caller,
    channel: Channel,
}

fn error_reply(error: &anyhow::Error) -> Reply {
    Reply::Error(format!("{error:#}"))
}

/// Serves a new connection on a thread of its own, so that it can stall nobody else.
pub fn accept(parts: &Arc<Parts>, stream: UnixStream) -> Result<()> {
    stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let peer = socket::peer(&stream)?;
    let mut channel = Channel::new(stream);
    channel.set_limit(MAX_REQUEST);
    let slot = match parts.slots.take(peer.uid, Purpose::Connection) {
        Ok(slot) => slot,
        Err(error) => {
            let _ = channel.send(&error_reply(&error));
            return Ok(());
        }
    };
    let parts = Arc::clone(parts);
    std::thread::Builder::new().spawn(move || {
        let _slot = slot;
        let caller = Caller::new(peer, Transport::Socket);
        let mut session = Session {
            parts,
            caller,
            channel,
        };
        if let Err(error) = session.serve() {
            let _ = session.channel.send(&error_reply(&error));
        }
    })?;
    Ok(())
}

impl Session {
    fn serve(&mut self) -> Result<()> {
        access::admit(&self.caller, &*self.parts.facts)?;
        self.channel.send(&Reply::Welcome(Welcome {
            version: VERSION,
            mode: self.parts.mode,
            inside: None,
        }))?;
        let mut request = self.channel.receive_within(REPLY_TIMEOUT)?;
        loop {
            let is_attach = matches!(request, Request::Attach { .. });
            let result = self.handle(request);
            // The connection has been a gate's link, and carries no more requests.
            if is_attach {
                return result.map(drop);
            }
            self.channel
                .send(&result.unwrap_or_else(|error| error_reply(&error)))?;
            // Only a client from outside the runs may keep its connection.
            if access::ensure_outside_runs(&self.caller).is_err() {
                return Ok(());
            }
            self.channel
                .stream()
                .set_write_timeout(Some(REPLY_TIMEOUT))?;
            request = self.channel.receive()?;
        }
    }

    fn handle(&mut self, request: Request) -> Result<Reply> {
        let parts = Arc::clone(&self.parts);
        let authorized = access::authorize(request, &self.caller, &*parts.facts)?;
        let uid = self.caller.peer.uid;
        match authorized.request() {
            Request::Launch { launch, gate } => self.launch(launch.clone(), *gate),
            Request::Attach { run } => {
                let link = GateLink {
                    run: &*find_run(&parts, run)?,
                    channel: &mut self.channel,
                    journal: &parts.journal,
                    questions: &parts.questions,
                };
                link.serve(self.caller.peer.pid)?;
                Ok(Reply::Done)
            }
            Request::Watch { run } => {
                let send = |cards: &[Card]| Ok(self.channel.send(&Reply::Cards(cards.to_vec()))?);
                parts
                    .listing
                    .watch(&self.caller, run.as_deref(), self.channel.as_fd(), send)?;
                Ok(Reply::Done)
            }
            Request::Ask {
                question,
                timeout_seconds,
            } => {
                let timeout = Duration::from_secs(*timeout_seconds);
                let end = self.channel.as_fd();
                let outcome = parts.questions.ask_and_wait(
                    NO_RUN,
                    uid,
                    (**question).clone(),
                    timeout,
                    end,
                )?;
                Ok(Reply::Settled(outcome))
            }
            Request::Elevate { elevation, run } => {
                let (run, uid) = match run {
                    Some(run) => (run.as_str(), find_run(&parts, run)?.uid),
                    None => (NO_RUN, uid),
                };
                Ok(Reply::Elevated(parts.elevator.elevate(
                    run,
                    uid,
                    elevation,
                    self.channel.as_fd(),
                )))
            }
            Request::Query(filter) => self.verify(Some(filter)),
            Request::Verify => self.verify(None),
            Request::Summary { filter, by } => {
                let (reader, _slot) = self.begin_reading()?;
                reader.summarize(filter, by)?;
                Ok(Reply::Done)
            }
            Request::Recall(wanted) => {
                let (reader, _slot) = self.begin_reading()?;
                reader.search(wanted)?;
                Ok(Reply::Done)
            }
            Request::History { run } => {
                let (reader, _slot) = self.begin_reading()?;
                reader.history(run)?;
                Ok(Reply::Done)
            }
            Request::Connect { run } => {
                let [socket] = self.channel.descriptors()?;
                let owner = ToGate::Owner(self.caller.describe());
                find_run(&parts, run)?.mailbox.post_with(owner, socket)?;
                Ok(Reply::Done)
            }
            _ => requests::handle(&parts, &self.caller, authorized),
        }
    }

    fn launch(&mut self, launch: Launch, own_gate: Option<Pid>) -> Result<Reply> {
        let descriptors = self.channel.descriptors()?;
        let record = self
            .parts
            .lifecycle
            .launch(&self.caller, launch, own_gate, descriptors)?
            .record();
        Ok(Reply::Launched {
            notices: self.launch_notices(&record.run),
            run: record.run.id,
            features: record.features,
        })
    }

    /// What joins a run's first lines.
    fn launch_notices(&self, run: &Run) -> Vec<String> {
        let launch = &run.launch;
        let mut notices = Vec::new();
        let shares_checkout = |other: &Run| {
            other.id != run.id
                && other.uid == run.uid
                && other.exit_status.is_none()
                && other.launch.workspace == launch.workspace
                && !other.launch.isolated
        };
        let live = self.parts.runs.all();
        if launch.workspace.is_some()
            && !launch.isolated
            && let Some(other) = live
                .iter()
                .map(|live| live.record().run)
                .find(shares_checkout)
        {
            notices.push(format!(
                "run {} is at work in this checkout too, and the two can overwrite each other's changes. \
                 With `warden run --isolated`, each works on a copy of its own.",
                other.id
            ));
        }
        let approvers = Approvers(vec![self.parts.config.settings().approvers.clone()]);
        if launch.terminal && !approvers.allow(Way::Terminal) {
            notices.push(format!(
                "cards are not answered on this terminal, but by: {}.",
                approvers.names()
            ));
        }
        if self.parts.journal.is_quota_spent(self.caller.peer.uid) {
            notices.push(format!("{QUOTA_NOTICE}."));
        }
        // Only whoever can clear an alert is told of it.
        if is_administrator(&self.caller, self.parts.mode)
            && let Some(alert) = self.parts.monitor.alerts().first()
        {
            notices.push(format!(
                "{alert}. See `wardend status`; {}.",
                alerts::ADVICE
            ));
        }
        notices
    }

    /// Gets ready to send entries for as long as the caller takes, who may have a pager.
    fn begin_reading(&self) -> Result<(Reader<'_>, Slot)> {
        let slot = self
            .parts
            .slots
            .take(self.caller.peer.uid, Purpose::Reading)?;
        self.parts.monitor.inspect();
        // A journal that cannot be written can still be read.
        let _ = requests::flush(&self.parts, &self.caller);
        self.channel.stream().set_write_timeout(None)?;
        let reader = Reader {
            journal: &self.parts.journal.path,
            sees_all: self.parts.mode == Mode::User
                || self.parts.config.settings().is_auditor(&self.caller),
            caller: &self.caller,
            channel: &self.channel,
        };
        Ok((reader, slot))
    }

    fn verify(&self, filter: Option<&Filter>) -> Result<Reply> {
        let (reader, _slot) = self.begin_reading()?;
        let (verification, sent) = reader.verify(filter);
        if let Some(fault) = &verification.fault {
            self.parts.monitor.report(fault);
        }
        sent?;
        Ok(Reply::Verified(verification))
    }
}
