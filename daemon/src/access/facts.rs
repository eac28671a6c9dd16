//! The facts of the running daemon.

use std::sync::Arc;

use warden_protocol::Mode;
use warden_sys::Pid;

use super::check::Facts;
use crate::approvers::Rights;
use crate::caller::{Caller, own_uid};
use crate::cards::{Audience, Listing};
use crate::runs::Runs;

pub struct LiveFacts {
    pub mode: Mode,
    pub runs: Arc<Runs>,
    pub listing: Arc<Listing>,
    pub audience: Arc<Audience>,
}

impl Facts for LiveFacts {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn daemon_uid(&self) -> u32 {
        own_uid()
    }

    fn run_owner(&self, run: &str) -> Option<u32> {
        self.runs
            .get(run)
            .filter(|run| !run.is_over())
            .map(|run| run.uid)
    }

    fn is_launcher(&self, run: &str, pid: Pid) -> bool {
        self.runs.get(run).is_some_and(|run| run.launcher().is(pid))
    }

    fn is_gate(&self, run: &str, pid: Pid) -> bool {
        self.runs.get(run).is_some_and(|run| run.gate().is(pid))
    }

    fn is_auditor(&self, caller: &Caller) -> bool {
        self.listing.config.settings().is_auditor(caller)
    }

    fn reaches(&self, card: &str, users: &[u32]) -> Option<bool> {
        self.listing
            .find(card)
            .map(|card| self.audience.reaches(users, &card))
    }

    fn rights(&self, card: &str, caller: &Caller) -> Option<Rights> {
        self.listing
            .find(card)
            .map(|card| self.audience.rights(caller, &card))
    }
}
