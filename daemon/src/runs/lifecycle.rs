//! Launches, restores, stops, finishes and forgets runs, and journals each of those steps.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use warden_protocol::{
    Assignment, Details, EventName, GateFeatures, Launch, Mode, Run, Status, Tally, Task, ToGate,
};
use warden_sys::{Pid, creds, manager, socket};

use super::calls::flush_gates;
use super::descriptors::{Descriptors, LaunchDescriptors};
use super::halt::Halt;
use super::record::Record;
use super::registry::Runs;
use super::run::LiveRun;
use crate::caller::{Caller, sanitize};
use crate::config::Config;
use crate::helpers::{Helper, Helpers};
use crate::identity::Identity;
use crate::journal::Recorder;
use crate::storage::RecordFolder;
use crate::util::new_id;

pub struct Lifecycle {
    pub mode: Mode,
    /// Whether systemd runs the daemon, and so keeps the runs' descriptors from one process to the next.
    pub is_unit: bool,
    pub config: Arc<Config>,
    pub runs: Arc<Runs>,
    pub records: RecordFolder,
    pub journal: Arc<Recorder>,
    pub helpers: Arc<Helpers>,
    pub halt: Halt,
    /// Shared by each step that writes both the journal and a record. Only the daemon's exit takes it alone.
    pub exit_barrier: RwLock<()>,
}

fn sanitize_launch(launch: Launch) -> Launch {
    Launch {
        command: sanitize(launch.command),
        agent: launch.agent.map(sanitize),
        folder: sanitize(launch.folder),
        workspace: launch.workspace.map(sanitize),
        state_home: launch.state_home.map(sanitize),
        ..launch
    }
}

impl Lifecycle {
    fn hold_off_exit(&self) -> RwLockReadGuard<'_, ()> {
        self.exit_barrier
            .read()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the steps that are under way, and lets no other begin.
    pub fn freeze(&self) {
        std::mem::forget(self.exit_barrier.write());
    }

    fn new_run(&self, record: Record, descriptors: Option<Descriptors>) -> Result<LiveRun> {
        let changes = Arc::clone(&self.runs.changes);
        LiveRun::new(record, descriptors, self.records.clone(), changes)
    }

    fn discard_stored_descriptors(&self, id: &str) {
        if self.is_unit {
            manager::discard(id);
        }
    }

    /// `own_gate` counts only in user mode. The system daemon starts the gate itself.
    pub fn launch(
        &self,
        caller: &Caller,
        launch: Launch,
        own_gate: Option<Pid>,
        sent: [OwnedFd; 3],
    ) -> Result<Arc<LiveRun>> {
        let sent = LaunchDescriptors::check(sent)?;
        let uid = caller.peer.uid;
        let launcher =
            Identity::of(caller.peer.pid).context("the launcher is not visible to wardend")?;
        let keeper = socket::peer(&sent.lifeline)?;
        ensure!(keeper.uid == uid, "the run belongs to another user");
        let keeper = Identity::of(keeper.pid).context("the run has ended")?;
        // The daemon before this one registered it, and went away before it could say so.
        if let Some(known) = self
            .runs
            .all()
            .into_iter()
            .find(|run| run.keeper() == keeper)
        {
            return Ok(known);
        }

        self.halt.ensure_lifted()?;
        let id = new_id()?;
        let _reservation = self
            .runs
            .reserve(&id, uid, self.config.settings().limits.runs)?;
        let (helper, descriptors) = match self.mode {
            Mode::System => (Some(self.helpers.take()?), Some(Descriptors::new(sent)?)),
            Mode::User => (None, None),
        };
        let (gate, features) = match &helper {
            Some(helper) => (helper.identity, helper.features),
            None => {
                let gate = own_gate
                    .and_then(Identity::of)
                    .context("a user's run must bring its own gate")?;
                (gate, GateFeatures::default())
            }
        };
        let record = Record {
            run: Run {
                id,
                uid,
                user: creds::name_of(uid),
                started: Timestamp::now(),
                launcher_pid: launcher.pid,
                gate_pid: Some(gate.pid),
                exit_status: None,
                launch: sanitize_launch(launch),
            },
            account: caller.account(),
            launcher,
            keeper,
            gate,
            tally: Tally::default(),
            usage: None,
            features,
        };
        let run = Arc::new(self.new_run(record, descriptors)?);
        self.register(&run)?;
        if let Some(helper) = helper {
            self.assign_gate(&run, &helper);
        }
        // A halt that has come meanwhile did not find this run.
        self.halt
            .ensure_lifted()
            .inspect_err(|_| self.stop(&run, "a halt".into()))?;
        Ok(run)
    }

