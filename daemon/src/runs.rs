//! The life of a run, from its launch to its last process.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};
use warden_protocol::{
    Account, Details, Event, EventName, Launch, Mode, Powers, Reply, Run, Status, Tally, ToGate,
    Way, text,
};
use warden_sys::{Pid, manager, procfs, socket};

use crate::caller::Caller;
use crate::gates::GateLink;
use crate::quota;
use crate::state::{Daemon, State, new_id};
use crate::succession::{Kit, Part};

/// The keeper gives processes two seconds to end by themselves.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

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
            .map(|process| Self {
                pid,
                started: process.started,
            })
    }

    pub fn is_alive(self) -> bool {
        Self::of(self.pid) == Some(self)
    }
}

/// What is kept in a file for as long as the run lasts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub run: Run,
    pub account: Account,
    pub launcher: Identity,
    pub keeper: Identity,
    pub gate: Identity,
    #[serde(default)]
    pub tally: Tally,
    #[serde(default)]
    powers: Powers,
}

pub struct Live {
    pub record: Record,
    pub link: GateLink,
    /// In system mode, until the run is over.
    pub kit: Option<Arc<Kit>>,
    /// The command has exited and left no process behind.
    is_empty: bool,
    is_stopping: bool,
    /// It began under an earlier daemon.
    pub is_inherited: bool,
    /// The gate has reported the end, or has died and will not be replaced.
    pub is_over: bool,
}

pub type Runs = BTreeMap<String, Live>;

impl Live {
    pub fn new(record: Record, kit: Option<Kit>) -> Self {
        let (link, kit) = (GateLink::default(), kit.map(Arc::new));
        Self {
            record,
            link,
            kit,
            is_empty: false,
            is_stopping: false,
            is_inherited: false,
            is_over: false,
        }
    }

    pub fn is_active(&self) -> bool {
        !self.is_over && !self.is_empty
    }

    pub fn is_launched_by(&self, caller: &Caller) -> bool {
        self.record.launcher.pid == caller.peer.pid && self.record.launcher.is_alive()
    }

    /// Whether its launcher is there to show a card.
    pub fn has_terminal(&self) -> bool {
        self.record.run.launch.terminal
            && self.record.run.exit_status.is_none()
            && self.record.launcher.is_alive()
    }

    pub fn event(&self, name: EventName, status: Status, details: Details) -> Vec<Event> {
        vec![Event::now(name, status, details).of_run(&self.record.run.id, self.record.run.uid)]
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        match &self.kit {
            Some(kit) => {
                _ = rustix::net::send(
                    &kit.lifeline,
                    b"s",
                    SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
                )
            }
            None => self.link.post(ToGate::Stop),
        }
    }
}

fn cleaned(launch: Launch) -> Launch {
    let clean = |claim: String| text::shortened(text::visible(claim), 2 * text::MAX_SHOWN);
    Launch {
        command: clean(launch.command),
        folder: clean(launch.folder),
        workspace: launch.workspace.map(clean),
        state_home: launch.state_home.map(clean),
        ..launch
    }
}

/// What a run's end repeats of its start, which may have been pruned by then.
fn whereabouts(launch: &Launch) -> Details {
    Details {
        folder: Some(launch.folder.clone()),
        workspace: launch.workspace.clone(),
        state_home: launch.state_home.clone(),
        reason: launch.manner().map(Into::into),
        ..Details::default()
    }
}

fn ensure_room(state: &State, uid: u32) -> Result<()> {
    let is_counted = |live: &&Live| live.record.run.uid == uid && live.is_active();
    let (count, limit) = (
        state.runs.values().filter(is_counted).count(),
        state.rules.limits.runs,
    );
    // A run that says it has ended may linger, but not without bound.
    let listed = state
        .runs
        .values()
        .filter(|live| live.record.run.uid == uid)
        .count();
    ensure!(
        count < limit && listed < limit.saturating_mul(2).max(16),
        "you have reached your limit of {limit} runs at once ([limits] runs)"
    );
    Ok(())
}

