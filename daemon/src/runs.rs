//! The life of a run, from its launch to its last process.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_protocol::{Details, Event, EventName, Launch, Mode, Orders, Run, Status, ToGate, text};
use warden_sys::{Pid, process, procfs, socket};

use crate::gates::GateLink;
use crate::state::{Caller, Daemon, new_id};

const MAX_RUNS_PER_USER: usize = 256;
/// The keeper gives processes two seconds to end by themselves.
const STOP_PATIENCE: Duration = Duration::from_secs(8);

/// A process, told apart from any later one with the same id.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: Pid,
    started: u64,
}

impl Identity {
    pub fn of(pid: Pid) -> Option<Self> {
        procfs::stat(pid)
            .ok()
            .filter(|process| !process.is_zombie)
            .map(|process| Self { pid, started: process.started })
    }

    pub fn is_alive(self) -> bool {
        Self::of(self.pid) == Some(self)
    }
}

/// What is kept in a file for as long as the run lasts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub run: Run,
    pub launcher: Identity,
    pub gate: Identity,
}

pub struct Live {
    pub record: Record,
    pub link: GateLink,
    /// Keeps the run's calls waiting, and not failing, while it has no gate.
    _listener: Option<OwnedFd>,
    /// In system mode: writing to it or closing it ends the run.
    lifeline: Option<OwnedFd>,
    /// The command has exited and left no process behind.
    is_empty: bool,
    /// The gate has reported the end, or has died.
    pub is_over: bool,
}

pub type Runs = BTreeMap<String, Live>;

impl Live {
    fn new(record: Record, listener: Option<OwnedFd>, lifeline: Option<OwnedFd>) -> Self {
        Self {
            record,
            link: GateLink::default(),
            _listener: listener,
            lifeline,
            is_empty: false,
            is_over: false,
        }
    }

    pub fn is_active(&self) -> bool {
        !self.is_over && !self.is_empty
    }

    /// Whether its launcher is there to show a card.
    pub fn has_terminal(&self) -> bool {
        self.record.run.launch.terminal
            && self.record.run.exit_status.is_none()
            && self.record.launcher.is_alive()
    }

    pub fn stop(&mut self) {
        match self.lifeline.take() {
            Some(lifeline) => drop(rustix::net::send(
                lifeline,
                b"s",
                rustix::net::SendFlags::DONTWAIT | rustix::net::SendFlags::NOSIGNAL,
            )),
            None => self.link.post(ToGate::Stop),
        }
    }
}

/// Fails unless `fd` is the sort of file that its link in `/proc` begins with. Others could block whoever reads them.
fn ensure_kind(fd: &OwnedFd, kind: &str) -> Result<()> {
    let target = procfs::link(process::own_id(), &format!("fd/{}", fd.as_raw_fd()))?;
    ensure!(target.starts_with(kind.as_bytes()), "a launch must carry a listener, a lifeline and a setup");
    Ok(())
}

fn cleaned(launch: Launch) -> Launch {
    let clean = |claim: String| text::shortened(text::visible(claim), 2 * text::MAX_SHOWN);
    Launch {
        command: clean(launch.command),
        folder: clean(launch.folder),
        workspace: launch.workspace.map(clean),
        ..launch
    }
}

impl Daemon {
    fn save(&self, record: &Record) -> Result<()> {
        let (draft, file) =
            (self.runs_folder.join(&record.run.id), self.runs_folder.join(format!("{}.json", record.run.id)));
        fs::write(&draft, serde_json::to_vec(record)?)
            .and_then(|()| fs::rename(draft, file))
            .context("cannot record the run")
    }

