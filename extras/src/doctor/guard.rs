//! The collector that reads warden itself.

use serde_json::{Value, json};
use warden_client::journal::pending_alerts;
use warden_client::kernel;
use warden_doctor::Machine;
use warden_doctor::collectors::Found;
use warden_journal::alerts;
use warden_protocol::{Client, Mode, Reply, Request, places};

pub fn guard(_: &Machine) -> Found {
    let mode = if places::system_service_installed() {
        Mode::System
    } else {
        Mode::User
    };
    let landlock = kernel::check_tracing(mode).and_then(|()| kernel::landlock_abi());
    let mut client = Client::find();
    let mut ask = |request: Request| client.as_mut().ok()?.as_mut()?.request(&request).ok();
    let status = if let Some(Reply::Status(status)) = ask(Request::Status) {
        json!(status)
    } else {
        Value::Null
    };
    let devices = if let Some(Reply::Devices(devices)) = ask(Request::Devices) {
        Some(devices.len())
    } else {
        None
    };
    let unwritable = match &status["journal_error"] {
        Value::String(error) if status["journal_writable"] == false => {
            Some(format!("the journal cannot be written: {error}"))
        }
        _ => None,
    };
    let alerts = pending_alerts().unwrap_or_default();
    let alert = (!alerts.is_empty()).then(|| format!("{}; {}", alerts.join("; "), alerts::ADVICE));
    let fault = landlock
        .as_ref()
        .err()
        .map(|error| format!("{error:#}"))
        .or(client.err().map(|error| error.to_string()))
        .or(unwritable)
        .or(alert);
    Ok(Some(
        json!({ "landlock_abi": landlock.ok(), "mode": mode, "service": status, "devices": devices, "fault": fault }),
    ))
}