impl Daemon {
    pub fn save(&self, record: &Record) -> Result<()> {
        self.kept_runs
            .put(&record.run.id, record)
            .context("cannot record the run")
    }

    fn launched(&self, state: &State, Record { run, powers, .. }: &Record) -> Reply {
        let approvers = &state.rules.approvers;
        let elsewhere = || {
            format!(
                "cards are not answered on this terminal, but by: {}.",
                approvers.names()
            )
        };
        let notices = [
            (run.launch.terminal && !approvers.allow(Way::Terminal)).then(elsewhere),
            self.recorder
                .is_share_spent(run.uid)
                .then(|| format!("{}.", quota::NOTICE)),
        ];
        Reply::Launched {
            run: run.id.clone(),
            notices: notices.into_iter().flatten().collect(),
            powers: *powers,
        }
    }

    pub fn launch(
        &self,
        caller: &Caller,
        launch: Launch,
        own_gate: Option<Pid>,
        descriptors: [OwnedFd; 3],
    ) -> Result<Reply> {
        // Another sort of file could block whoever reads it.
        let parts = descriptors.each_ref().map(Part::of);
        let is_whole = parts == [Part::Listener, Part::Lifeline, Part::Setup].map(Some);
        ensure!(
            is_whole && rustix::fs::fcntl_get_seals(&descriptors[2]).is_ok(),
            "a launch must carry a listener, a lifeline and a setup"
        );
        let ([listener, lifeline, setup], uid) = (descriptors, caller.peer.uid);
        let launcher =
            Identity::of(caller.peer.pid).context("the launcher is not visible to wardend")?;
        let keeper = Some(socket::peer(&lifeline)?).filter(|keeper| keeper.uid == uid);
        let keeper = Identity::of(keeper.context("the run belongs to another user")?.pid)
            .context("the run has ended")?;

        let state = self.lock();
        // The daemon before this one registered it, and went away before it could say so.
        if let Some(live) = state
            .runs
            .values()
            .find(|live| live.record.keeper == keeper)
        {
            return Ok(self.launched(&state, &live.record));
        }
        ensure_room(&state, uid)?;
        drop(state);
        let (gate, recruit, kit) = match self.mode {
            Mode::System => {
                let (recruit, notes) = (self.recruiter.take()?, warden_sys::ledger::create()?);
                (
                    recruit.identity,
                    Some(recruit),
                    Some(Kit {
                        listener,
                        lifeline,
                        setup,
                        notes,
                    }),
                )
            }
            Mode::User => (
                own_gate
                    .and_then(Identity::of)
                    .context("a user's run must bring its own gate")?,
                None,
                None,
            ),
        };
        let (id, launch) = (new_id()?, cleaned(launch));
        let details = Details {
            what: Some(launch.command.clone()),
            folder: Some(launch.folder.clone()),
            workspace: launch.workspace.clone(),
            state_home: launch.state_home.clone(),
            pid: Some(launcher.pid),
            reason: launch.manner().map(Into::into),
            ..Details::default()
        };
        let run = Run {
            id: id.clone(),
            uid,
            started: Timestamp::now(),
            launcher_pid: launcher.pid,
            gate_pid: Some(gate.pid),
            exit_status: None,
            launch,
        };
        let powers = recruit
            .as_ref()
            .map(|recruit| recruit.powers)
            .unwrap_or_default();
        let live = Live::new(
            Record {
                powers,
                run,
                account: caller.account(),
                launcher,
                keeper,
                gate,
                tally: Tally::default(),
            },
            kit,
        );

        let mut state = self.lock();
        ensure_room(&state, uid)?;
        ensure!(
            !state.runs.contains_key(&id),
            "the run's id is taken; try again"
        );
        self.record(live.event(EventName::RunStart, Status::Ok, details))?;
        if let Some(kit) = live.kit.as_ref().filter(|_| self.is_unit) {
            let descriptors =
                [&kit.listener, &kit.lifeline, &kit.setup, &kit.notes].map(AsFd::as_fd);
            manager::store(&id, &descriptors)
                .context("systemd does not take the run's descriptors")?;
        }
        self.save(&live.record).inspect_err(|_| self.release(&id))?;
        let reply = self.launched(&state, &live.record);
        state.runs.insert(id.clone(), live);
        drop(state);
        recruit
            .into_iter()
            .for_each(|recruit| self.post_gate(&id, &recruit));
        Ok(reply)
    }

