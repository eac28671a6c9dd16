//! Applies the table to one request. It does no I/O.

use anyhow::{Context, Result, anyhow, bail, ensure};
use warden_protocol::phone::Operation;
use warden_protocol::{Mode, Request, text};
use warden_sys::Pid;

use super::table::{DeviceSender, NOT_SERVED, Sender, Via, device_row, row};
use crate::approvers::{Rights, no_such_card};
use crate::caller::{Ancestry, Caller, Transport};

/// What the table needs to know of the daemon.
pub trait Facts {
    fn mode(&self) -> Mode;
    fn daemon_uid(&self) -> u32;
    fn is_auditor(&self, caller: &Caller) -> bool;
    /// `None` unless the run is still going.
    fn run_owner(&self, run: &str) -> Option<u32>;
    fn is_launcher(&self, run: &str, pid: Pid) -> bool;
    fn is_gate(&self, run: &str, pid: Pid) -> bool;
    /// `None`, here and below, unless the card waits for an answer.
    fn reaches(&self, card: &str, users: &[u32]) -> Option<bool>;
    fn rights(&self, card: &str, caller: &Caller) -> Option<Rights>;
}

/// A request that the table allows its sender. Only [`authorize`] makes one, and the handlers take nothing else.
#[must_use]
pub struct Authorized(Request);

impl Authorized {
    pub fn request(&self) -> &Request {
        &self.0
    }

    pub fn into_request(self) -> Request {
        self.0
    }
}

/// The same words for a run that does not exist and for one that is another user's.
pub fn no_such_run(id: &str) -> anyhow::Error {
    anyhow!(
        "no run {} is active; `warden runs` lists them",
        text::visible(id)
    )
}

pub fn is_administrator(caller: &Caller, mode: Mode) -> bool {
    mode == Mode::User || caller.is_root()
}

/// Fails unless this daemon serves the caller at all.
pub fn admit(caller: &Caller, facts: &impl Facts) -> Result<()> {
    ensure!(
        facts.mode() == Mode::System || caller.owns(facts.daemon_uid()),
        "this wardend serves another user"
    );
    Ok(())
}

pub fn authorize(request: Request, caller: &Caller, facts: &impl Facts) -> Result<Authorized> {
    admit(caller, facts)?;
    let (via, sender) = row(&request);
    let is_served = match via {
        Via::Socket => caller.transport == Transport::Socket,
        Via::Bus => caller.transport == Transport::Bus,
        Via::Both | Via::BothWithPolkit(_) => true,
    };
    ensure!(is_served, NOT_SERVED);
    if !matches!(sender, Sender::Gate(_)) {
        ensure_outside_runs(caller)?;
    }
    let pid = caller.peer.pid;
    match sender {
        Sender::Anyone => {}
        Sender::Administrator { error } => ensure!(is_administrator(caller, facts.mode()), error),
        Sender::Auditor => ensure!(
            is_administrator(caller, facts.mode()) || facts.is_auditor(caller),
            "this needs root, or an account among the policy's auditors"
        ),
        Sender::RunOwner(run) => {
            let is_owner = facts.run_owner(run).is_some_and(|owner| caller.owns(owner));
            ensure!(is_owner, no_such_run(run));
        }
        Sender::Launcher(run) => ensure!(
            facts.is_launcher(run, pid),
            "only its launcher can report on a run"
        ),
        Sender::Gate(run) => ensure!(facts.is_gate(run, pid), "you are not the gate of that run"),
        Sender::Approver { card, answer } => {
            let rights = facts
                .rights(card, caller)
                .ok_or_else(|| no_such_card(card))?;
            rights.ensure_may_answer(card, answer)?;
        }
        Sender::Nobody { error } => bail!(error),
    }
    Ok(Authorized(request))
}

/// A gate lets no run connect to the daemon. This is the second line of defence.
pub fn ensure_outside_runs(caller: &Caller) -> Result<()> {
    match caller.ancestry {
        Ancestry::OutsideRuns => Ok(()),
        Ancestry::InsideRun => bail!("this cannot be done from inside a run"),
        Ancestry::Unknown => bail!("your process is not visible to wardend"),
    }
}

/// For a paired device that answers for `users`, and whose signature has been verified.
pub fn authorize_device(operation: &Operation, users: &[u32], facts: &impl Facts) -> Result<()> {
    match device_row(operation) {
        DeviceSender::AnyDevice => {}
        DeviceSender::OfRunOwner(run) => {
            let is_its_own = facts
                .run_owner(run)
                .is_some_and(|owner| users.contains(&owner));
            ensure!(is_its_own, no_such_run(run));
        }
        DeviceSender::OfOwnerOrReviewer(card) => {
            let is_shown = facts
                .reaches(card, users)
                .context("the card is no longer waiting")?;
            ensure!(is_shown, "the card is another user's");
        }
    }
    Ok(())
}
