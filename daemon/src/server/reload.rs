//! Reads the policy and the phone's settings again, and has gates do so.

use warden_protocol::{Details, Event, EventName, Reply, Status, ToGate};

use crate::access::is_administrator;
use crate::caller::{Caller, Transport};
use crate::config::Settings;
use crate::parts::Parts;
use crate::phone::read_phone_settings;
use crate::runs::call_gates;

/// An administrator reloads the daemon's own files, and with them every run. So does a caller on the bus, whom
/// polkit has allowed that. Anyone else reloads only their own runs.
pub fn reload(parts: &Parts, caller: &Caller) -> Reply {
    let reloads_all = is_administrator(caller, parts.mode) || caller.transport == Transport::Bus;
    let mut failures = Vec::new();
    if reloads_all {
        match parts.config.reload(Settings::read(parts.mode)) {
            Ok(()) => parts.journal.set_limits(&parts.config.settings()),
            Err(error) => failures.push(format!("{error:#}")),
        }
        if let Err(error) = parts.phone_config.reload(read_phone_settings(parts.mode)) {
            failures.push(format!("{error:#}"));
        }
    }
    let settings = parts.config.settings();
    let runs = parts.runs.of_users(|uid| reloads_all || caller.owns(uid));
    let responses = call_gates(&runs, |ticket| ToGate::Reload {
        ticket,
        system: settings.system.clone(),
    });
    failures.extend(responses.failures);
    failures.dedup();

    let status = if failures.is_empty() {
        Status::Ok
    } else {
        Status::Failed
    };
    let details = Details {
        by: Some(caller.describe()),
        reason: failures.first().cloned(),
        ..Details::default()
    };
    let event = Event::now(EventName::PolicyReload, status, details).of_user(caller.peer.uid);
    parts.journal.record_or_queue(vec![event]);
    Reply::Reloaded {
        runs: responses.successes,
        failures,
    }
}
