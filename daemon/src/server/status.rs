//! The state of the daemon, for `wardend status` and for `systemctl status`. Neither waits for the disk for long.

use warden_journal::alerts::{Alert, Concern};
use warden_protocol::text::{self, counted};
use warden_protocol::{RelayStatus, ServiceStatus};
use warden_sys::process;

use crate::caller::Caller;
use crate::parts::Parts;

/// The most bytes of the line that systemd shows.
const MAX_LINE: usize = 1000;

fn phone_error(parts: &Parts) -> Option<String> {
    let of_devices = parts.devices.error.clone();
    of_devices
        .or(parts.phone_config.error())
        .or(parts.web.error())
        .or_else(|| {
            let is_needed = parts
                .devices
                .active()
                .iter()
                .any(|device| device.channel.is_some());
            let is_missing = is_needed && parts.phone_config.settings().relay.is_none();
            is_missing
                .then(|| "a device comes through the relay, and phone.toml has no [relay]".into())
        })
}

fn relay(parts: &Parts) -> Option<RelayStatus> {
    let settings = parts.phone_config.settings();
    settings
        .relay
        .as_ref()
        .map(|relay| parts.relay_health.status(relay))
}

pub fn for_caller(parts: &Parts, caller: &Caller) -> ServiceStatus {
    let alerts = parts.monitor.fresh_alerts();
    let journal_alert = alerts
        .iter()
        .find(|alert| matches!(alert.concern, Concern::Damage | Concern::Journal));
    let (journal, settings) = (parts.journal.summary(), parts.config.settings());
    ServiceStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        mode: parts.mode,
        pid: process::own_id(),
        started: parts.started,
        runs: parts.runs.list(|uid| settings.shows(caller, uid)).len(),
        cards: parts.listing.visible_to(caller).len(),
        journal: text::path(&parts.journal.path),
        journal_entries: journal.entries,
        journal_head: journal.last_hash,
        journal_key: journal.key,
        journal_writable: journal.error.is_none(),
        journal_error: journal.error.or(journal_alert.map(Alert::to_string)),
        alerts: alerts.iter().map(Alert::to_string).collect(),
        policy_error: parts.config.error(),
        policy_hash: settings.hash.clone(),
        halted: parts.lifecycle.halt.notice(),
        devices: parts.devices.shown(|uid| settings.shows(caller, uid)).len(),
        phone_url: parts.web.url(),
        phone_error: phone_error(parts),
        relay: relay(parts),
        notification_errors: parts.web.notification_errors(caller),
    }
}

pub fn line(parts: &Parts) -> String {
    let runs = parts
        .runs
        .all()
        .iter()
        .filter(|run| run.is_active())
        .count();
    let cards = parts.listing.waiting(|_| true).len();
    let mut facts = vec![format!(
        "{}, {} waiting",
        counted(runs, "run"),
        counted(cards, "card")
    )];
    facts.extend(parts.lifecycle.halt.notice());
    if let Some(error) = parts.journal.summary().error {
        facts.push(format!("the journal cannot be written: {error}"));
    }
    let alerts: Vec<_> = parts
        .monitor
        .alerts()
        .iter()
        .map(Alert::to_string)
        .collect();
    if !alerts.is_empty() {
        facts.push(format!("alert: {}", alerts.join("; ")));
    }
    if let Some(error) = parts.config.error() {
        facts.push(format!("the last good policy is in force: {error}"));
    }
    if let Some(error) = phone_error(parts) {
        facts.push(format!("phone: {error}"));
    }
    if let Some(error) = relay(parts).and_then(|relay| relay.error) {
        facts.push(format!("relay: {error}"));
    }
    text::shortened(text::visible(facts.join("; ")), MAX_LINE)
}
