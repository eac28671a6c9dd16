//! How a service ended, and the last things that it said.

use std::time::Duration;

use serde::Deserialize;
use warden_protocol::mask::masked;
use warden_protocol::text;

use super::unit::{Unit, program_of};
use crate::Machine;

const MAX_LINES: usize = 6;
const MAX_LINE: usize = 300;
/// How long after a service has ended its last line may be logged.
const JOURNALD_DELAY: Duration = Duration::from_secs(2);
/// How long a service may have run, and logged, before systemd notes its start.
const SYSTEMD_DELAY: Duration = Duration::from_secs(1);
const CLD_EXITED: u64 = 1;
const ERROR_WORDS: [&str; 8] = [
    "error", "fatal", "fail", "cannot", "denied", "invalid", "emerg", "no such",
];

/// journalctl gives a message as bytes if it is not printable.
#[derive(Deserialize)]
#[serde(untagged)]
enum Message {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "MESSAGE")]
    message: Message,
    #[serde(rename = "_PID", default)]
    pid: String,
    #[serde(rename = "_SYSTEMD_UNIT")]
    unit: Option<String>,
    #[serde(rename = "__MONOTONIC_TIMESTAMP")]
    microseconds: String,
}

impl Entry {
    fn time(&self) -> Duration {
        Duration::from_micros(self.microseconds.parse().unwrap_or(0))
    }
}

fn latest_start(unit: &Unit) -> Duration {
    unit.time_of("InactiveExit").saturating_sub(SYSTEMD_DELAY)
}

fn read(machine: &Machine, filter: &[&str]) -> Vec<Entry> {
    let options = [
        "journalctl",
        "--boot",
        "--quiet",
        "--all",
        "--lines=100",
        "--output=json",
        "--output-fields=MESSAGE,_PID,_SYSTEMD_UNIT",
    ];
    let log = machine
        .ask_systemd(&[&options, filter].concat())
        .ok()
        .flatten()
        .unwrap_or_default();
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

/// journald cannot tell the unit of a process that has already ended, so such lines are found by their program and their time.
fn unattributed(machine: &Machine, unit: &Unit) -> Vec<Entry> {
    let commands = unit
        .get("ExecStartPre")
        .lines()
        .chain(unit.get("ExecStart").lines());
    let mut names =
        Vec::from_iter(commands.filter_map(|command| program_of(command)?.rsplit('/').next()));
    names.push(unit.get("SyslogIdentifier"));
    let filters = Vec::from_iter(names.iter().map(|name| format!("SYSLOG_IDENTIFIER={name}")));
    let mut entries = read(machine, &Vec::from_iter(filters.iter().map(String::as_str)));
    let start = latest_start(unit);
    let end = unit
        .time_of("InactiveExit")
        .max(unit.time_of("InactiveEnter"))
        + JOURNALD_DELAY;
    entries.retain(|entry| entry.unit.is_none() && (start..end).contains(&entry.time()));
    entries
}

/// The last different lines of its latest start, which are systemd's about it if it has none of its own.
pub(super) fn last_lines(machine: &Machine, unit: &Unit) -> Vec<String> {
    let mut entries = read(machine, &["--unit", unit.id()]);
    entries.extend(unattributed(machine, unit));
    entries.sort_by_key(Entry::time);
    // In a loop, the latest start may not have come as far as its error.
    let is_recent =
        |entry: &Entry| unit.number("NRestarts") > 0 || entry.time() >= latest_start(unit);
    if entries.iter().any(is_recent) {
        entries.retain(is_recent);
    }
    if entries.iter().any(|entry| entry.pid != "1") {
        entries.retain(|entry| entry.pid != "1");
    }
    let mut lines = Vec::new();
    for entry in entries.iter().rev() {
        let line = match &entry.message {
            Message::Text(line) => text::visible(line),
            Message::Bytes(line) => text::visible(line),
        };
        let line = text::shortened(masked(&line), MAX_LINE);
        if lines.len() < MAX_LINES && !lines.contains(&line) {
            lines.insert(0, line);
        }
    }
    lines
}

/// The one line that is likeliest to say what went wrong.
pub fn last_error(machine: &Machine, unit: &Unit) -> Option<String> {
    if !unit.has_failed() && !unit.keeps_failing() {
        return None;
    }
    let lines = last_lines(machine, unit);
    let is_error = |line: &&String| {
        ERROR_WORDS
            .iter()
            .any(|word| line.to_lowercase().contains(word))
    };
    lines.iter().rfind(is_error).or(lines.last()).cloned()
}

fn ending(unit: &Unit) -> Option<String> {
    let status = unit.number("ExecMainStatus");
    Some(match unit.get("Result") {
        "" | "success" => return None,
        "exit-code" if unit.number("ExecMainCode") == CLD_EXITED && status != 0 => {
            format!("it exited with status {status}")
        }
        "exit-code" => "one of its commands failed".into(),
        "signal" | "core-dump" if status != 0 => format!("it was killed by signal {status}"),
        "oom-kill" => "it was killed for lack of memory".into(),
        "timeout" => "it took too long to start or to stop".into(),
        "start-limit-hit" => "it was started too often".into(),
        other => format!("systemd gives its result as {}", text::visible(other)),
    })
}

pub fn findings(machine: &Machine, unit: &Unit) -> Vec<String> {
    let mut findings = Vec::from_iter(ending(unit));
    if unit.is_disabled() {
        findings.push("it is disabled, so it does not start at boot".into());
    }
    if !unit.has_failed() && !unit.keeps_failing() {
        return findings;
    }
    let lines = last_lines(machine, unit);
    if lines.is_empty() {
        findings.push("this account can read nothing of its log; root and the group systemd-journal can read all of it".into());
    }
    findings.extend(lines.iter().map(|line| format!("its log: {line}")));
    findings
}