    /// A run is listed only once the journal has it, and a later daemon could take it over.
    fn register(&self, run: &Arc<LiveRun>) -> Result<()> {
        let _step = self.hold_off_exit();
        self.journal.record(vec![run.record().start_event()])?;
        if self.is_unit
            && let Some(descriptors) = run.descriptors()
        {
            descriptors.store_in_systemd(&run.id)?;
        }
        if let Err(error) = run.save() {
            self.discard_stored_descriptors(&run.id);
            return Err(error);
        }
        self.runs.add(Arc::clone(run));
        Ok(())
    }

    fn assign_gate(&self, run: &LiveRun, helper: &Helper) {
        let Some(descriptors) = run.descriptors() else {
            return;
        };
        let record = run.record();
        let assignment = Assignment {
            account: record.account,
            system: self.config.settings().system.clone().unwrap_or_default(),
            task: Task::Guard {
                run: run.id.clone(),
                keeper: record.keeper.pid,
            },
        };
        // A gate that does not get this exits, and is replaced.
        let _ = helper.assign(&assignment, &descriptors.for_gate());
    }

    pub fn replace_gate(&self, run: &LiveRun) -> Result<()> {
        let helper = self.helpers.take().inspect_err(|_| run.set_detached())?;
        let _step = self.hold_off_exit();
        let dead = run.gate().pid;
        run.set_gate(helper.identity);
        run.save()?;
        let details = Details {
            reason: Some(format!("gate {dead} died; its last entries may be missing")),
            pid: Some(helper.identity.pid),
            ..Details::default()
        };
        let event = run
            .record()
            .event(EventName::GateReplaced, Status::Ok, details);
        self.journal.record_or_queue(vec![event]);
        self.assign_gate(run, &helper);
        Ok(())
    }

    /// Takes over the runs of the daemon before this one. Their gates will attach again.
    pub fn restore(&self, stored: Vec<(String, OwnedFd)>) -> Result<()> {
        let mut by_run: HashMap<String, Vec<OwnedFd>> = HashMap::new();
        for (id, fd) in stored {
            by_run.entry(id).or_default().push(fd);
        }
        for record in self.records.all::<Record>()? {
            let descriptors = by_run
                .remove(&record.run.id)
                .and_then(Descriptors::from_systemd);
            // A run that could no longer be stopped is not kept alive.
            if descriptors.is_none() {
                self.discard_stored_descriptors(&record.run.id);
            }
            let mut run = self.new_run(record, descriptors)?;
            run.is_inherited = true;
            if let Some(system) = &self.config.settings().system {
                run.mailbox.post(ToGate::System(system.clone()));
            }
            self.runs.add(Arc::new(run));
        }
        for unrecorded in by_run.keys() {
            self.discard_stored_descriptors(unrecorded);
        }
        Ok(())
    }

    /// Has a run end, without waiting for that.
    pub fn stop(&self, run: &LiveRun, by: String) {
        let _step = self.hold_off_exit();
        if !run.claim_stop() {
            return;
        }
        let details = Details {
            by: Some(by),
            ..Details::default()
        };
        let event = run.record().event(EventName::RunStop, Status::Ok, details);
        self.journal.record_or_queue(vec![event]);
        run.request_stop();
    }

    /// Journals the command's status, after everything that its gate has seen.
    pub fn finish(&self, run: &Arc<LiveRun>, status: u8, has_lingering_processes: bool) -> Tally {
        flush_gates(std::slice::from_ref(run));
        let _step = self.hold_off_exit();
        if run.claim_end() {
            self.journal
                .record_or_queue(vec![run.record().end_event(status)]);
            run.set_exit_status(status, has_lingering_processes);
            self.runs.note_end(run);
            // Unsaved, the end is at worst recorded again by the next daemon.
            let _ = run.save();
        }
        run.record().tally
    }

    /// Lets go of a run that is over, and forgets it once its end is reported or nobody is left to report it.
    pub fn clean_up(&self, run: &Arc<LiveRun>) {
        let _step = self.hold_off_exit();
        if run.close_descriptors() {
            self.discard_stored_descriptors(&run.id);
        }
        if !run.has_exit_status() {
            if run.launcher().is_alive() || !run.claim_end() {
                return;
            }
            self.journal
                .record_or_queue(vec![run.record().unreported_end_event()]);
            self.runs.note_end(run);
        }
        run.remove_record();
        self.runs.remove(&run.id);
    }
}
