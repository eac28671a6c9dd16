//! How a run outlives its daemon and its gate.
//!
//! While anyone holds a run's listener its calls wait, and while anyone holds its lifeline its keeper
//! lets it live. The daemon holds both, and systemd holds them for the next daemon.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use warden_protocol::{Details, EventName, Orders, Status, Task, ToGate};
use warden_sys::{manager, process, procfs};

use crate::log;
use crate::recruits::Recruit;
use crate::runs::{Live, Record};
use crate::state::Daemon;

/// After this many gates in a row have died before they attached, the run is ended.
const MAX_FAILED_GATES: u32 = 5;

/// The descriptors that keep a run going.
pub struct Kit {
    pub listener: OwnedFd,
    /// Writing to it stops the run. When its last copy closes, the keeper kills the run.
    pub lifeline: OwnedFd,
    pub setup: OwnedFd,
    pub notes: OwnedFd,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Listener,
    Lifeline,
    Setup,
    Notes,
}

impl Part {
    /// Which part a descriptor is, by its link in `/proc`: systemd hands them back in any order.
    pub fn of(fd: &OwnedFd) -> Option<Self> {
        let link = procfs::link(process::own_id(), &format!("fd/{}", fd.as_raw_fd())).ok()?;
        let kinds = [
            ("anon_inode:seccomp", Self::Listener),
            ("socket:", Self::Lifeline),
            ("/memfd:warden-setup ", Self::Setup),
            ("/memfd:warden-notes ", Self::Notes),
        ];
        kinds
            .into_iter()
            .find(|(start, _)| link.starts_with(start.as_bytes()))
            .map(|(_, part)| part)
    }
}

fn assemble(mut parts: HashMap<Part, OwnedFd>) -> Option<Kit> {
    Some(Kit {
        listener: parts.remove(&Part::Listener)?,
        lifeline: parts.remove(&Part::Lifeline)?,
        setup: parts.remove(&Part::Setup)?,
        notes: parts.remove(&Part::Notes)?,
    })
}

impl Daemon {
    /// Has systemd let go of a run's descriptors.
    pub fn release(&self, id: &str) {
        if self.is_unit {
            manager::discard(id);
        }
    }

    /// Takes over the runs of the daemon before this one. Their gates will attach again.
    pub fn restore_runs(&self, stored: Vec<(String, OwnedFd)>) -> Result<()> {
        let mut parts: HashMap<String, HashMap<Part, OwnedFd>> = HashMap::new();
        for (id, fd) in stored {
            parts
                .entry(id)
                .or_default()
                .extend(Part::of(&fd).map(|part| (part, fd)));
        }
        let mut state = self.lock();
        for record in self.kept_runs.all::<Record>()? {
            let id = record.run.id.clone();
            let mut live = Live::new(record, parts.remove(&id).and_then(assemble));
            live.is_inherited = true;
            // A run that could no longer be stopped is not kept alive.
            if live.kit.is_none() {
                self.release(&id);
            }
            state
                .rules
                .system
                .iter()
                .for_each(|system| live.link.post(ToGate::System(system.clone())));
            state.runs.insert(id, live);
        }
        parts.keys().for_each(|unrecorded| self.release(unrecorded));
        Ok(())
    }

    /// Sends the gate on record its orders. If it does not get them, it exits and is replaced.
    pub fn post_gate(&self, id: &str, recruit: &Recruit) {
        let state = self.lock();
        let Some(Live {
            record,
            kit: Some(kit),
            ..
        }) = state.runs.get(id)
        else {
            return;
        };
        let (kit, system) = (
            Arc::clone(kit),
            state.rules.system.clone().unwrap_or_default(),
        );
        let task = Task::Guard {
            run: id.into(),
            keeper: record.keeper.pid,
        };
        let orders = Orders {
            account: record.account.clone(),
            system,
            task,
        };
        drop(state);
        let _ = recruit.order(
            &orders,
            &[&kit.listener, &kit.setup, &kit.notes].map(AsFd::as_fd),
        );
    }

    fn replace_gate(&self, id: &str) -> Result<()> {
        let recruit = self.recruiter.take();
        let mut state = self.lock();
        let Some(live) = state.runs.get_mut(id) else {
            return Ok(());
        };
        live.link.is_awaited = false;
        let (recruit, dead) = (recruit?, live.record.gate.pid);
        (live.record.gate, live.record.run.gate_pid) =
            (recruit.identity, Some(recruit.identity.pid));
        self.save(&live.record)?;
        let reason = Some(format!("gate {dead} died; its last entries may be missing"));
        let details = Details {
            reason,
            pid: Some(recruit.identity.pid),
            ..Details::default()
        };
        self.record_fact(live.event(EventName::GateReplaced, Status::Ok, details));
        drop(state);
        self.post_gate(id, &recruit);
        Ok(())
    }

    /// Replaces each gate that has died, or else ends its run.
    pub fn tend_gates(self: &Arc<Self>) {
        for (id, live) in &mut self.lock().runs {
            if !(live.is_over
                || live.link.is_attached()
                || live.link.is_awaited
                || live.record.gate.is_alive())
            {
                live.link.failures += 1;
                let (daemon, id) = (Arc::clone(self), id.clone());
                let replace = move || {
                    if let Err(error) = daemon.replace_gate(&id) {
                        log(format_args!(
                            "cannot replace the gate of run {id}: {error:#}"
                        ));
                    }
                };
                let goes_on = live.kit.is_some()
                    && live.link.failures <= MAX_FAILED_GATES
                    && live.record.keeper.is_alive();
                live.link.is_awaited =
                    goes_on && std::thread::Builder::new().spawn(replace).is_ok();
                live.is_over = !goes_on;
                self.changed.notify_all();
            }
            if live.is_over && live.kit.take().is_some() {
                self.release(id);
            }
        }
    }
}
