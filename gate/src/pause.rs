//! Has the keeper stop every process of the run for as long as any part of the gate needs that.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use warden_protocol::KeeperMail;
use warden_sys::Pid;

use crate::keeper;
use crate::support::lock;

/// How long the keeper may take to stop or continue the run.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
struct State {
    holders: usize,
    /// The run is paused for as long as this socket is open, and has been since then.
    current: Option<(UnixStream, Instant)>,
    earlier_pauses: Duration,
}

pub struct Pauser {
    keeper: Pid,
    state: Mutex<State>,
}

/// The run goes on when the last of these is dropped.
pub struct Pause(&'static Pauser);

impl Pauser {
    pub fn new(keeper: Pid) -> Self {
        Self {
            keeper,
            state: Mutex::default(),
        }
    }

    /// Returns once every process has stopped.
    pub fn hold(&'static self) -> io::Result<Pause> {
        let mut state = lock(&self.state);
        if state.current.is_none() {
            let (mut ours, theirs) = UnixStream::pair()?;
            keeper::post(self.keeper, &KeeperMail::Pause, &[theirs.as_fd()])?;
            drop(theirs);
            ours.set_read_timeout(Some(KEEPER_TIMEOUT))?;
            ours.read_exact(&mut [0])
                .map_err(|_| io::Error::other("the run could not be paused"))?;
            state.current = Some((ours, Instant::now()));
        }
        state.holders += 1;
        Ok(Pause(self))
    }

    /// How long the run has been paused under this gate.
    pub fn total(&self) -> Duration {
        let state = lock(&self.state);
        state.earlier_pauses
            + state
                .current
                .as_ref()
                .map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.holders -= 1;
        if state.holders == 0
            && let Some((mut socket, since)) = state.current.take()
        {
            state.earlier_pauses += since.elapsed();
            // The keeper closes its end once it has continued them.
            let _ = socket.shutdown(Shutdown::Write);
            let _ = socket.read(&mut [0]);
        }
    }
}
