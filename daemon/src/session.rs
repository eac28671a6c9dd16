//! One client's connection: who it is, and what it may ask.

use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use warden_protocol::{
    Channel, Filter, GATE_NAME, KEEPER_NAME, Mode, PATIENCE, Reply, Request, VERSION, Welcome,
};
use warden_sys::{procfs, socket};

use crate::state::{Caller, Daemon};

const MAX_CONNECTIONS_PER_USER: usize = 1024;
/// The longest request from anyone but a gate.
const MAX_REQUEST: usize = 256 << 10;

/// Counts against its user's limit until dropped.
struct Session {
    daemon: Arc<Daemon>,
    caller: Caller,
    channel: Channel,
}

/// Serves a new connection on a thread of its own, so that it can stall nobody else.
pub fn accept(daemon: &Arc<Daemon>, stream: UnixStream) -> Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let (caller, mut channel) = (Caller(socket::peer(&stream)?), Channel::new(stream));
    channel.set_limit(MAX_REQUEST);
    let mut state = daemon.lock();
    let count = state.connections.entry(caller.0.uid).or_default();
    *count += 1;
    let is_too_many = *count > MAX_CONNECTIONS_PER_USER;
    drop(state);
    let mut session = Session { daemon: Arc::clone(daemon), caller, channel };
    if is_too_many {
        return Ok(session
            .channel
            .send(&Reply::Error(format!("you have {MAX_CONNECTIONS_PER_USER} connections already")))?);
    }
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = session.serve() {
            let _ = session.channel.send(&Reply::Error(format!("{error:#}")));
        }
    })?;
    Ok(())
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut state = self.daemon.lock();
        state.connections.entry(self.caller.0.uid).and_modify(|count| *count -= 1);
        state.connections.retain(|_, count| *count > 0);
        self.daemon.alarm.ring();
    }
}

impl Session {
    /// A gate lets no run connect here. This is the second lock, and it holds for runs of other daemons too.
    fn ensure_outside_runs(&self) -> Result<()> {
        let names: Vec<_> = procfs::lineage(self.caller.0.pid).map(|process| process.name).collect();
        ensure!(!names.is_empty(), "your process is not visible to wardend");
        let is_helper =
            |name: &Vec<u8>| [GATE_NAME, KEEPER_NAME].iter().any(|helper| helper.to_bytes() == name);
        ensure!(!names.iter().any(is_helper), "this cannot be done from inside a run");
        Ok(())
    }

    fn serve(&mut self) -> Result<()> {
        let daemon = Arc::clone(&self.daemon);
        ensure!(
            daemon.mode == Mode::System || self.caller.owns(rustix::process::geteuid().as_raw()),
            "this wardend serves another user"
        );
        self.channel.send(&Reply::Welcome(Welcome { version: VERSION, mode: daemon.mode, inside: None }))?;
        let mut request = self.channel.receive_within(PATIENCE)?;
        if let Request::Attach { run } = &request {
            return daemon.attach(&self.caller, run, &mut self.channel);
        }
        self.ensure_outside_runs()?;
        loop {
            let reply = self.handle(request).unwrap_or_else(|error| Reply::Error(format!("{error:#}")));
            self.channel.send(&reply)?;
            request = self.channel.receive()?;
        }
    }

    fn handle(&mut self, request: Request) -> Result<Reply> {
        let (daemon, caller) = (&self.daemon, &self.caller);
        Ok(match request {
            Request::SystemPolicy => Reply::SystemPolicy(daemon.lock().rules.system.clone()),
            Request::Launch { launch, gate } => {
                Reply::Launched { run: daemon.launch(caller, launch, gate, self.channel.descriptors()?)? }
            }
            Request::Finish { run, status, lingering } => {
                daemon.finish(caller, &run, status, lingering).map(|()| Reply::Done)?
            }
            Request::Watch { run } => {
                daemon.watch(caller, run.as_deref(), &self.channel).map(|()| Reply::Done)?
            }
            Request::Cards => Reply::Cards(daemon.cards(caller, None)),
            Request::Answer { card, answer } => daemon.answer(caller, &card, answer)?,
            Request::Runs => Reply::Runs(daemon.runs(caller)),
            Request::Stop { run } => daemon.stop(caller, &run).map(|()| Reply::Done)?,
            Request::Status => Reply::Status(daemon.status(caller)),
            Request::Reload => daemon.reload(caller),
            Request::Query(filter) => self.read_journal(Some(&filter)),
            Request::Flush => daemon.flush(caller).map(|()| Reply::Done)?,
            Request::Verify => self.read_journal(None),
            Request::Attach { .. } | Request::Check(_) => bail!("that request is not served here"),
        })
    }

    /// Verifies the whole journal, and sends those of the caller's entries that `filter` selects.
    fn read_journal(&self, filter: Option<&Filter>) -> Reply {
        let (daemon, caller) = (&self.daemon, &self.caller);
        let _ = daemon.flush(caller);
        Reply::Verified(warden_journal::read(&daemon.recorder.path, &daemon.recorder.path, |entry| {
            let is_visible = daemon.mode == Mode::User || caller.owns(entry.event.uid.unwrap_or(0));
            let is_wanted = is_visible && filter.is_some_and(|filter| filter.matches(&entry.event));
            match is_wanted && self.channel.send(&Reply::Entry(Box::new(entry))).is_err() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        }))
    }
}