    /// Journals the command's status, after everything that its gate has seen.
    pub fn finish(&self, caller: &Caller, id: &str, status: u8, lingering: bool) -> Result<Tally> {
        self.call_gates(
            |run| run.id == id && run.launcher_pid == caller.peer.pid,
            |ticket| ToGate::Flush { ticket },
        );
        let mut state = self.lock();
        let live = state
            .runs
            .get_mut(id)
            .filter(|live| live.is_launched_by(caller));
        let live = live.context("only its launcher can finish a run")?;
        if live.record.run.exit_status.is_some() {
            return Ok(live.record.tally);
        }
        (live.record.run.exit_status, live.is_empty) = (Some(status), !lingering);
        let details = Details {
            exit_status: Some(status),
            ..whereabouts(&live.record.run.launch)
        };
        let outcome = if status == 0 {
            Status::Ok
        } else {
            Status::Failed
        };
        self.record_fact(live.event(EventName::RunEnd, outcome, details));
        // Unsaved, the end is at worst recorded again by the next daemon.
        let _ = self.save(&live.record);
        Ok(live.record.tally)
    }

    pub fn count(&self, runs: &mut Runs, id: &str, add: impl FnOnce(&mut Tally)) {
        if let Some(live) = runs.get_mut(id) {
            add(&mut live.record.tally);
            let _ = self.save(&live.record);
        }
    }

    pub fn runs(&self, caller: &Caller) -> Vec<Run> {
        let state = self.lock();
        let active = state
            .runs
            .values()
            .filter(|live| live.is_active() && caller.owns(live.record.run.uid));
        let mut runs: Vec<Run> = active.map(|live| live.record.run.clone()).collect();
        runs.sort_by_key(|run| run.started);
        runs
    }

    /// Has a run end, without waiting for that.
    pub fn begin_stop(&self, id: &str, may_stop: impl Fn(u32) -> bool, by: String) -> Result<()> {
        let mut state = self.lock();
        let live = state
            .runs
            .get_mut(id)
            .filter(|live| !live.is_over && may_stop(live.record.run.uid));
        let live = live.with_context(|| {
            format!(
                "no run {} is active; `warden runs` lists them",
                text::visible(id)
            )
        })?;
        if !live.is_stopping {
            self.record_fact(live.event(
                EventName::RunStop,
                Status::Ok,
                Details {
                    by: Some(by),
                    ..Details::default()
                },
            ));
            live.stop();
        }
        Ok(())
    }

    pub fn stop(&self, caller: &Caller, id: &str) -> Result<()> {
        self.begin_stop(id, |uid| caller.owns(uid), caller.describe())?;
        let is_gone = |runs: &Runs| runs.get(id).is_none_or(|live| live.is_over);
        ensure!(
            is_gone(&self.wait(STOP_TIMEOUT, |state| is_gone(&state.runs)).runs),
            "the run has not ended yet"
        );
        Ok(())
    }

    /// Forgets the runs that are over and reported, or that nobody is left to report.
    pub fn forget_ended_runs(&self) {
        let is_done = |live: &&Live| {
            live.is_over
                && (live.record.run.exit_status.is_some() || !live.record.launcher.is_alive())
        };
        let mut state = self.lock();
        let done: Vec<String> = state
            .runs
            .values()
            .filter(is_done)
            .map(|live| live.record.run.id.clone())
            .collect();
        for live in done.iter().filter_map(|id| state.runs.remove(id)) {
            if live.record.run.exit_status.is_none() {
                let details = Details {
                    reason: Some("its launcher ended without a report".into()),
                    ..whereabouts(&live.record.run.launch)
                };
                self.record_fact(live.event(EventName::RunEnd, Status::Failed, details));
            }
            self.release(&live.record.run.id);
            let _ = self.kept_runs.remove(&live.record.run.id);
        }
        self.drop_receipts(&mut state);
    }
}
