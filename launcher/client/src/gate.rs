//! The live runs, and the way to the gate of one: from inside that run, or for its owner through the daemon.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use warden_protocol::{
    Card, Channel, Client, Control, Controlled, Reply, Request, Run, RunState, daemon, text,
    unexpected,
};

/// The longest reply, which is a diff.
const MAX_REPLY: usize = 256 << 20;
/// A gate that takes longer to give its state is busy with something large.
const STATE_TIMEOUT: Duration = Duration::from_secs(2);

/// Those that the caller may see, oldest first.
pub fn active_runs() -> Result<Vec<Run>> {
    let Some(mut client) = Client::find()? else {
        return Ok(Vec::new());
    };
    let Reply::Runs(runs) = client.request(&Request::Runs)? else {
        return Err(unexpected().into());
    };
    Ok(runs)
}

pub fn waiting_cards() -> Result<Vec<Card>> {
    let Some(mut client) = daemon::with_cards()? else {
        return Ok(Vec::new());
    };
    let Reply::Cards(cards) = client.request(&Request::Cards)? else {
        return Err(unexpected().into());
    };
    Ok(cards)
}

pub struct Gate {
    pub run: String,
    channel: Channel,
}

impl Gate {
    fn new(run: String, mut channel: Channel) -> Self {
        channel.set_limit(MAX_REPLY);
        Self { run, channel }
    }

    /// `None` outside a run.
    pub fn of_this_run() -> Result<Option<Self>> {
        let inside = |client: Client| Some(Self::new(client.welcome.inside?, client.channel));
        Ok(Client::find()?.and_then(inside))
    }

    pub fn of(run: &str) -> Result<Self> {
        let mut client =
            Client::find()?.with_context(|| format!("no run {} is active", text::visible(run)))?;
        let (ours, theirs) = Channel::pair()?;
        client.request_with(&Request::Connect { run: run.into() }, &[theirs.as_fd()])?;
        Ok(Self::new(run.into(), ours))
    }

    pub fn ask(&mut self, control: Control) -> Result<Controlled> {
        let is_brief = matches!(control, Control::State);
        let reply = self
            .channel
            .send(&Request::Control(control))
            .and_then(|()| {
                if is_brief {
                    self.channel.receive_within(STATE_TIMEOUT)
                } else {
                    self.channel.receive()
                }
            });
        match reply.with_context(|| {
            format!(
                "the gate of run {} did not answer; see `warden runs`, and try again",
                self.run
            )
        })? {
            Reply::Controlled(result) => Ok(result),
            Reply::Error(problem) => bail!(problem),
            _ => Err(unexpected().into()),
        }
    }

    /// `None` if the run has just ended, is someone else's, or has a gate that is busy.
    pub fn state_of(run: &str) -> Option<RunState> {
        match Self::of(run).ok()?.ask(Control::State).ok()? {
            Controlled::State(state) => Some(state),
            _ => None,
        }
    }
}
