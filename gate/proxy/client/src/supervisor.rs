//! Keeps one proxy running for as long as the gate does.

use crate::judge::Names;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::messages::{Handover, Settings};
use crate::process::{Process, Program};
use crate::sync::lock;

/// The least time between two starts, so that a proxy that keeps failing costs little.
const RESTART_INTERVAL: Duration = Duration::from_millis(500);

/// The run's name service.
pub struct Resolver {
    /// Where the run's queries arrive. There are none if the run has no network namespace.
    pub sockets: Vec<OwnedFd>,
    /// Must not wait.
    pub names: &'static dyn Names,
}

#[derive(Default)]
enum State {
    #[default]
    Starting,
    Running(Arc<Process>),
    /// The last start failed, for this reason.
    Failed(String),
}

#[derive(Default)]
pub struct Supervisor {
    state: Mutex<State>,
    changed: Condvar,
}

impl Supervisor {
    /// Fails if the first proxy cannot start, and then starts no other.
    pub fn start(
        program: Arc<Program>,
        settings: Settings,
        resolver: Resolver,
    ) -> io::Result<Arc<Self>> {
        let supervisor = Arc::new(Self::default());
        let shared = Arc::clone(&supervisor);
        std::thread::Builder::new()
            .spawn(move || shared.supervise(&program, &settings, &resolver))?;
        supervisor.await_process().map_err(io::Error::other)?;
        Ok(supervisor)
    }

    /// The proxy, if one is running now.
    pub fn process(&self) -> Option<Arc<Process>> {
        match &*lock(&self.state) {
            State::Running(process) => Some(Arc::clone(process)),
            State::Starting | State::Failed(_) => None,
        }
    }

    /// Waits while a proxy is starting. The error says why there is none.
    pub fn await_process(&self) -> Result<Arc<Process>, String> {
        let mut state = lock(&self.state);
        loop {
            match &*state {
                State::Running(process) => return Ok(Arc::clone(process)),
                State::Failed(problem) => return Err(problem.clone()),
                State::Starting => {}
            }
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn set(&self, state: State) {
        *lock(&self.state) = state;
        self.changed.notify_all();
    }

    fn supervise(&self, program: &Program, settings: &Settings, resolver: &Resolver) {
        let mut has_ever_run = false;
        loop {
            let began = Instant::now();
            match Process::start(program, settings) {
                Ok((process, channel)) => {
                    has_ever_run = true;
                    for socket in &resolver.sockets {
                        process.hand_over(&Handover::Resolver, &[socket.as_fd()]);
                    }
                    self.set(State::Running(Arc::clone(&process)));
                    process.serve(channel, resolver.names);
                    self.set(State::Starting);
                    process.end();
                }
                Err(error) => {
                    self.set(State::Failed(error.to_string()));
                    if !has_ever_run {
                        return;
                    }
                }
            }
            std::thread::sleep(RESTART_INTERVAL.saturating_sub(began.elapsed()));
        }
    }
}
