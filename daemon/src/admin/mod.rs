//! The commands that are clients of the running daemon.

mod app;
mod devices;
mod halt;
mod metrics;
mod pair;
mod relay_setup;

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::json;
use warden_journal::alerts::{self, Alerts};
use warden_protocol::places::UserFolders;
use warden_protocol::{Client, Mode, Reply, Request, daemon, exit, unexpected};

pub use self::app::app;
pub use self::devices::devices;
pub use self::halt::{halt, lift_halt};
pub use self::metrics::metrics;
pub use self::pair::pair;
use crate::config::Settings;
use crate::util::log;

/// The status of a daemon that is not running, as `systemctl status` gives it.
const NOT_RUNNING: u8 = 3;

fn print_alerts(alerts: &[String]) -> Result<()> {
    let mut out = stdout().lock();
    for alert in alerts {
        writeln!(out, "alert:   {alert}")?;
    }
    if !alerts.is_empty() {
        writeln!(out, "         {}", alerts::ADVICE)?;
    }
    Ok(())
}

pub fn status(as_json: bool) -> Result<u8> {
    let mut client = match Client::find() {
        Ok(Some(client)) => client,
        absent => {
            let (mode, problem) = match absent {
                Err(error) => (Mode::System, error.to_string()),
                Ok(_) => (
                    Mode::User,
                    "not running; `warden run` starts one of your own when it is needed".into(),
                ),
            };
            let alerts = match mode {
                Mode::User => Alerts::at_rest(&UserFolders::find()?.state),
                Mode::System => Vec::new(),
            };
            if as_json {
                writeln!(
                    stdout(),
                    "{}",
                    json!({ "running": false, "mode": mode, "alerts": alerts })
                )?;
            } else {
                print_alerts(&alerts)?;
            }
            log(problem);
            return Ok(NOT_RUNNING);
        }
    };
    let Reply::Status(status) = client.request(&Request::Status)? else {
        return Err(unexpected().into());
    };
    let exit_status = if status.problems().is_empty() {
        0
    } else {
        exit::FAILURE
    };
    let mut out = stdout().lock();
    if as_json {
        let mut document = serde_json::to_value(&status)?;
        document["running"] = true.into();
        document["problems"] = status.problems().into();
        writeln!(out, "{document}")?;
        return Ok(exit_status);
    }
    let mode = if status.mode == Mode::System {
        "system"
    } else {
        "user"
    };
    writeln!(
        out,
        "wardend {} in {mode} mode, pid {}, since {:.0}",
        status.version, status.pid, status.started
    )?;
    writeln!(
        out,
        "runs:    {}\ncards:   {} waiting",
        status.runs, status.cards
    )?;
    writeln!(
        out,
        "journal: {} entries in {}",
        status.journal_entries, status.journal
    )?;
    if !status.journal_writable
        && let Some(error) = &status.journal_error
    {
        writeln!(
            out,
            "         cannot be written, so nothing starts: {error}"
        )?;
    }
    if let Some(notice) = &status.halted {
        writeln!(out, "halted:  {notice}")?;
    }
    if let Some(error) = &status.policy_error {
        writeln!(out, "policy:  the last good one is in force: {error}")?;
    }
    if status.devices > 0 || status.phone_url.is_some() {
        let place = status
            .phone_url
            .map(|url| format!(", at {url}"))
            .unwrap_or_default();
        writeln!(out, "phone:   {} paired{place}", status.devices)?;
    }
    if let Some(error) = &status.phone_error {
        writeln!(out, "phone:   {error}")?;
    }
    if let Some(relay) = &status.relay {
        writeln!(
            out,
            "relay:   {}, {} of {} messages sent today",
            relay.server, relay.messages_today, relay.daily_messages
        )?;
        if let Some(error) = &relay.error {
            writeln!(out, "         {error}")?;
        }
    }
    for failure in &status.notification_errors {
        writeln!(out, "notify:  failed, {failure}")?;
    }
    print_alerts(&status.alerts)?;
    Ok(exit_status)
}

pub fn acknowledge(as_json: bool) -> Result<u8> {
    let Reply::Acknowledged(done) = daemon::connect()?.request(&Request::Acknowledge)? else {
        return Err(unexpected().into());
    };
    if as_json {
        writeln!(stdout(), "{}", serde_json::to_value(&done)?)?;
        return Ok(0);
    }
    if done.alerts.is_empty() {
        log("there is no alert, and the journal verifies");
    }
    for alert in &done.alerts {
        log(format_args!("acknowledged: {alert}"));
    }
    if let Some(folder) = &done.set_aside {
        log(format_args!(
            "the journal starts afresh. Read the damaged one with `warden audit query --path {folder}/journal.jsonl`"
        ));
    }
    Ok(0)
}

pub fn rotate_key(as_json: bool) -> Result<u8> {
    let Reply::KeyRotated(key) = daemon::connect()?.request(&Request::RotateKey)? else {
        return Err(unexpected().into());
    };
    if as_json {
        writeln!(stdout(), "{}", json!({ "key": key }))?;
    } else {
        log(format_args!("the journal is now signed by {key}"));
    }
    Ok(0)
}

pub fn reload(as_json: bool) -> Result<u8> {
    let (runs, failures) = match Client::find()? {
        Some(mut client) => match client.request(&Request::Reload)? {
            Reply::Reloaded { runs, failures } => (runs, failures),
            _ => return Err(unexpected().into()),
        },
        None => match Settings::read(Mode::User) {
            Ok(_) => (0, Vec::new()),
            Err(error) => (0, vec![format!("{error:#}")]),
        },
    };
    if as_json {
        writeln!(
            stdout(),
            "{}",
            json!({ "reloaded": failures.is_empty(), "runs": runs, "errors": failures })
        )?;
    }
    for failure in &failures {
        log(format_args!("kept the last good policy: {failure}"));
    }
    if failures.is_empty() && !as_json {
        log(format_args!(
            "reloaded the policy; live runs updated: {runs}"
        ));
    }
    Ok(if failures.is_empty() {
        0
    } else {
        exit::FAILURE
    })
}