    /// Takes over the runs of the daemon before this one. Their gates will attach again.
    pub fn restore_runs(&self) -> Result<()> {
        for file in fs::read_dir(&self.runs_folder)?.flatten().map(|entry| entry.path()) {
            match fs::read(&file)
                .ok()
                .and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok())
                .filter(|_| file.extension().is_some())
            {
                Some(record) => {
                    drop(self.lock().runs.insert(record.run.id.clone(), Live::new(record, None, None)))
                }
                None => fs::remove_file(file)?,
            }
        }
        Ok(())
    }

    pub fn launch(
        &self,
        caller: &Caller,
        launch: Launch,
        own_gate: Option<Pid>,
        descriptors: [OwnedFd; 3],
    ) -> Result<String> {
        let [listener, lifeline, setup] = descriptors;
        ensure_kind(&listener, "anon_inode:seccomp")?;
        ensure_kind(&lifeline, "socket:")?;
        rustix::fs::fcntl_get_seals(&setup).context("the setup is not a memory file")?;
        let (id, peer, launch) = (new_id()?, &caller.0, cleaned(launch));
        let launcher = Identity::of(peer.pid).context("the launcher is not visible to wardend")?;
        let keeper = socket::peer(&lifeline)?;
        ensure!(keeper.uid == peer.uid, "the run belongs to another user");

        // Held until the run is listed, so that its gate cannot attach too early.
        let mut state = self.lock();
        let count = state.runs.values().filter(|live| live.record.run.uid == peer.uid).count();
        ensure!(count < MAX_RUNS_PER_USER, "you have {MAX_RUNS_PER_USER} runs already");
        let details = Details {
            what: Some(launch.command.clone()),
            folder: Some(launch.folder.clone()),
            workspace: launch.workspace.clone(),
            pid: Some(peer.pid),
            ..Details::default()
        };
        self.record(vec![Event::now(EventName::RunStart, Status::Ok, details).of_run(&id, peer.uid)])?;
        let gate = match (&state.rules.system, own_gate) {
            (Some(system), _) => {
                let (run, groups, system) = (id.clone(), peer.groups.clone(), system.clone());
                self.recruiter.start_gate(
                    &Orders { run, keeper: keeper.pid, uid: peer.uid, gid: peer.gid, groups, system },
                    &[listener.as_fd(), setup.as_fd()],
                )?
            }
            (None, Some(gate)) => gate,
            (None, None) => bail!("a user's run must bring its own gate"),
        };
        let gate = Identity::of(gate).context("the gate ended at once")?;
        let run = Run {
            id: id.clone(),
            uid: peer.uid,
            started: Timestamp::now(),
            launcher_pid: peer.pid,
            gate_pid: Some(gate.pid),
            exit_status: None,
            launch,
        };
        let record = Record { version: 1, run, launcher, gate };
        self.save(&record)?;
        state.runs.insert(
            id.clone(),
            Live::new(record, Some(listener), Some(lifeline).filter(|_| self.mode == Mode::System)),
        );
        Ok(id)
    }

    /// Journals the command's status, after everything that its gate has seen.
    pub fn finish(&self, caller: &Caller, id: &str, status: u8, lingering: bool) -> Result<()> {
        let is_its_launcher = |live: &&mut Live| {
            live.record.launcher.pid == caller.0.pid && live.record.run.exit_status.is_none()
        };
        self.call_gates(
            |run| run.id == id && run.launcher_pid == caller.0.pid,
            |ticket| ToGate::Flush { ticket },
        );
        let mut state = self.lock();
        let live =
            state.runs.get_mut(id).filter(is_its_launcher).context("only its launcher can finish a run")?;
        (live.record.run.exit_status, live.is_empty) = (Some(status), !lingering);
        if lingering {
            self.save(&live.record)?;
        }
        let details = Details { exit_status: Some(status), ..Details::default() };
        let outcome = if status == 0 { Status::Ok } else { Status::Failed };
        self.record(vec![Event::now(EventName::RunEnd, outcome, details).of_run(id, live.record.run.uid)])
    }

    pub fn runs(&self, caller: &Caller) -> Vec<Run> {
        let state = self.lock();
        let active = state.runs.values().filter(|live| live.is_active() && caller.owns(live.record.run.uid));
        let mut runs: Vec<Run> = active.map(|live| live.record.run.clone()).collect();
        runs.sort_by_key(|run| run.started);
        runs
    }

    pub fn stop(&self, caller: &Caller, id: &str) -> Result<()> {
        let mut state = self.lock();
        let live = state.runs.get_mut(id).filter(|live| live.is_active() && caller.owns(live.record.run.uid));
        let live = live
            .with_context(|| format!("no run {} is active; `warden runs` lists them", text::visible(id)))?;
        let details = Details { by: Some(caller.describe()), ..Details::default() };
        // A run is stopped even if that cannot be recorded.
        let _ = self.record(vec![
            Event::now(EventName::RunStop, Status::Ok, details).of_run(id, live.record.run.uid),
        ]);
        live.stop();
        drop(state);
        let is_gone = |runs: &Runs| runs.get(id).is_none_or(|live| live.is_over);
        ensure!(
            is_gone(&self.wait(STOP_PATIENCE, |state| is_gone(&state.runs)).runs),
            "the run has not ended yet"
        );
        Ok(())
    }

    /// Forgets the runs that are over, and ends those whose gate has died.
    pub fn tend_runs(&self) {
        let mut state = self.lock();
        for live in state
            .runs
            .values_mut()
            .filter(|live| !live.is_over && !live.link.is_attached() && !live.record.gate.is_alive())
        {
            (live.is_over, live.lifeline) = (true, None);
            self.changed.notify_all();
        }
        let is_done = |live: &Live| {
            live.is_over && (live.record.run.exit_status.is_some() || !live.record.launcher.is_alive())
        };
        let done: Vec<String> =
            state.runs.iter().filter(|(_, live)| is_done(live)).map(|(id, _)| id.clone()).collect();
        for Live { record: Record { run, .. }, .. } in done.iter().filter_map(|id| state.runs.remove(id)) {
            if run.exit_status.is_none() {
                let details = Details {
                    reason: Some("its launcher ended without a report".into()),
                    ..Details::default()
                };
                let _ = self.record(vec![
                    Event::now(EventName::RunEnd, Status::Failed, details).of_run(&run.id, run.uid),
                ]);
            }
            let _ = fs::remove_file(self.runs_folder.join(format!("{}.json", run.id)));
        }
    }
}
