//! The commands that are clients of the running daemon.

mod devices;
mod pair;

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::json;
use warden_protocol::{Client, Mode, Reply, Request, exit, unexpected};

pub use self::devices::devices;
pub use self::pair::pair;
use crate::{log, rules};

/// The status of a daemon that is not running, as `systemctl status` gives it.
const NOT_RUNNING: u8 = 3;

pub fn status(as_json: bool) -> Result<u8> {
    let mut client = match Client::find() {
        Ok(Some(client)) => client,
        absent => {
            let (mode, problem) = match absent {
                Err(error) => (Mode::System, error.to_string()),
                Ok(_) => {
                    (Mode::User, "not running; `warden run` starts one of your own when it is needed".into())
                }
            };
            if as_json {
                writeln!(stdout(), "{}", json!({ "running": false, "mode": mode }))?;
            }
            log(problem);
            return Ok(NOT_RUNNING);
        }
    };
    let Reply::Status(status) = client.request(&Request::Status)? else { return Err(unexpected().into()) };
    let mut out = stdout().lock();
    if as_json {
        let mut document = serde_json::to_value(&status)?;
        document["running"] = true.into();
        writeln!(out, "{document}")?;
        return Ok(0);
    }
    let mode = if status.mode == Mode::System { "system" } else { "user" };
    writeln!(
        out,
        "wardend {} in {mode} mode, pid {}, since {:.0}",
        status.version, status.pid, status.started
    )?;
    writeln!(out, "runs:    {}\ncards:   {} waiting", status.runs, status.cards)?;
    writeln!(out, "journal: {} entries in {}", status.journal_entries, status.journal)?;
    if let Some(error) = &status.journal_error {
        writeln!(out, "         cannot be written, so nothing starts: {error}")?;
    }
    if let Some(error) = &status.policy_error {
        writeln!(out, "policy:  the last good one is in force: {error}")?;
    }
    if status.devices > 0 || status.phone_url.is_some() {
        let place = status.phone_url.map(|url| format!(", at {url}")).unwrap_or_default();
        writeln!(out, "phone:   {} paired{place}", status.devices)?;
    }
    if let Some(error) = &status.phone_error {
        writeln!(out, "phone:   {error}")?;
    }
    for failure in &status.notification_errors {
        writeln!(out, "notify:  failed, {failure}")?;
    }
    Ok(0)
}

pub fn reload(as_json: bool) -> Result<u8> {
    let (runs, failures) = match Client::find()? {
        Some(mut client) => match client.request(&Request::Reload)? {
            Reply::Reloaded { runs, failures } => (runs, failures),
            _ => return Err(unexpected().into()),
        },
        None => (0, rules::read(Mode::User).err().map(|error| format!("{error:#}")).into_iter().collect()),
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
        log(format_args!("reloaded the policy; live runs updated: {runs}"));
    }
    Ok(if failures.is_empty() { 0 } else { exit::FAILURE })
}
