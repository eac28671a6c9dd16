//! What each request with a single reply does, whether it came over the socket or the bus.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use warden_protocol::{Details, Event, EventName, NO_RUN, Reply, Request, Status};

use super::{metrics, reload, status};
use crate::access::{Authorized, no_such_run};
use crate::approvers::no_such_card;
use crate::caller::{Caller, sanitize};
use crate::devices::Paired;
use crate::journal::record_note;
use crate::parts::Parts;
use crate::runs::{LiveRun, flush_gates};

/// The keeper gives processes two seconds to end by themselves.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub fn find_run(parts: &Parts, id: &str) -> Result<Arc<LiveRun>> {
    parts.runs.get(id).ok_or_else(|| no_such_run(id))
}

/// Puts all that the caller's runs have done so far on disk.
pub fn flush(parts: &Parts, caller: &Caller) -> Result<()> {
    let settings = parts.config.settings();
    flush_gates(&parts.runs.of_users(|uid| settings.shows(caller, uid)));
    parts.journal.sync()
}

fn record_switch(parts: &Parts, caller: &Caller, name: EventName, reason: Option<String>) {
    let details = Details {
        by: Some(caller.describe()),
        reason,
        ..Details::default()
    };
    parts.journal.record_or_queue(vec![
        Event::now(name, Status::Ok, details).of_user(caller.peer.uid),
    ]);
}

/// Gives the ids of the runs, once they have ended.
fn halt(parts: &Parts, caller: &Caller, reason: Option<String>) -> Result<Vec<String>> {
    let reason = reason.map(sanitize);
    let why = reason
        .as_ref()
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    let saved = parts.lifecycle.halt.set(Some(format!(
        "all agents were halted at {:.0}{why}",
        jiff::Timestamp::now()
    )));
    record_switch(parts, caller, EventName::Halt, reason);
    let mut runs = parts.runs.all();
    runs.retain(|run| !run.is_over());
    for run in &runs {
        parts.lifecycle.stop(run, caller.describe());
    }
    for run in &runs {
        ensure!(
            run.wait_until_over(STOP_TIMEOUT),
            "run {} has not ended yet",
            run.id
        );
    }
    saved?;
    Ok(runs.iter().map(|run| run.id.clone()).collect())
}

pub fn handle(parts: &Parts, caller: &Caller, request: Authorized) -> Result<Reply> {
    let (uid, settings) = (caller.peer.uid, parts.config.settings());
    let reply = match request.into_request() {
        Request::SystemPolicy => Reply::SystemPolicy(settings.system.clone()),
        Request::Runs => Reply::Runs(parts.runs.list(|owner| settings.shows(caller, owner))),
        Request::Finish {
            run,
            status,
            lingering,
        } => {
            let run = find_run(parts, &run)?;
            Reply::Finished(parts.lifecycle.finish(&run, status, lingering))
        }
        Request::Present { run } => {
            find_run(parts, &run)?.set_away(false);
            Reply::Done
        }
        Request::Stop { run } => {
            let run = find_run(parts, &run)?;
            parts.lifecycle.stop(&run, caller.describe());
            ensure!(
                run.wait_until_over(STOP_TIMEOUT),
                "the run has not ended yet"
            );
            Reply::Done
        }

        Request::Cards => Reply::Cards(parts.listing.visible_to(caller)),
        Request::Answer {
            card: typed,
            answer,
            message,
        } => {
            let card = parts
                .listing
                .find(&typed)
                .ok_or_else(|| no_such_card(&typed))?;
            let card =
                parts
                    .answers
                    .answer_for_caller(caller, &card.id, answer, message.as_deref())?;
            Reply::Answered {
                delivered: card.waiting,
                card: Box::new(card),
            }
        }
        Request::Post {
            question,
            timeout_seconds,
        } => {
            let timeout = Duration::from_secs(timeout_seconds);
            let outcome = parts.questions.ask(NO_RUN, uid, None, *question, timeout);
            Reply::Settled(outcome.context("the card was not raised")?)
        }
        Request::Collect { key, card } => {
            Reply::Settled(parts.questions.collect(uid, &key, card.as_deref())?)
        }

        Request::Status => Reply::Status(Box::new(status::for_caller(parts, caller))),
        Request::Reload => reload::reload(parts, caller),
        Request::Acknowledge => Reply::Acknowledged(parts.monitor.acknowledge(caller)?),
        Request::Metrics => {
            Reply::Metrics(metrics::render(parts, &status::for_caller(parts, caller)))
        }
        Request::Halt { reason } => Reply::Halted(halt(parts, caller, reason)?),
        Request::LiftHalt => {
            record_switch(parts, caller, EventName::HaltLifted, None);
            parts.lifecycle.halt.set(None)?;
            Reply::Done
        }
        Request::RotateKey => Reply::KeyRotated(parts.journal.rotate_key(&caller.describe())?),
        Request::Flush => {
            flush(parts, caller)?;
            Reply::Done
        }
        Request::Note(note) => {
            // A hook refuses what cannot be recorded, so this stops the agents that have only a hook.
            if note.event == EventName::Check {
                parts.lifecycle.halt.ensure_lifted()?;
            }
            record_note(&parts.journal, caller, *note)?;
            Reply::Done
        }

        Request::Pair { uids, direct } => parts.pairing.open(caller, uids, direct)?,
        Request::Claim => Reply::Claim(parts.offers.made_by(caller.peer.pid)?.claim),
        Request::Confirm { name } => match parts.pairing.confirm(caller, name.as_deref())? {
            Some(device) => Reply::Device(device),
            None => Reply::Done,
        },
        Request::Devices => Reply::Devices(
            parts
                .devices
                .shown(|uid| settings.shows(caller, uid))
                .iter()
                .map(Paired::listed)
                .collect(),
        ),
        Request::Rename { device, name } => {
            let key = parts.devices.managed_by(caller, &device)?.key;
            Reply::Device(parts.devices.rename(&key, &name, caller.describe())?)
        }
        Request::Revoke { device } => {
            let key = parts.devices.managed_by(caller, &device)?.key;
            Reply::Device(parts.devices.revoke(&key, caller.describe())?)
        }

        // These need the connection that they came over, and are served by `socket.rs` or the bus.
        Request::Launch { .. }
        | Request::Attach { .. }
        | Request::Watch { .. }
        | Request::Ask { .. }
        | Request::Elevate { .. }
        | Request::Query(_)
        | Request::Summary { .. }
        | Request::Recall(_)
        | Request::History { .. }
        | Request::Connect { .. }
        | Request::Control(_)
        | Request::Verify
        | Request::Check(_)
        | Request::Consult(_) => bail!("that request is not served here"),
    };
    Ok(reply)
}
