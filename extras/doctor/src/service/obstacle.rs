//! What would make a start of a service fail.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use warden_protocol::text;
use warden_sys::creds;

use super::log::last_lines;
use super::unit::{SETTLED, Unit, program_of, uptime};
use crate::Machine;

/// SIGHUP, SIGINT, SIGKILL and SIGTERM, which a program seldom gets by its own fault.
const OUTSIDE_SIGNALS: [u64; 4] = [1, 2, 9, 15];
/// A shell exits with this plus the number of the signal that ended its command.
const BY_SIGNAL: u64 = 128;
/// A crash within this time is taken to be part of the start.
const CRASH_AT_START: Duration = Duration::from_secs(2);
const EXECUTABLE: u32 = 0o111;
const MAX_SETTINGS_FILES: usize = 2000;

/// What has been done about a fault so far.
#[derive(Clone, Copy, PartialEq)]
pub enum History {
    Untouched,
    /// An administrator's action has just run, and may have removed the cause in a way that cannot be seen.
    Mended,
}

fn is_missing(machine: &Machine, path: &str) -> bool {
    path.starts_with('/')
        && machine
            .path(path)
            .metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// The lines of a property, but for those whose failure systemd ignores.
fn required<'a>(unit: &'a Unit, property: &str) -> impl Iterator<Item = &'a str> {
    unit.get(property)
        .lines()
        .filter(|line| !line.contains("ignore_errors=yes"))
}

/// Something that the unit names, and the machine lacks.
fn missing_part(machine: &Machine, unit: &Unit) -> Option<String> {
    let user = unit.get("User");
    let is_named_account =
        !user.is_empty() && user.parse::<u32>().is_err() && unit.get("DynamicUser") != "yes";
    if is_named_account && creds::user_named(user).is_none() {
        return Some(format!("its account {user} does not exist"));
    }
    for line in required(unit, "EnvironmentFiles") {
        let file = line.rsplit_once(" (").map_or(line, |(file, _)| file);
        if is_missing(machine, file) && !file.starts_with("/run") {
            return Some(format!("its environment file {file} does not exist"));
        }
    }
    if !unit.get("RootDirectory").is_empty() || !unit.get("RootImage").is_empty() {
        return None;
    }
    // An earlier command may make what a later one runs.
    let first = unit
        .get("ExecStartPre")
        .lines()
        .chain(unit.get("ExecStart").lines())
        .next()?;
    if first.contains("ignore_errors=yes") {
        return None;
    }
    let program = program_of(first).filter(|program| program.starts_with('/'))?;
    if is_missing(machine, program) {
        return Some(format!("its program {program} does not exist"));
    }
    let found = machine.path(program).metadata().ok()?;
    (found.mode() & EXECUTABLE == 0).then(|| format!("its program {program} is not executable"))
}

/// The files that it is made of, that its commands or its errors name, or that are its settings by their name.
fn related_files(machine: &Machine, unit: &Unit) -> Vec<PathBuf> {
    let properties = [
        "FragmentPath",
        "DropInPaths",
        "ExecStart",
        "ExecStartPre",
        "EnvironmentFiles",
        "WorkingDirectory",
    ];
    let mut written = last_lines(machine, unit);
    written.extend(properties.map(|property| unit.get(property).to_owned()));
    let words = written.iter().flat_map(|line| {
        line.split(|letter: char| letter.is_whitespace() || "\"'`‘’=:;,()[]".contains(letter))
    });
    let mut files = Vec::from_iter(
        words
            .filter(|word| word.starts_with('/'))
            .map(|word| PathBuf::from(word.trim_end_matches('.'))),
    );
    files.retain(|file| {
        !["/dev", "/proc", "/sys"]
            .iter()
            .any(|top| file.starts_with(top))
    });
    if !unit.get("User").is_empty() {
        files.push("/etc/passwd".into());
    }

    let name = unit.id().split(['@', '.']).next().unwrap_or_default();
    files.extend(
        [
            format!("/etc/{name}.conf"),
            format!("/etc/default/{name}"),
            format!("/etc/sysconfig/{name}"),
        ]
        .map(PathBuf::from),
    );
    let mut files = Vec::from_iter(files.iter().map(|file| machine.path(file)));
    let mut folders = vec![machine.path(format!("/etc/{name}"))];
    while let Some(folder) = folders.pop()
        && files.len() < MAX_SETTINGS_FILES
    {
        for (_, entry) in machine.list(&folder) {
            if entry.is_dir() && !entry.is_symlink() {
                folders.push(entry);
            } else {
                files.push(entry);
            }
        }
        files.push(folder);
    }
    files
}

/// Whether somebody may have mended it since it failed.
fn has_changed_since_failure(machine: &Machine, unit: &Unit) -> bool {
    let ago = uptime().saturating_sub(unit.time_of("InactiveEnter"));
    let Some(failure) = SystemTime::now().checked_sub(ago) else {
        return false;
    };
    let has_changed = |file: &Path| {
        let Ok(found) = file.metadata() else {
            return false;
        };
        // A folder such as /tmp changes all the time.
        let is_shared = found.is_dir()
            && file
                .strip_prefix(&machine.root)
                .is_ok_and(|file| file.components().count() < 2);
        let changed = Duration::new(
            found.ctime().try_into().unwrap_or(0),
            found.ctime_nsec().try_into().unwrap_or(0),
        );
        !is_shared
            && failure
                .duration_since(SystemTime::UNIX_EPOCH)
                .is_ok_and(|failure| changed > failure)
    };
    related_files(machine, unit)
        .iter()
        .any(|file| has_changed(file))
}

/// Whether its last failure was part of starting, and so would come again.
fn failed_at_start(unit: &Unit) -> bool {
    let became_active = unit.time_of("ActiveEnter");
    let ran_for = if became_active >= unit.time_of("InactiveExit") {
        unit.time_of("ActiveExit").saturating_sub(became_active)
    } else {
        Duration::ZERO
    };
    let status = unit.number("ExecMainStatus");
    let is_first_failure = unit.number("NRestarts") == 0;
    match unit.get("Result") {
        "start-limit-hit" => !is_first_failure,
        "signal" if is_first_failure && OUTSIDE_SIGNALS.contains(&status) => false,
        "exit-code"
            if is_first_failure && OUTSIDE_SIGNALS.contains(&status.wrapping_sub(BY_SIGNAL)) =>
        {
            false
        }
        "signal" | "core-dump" => ran_for < CRASH_AT_START,
        _ => ran_for < SETTLED,
    }
}

/// Its `Condition…=` and `Assert…=` lines, if they do not hold now.
fn unmet_conditions(machine: &Machine, unit: &Unit) -> Option<String> {
    let file = machine
        .ask_systemd(&["systemctl", "cat", "--", unit.id()])
        .ok()??;
    let lines = file
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with("Condition") || line.starts_with("Assert"));
    let conditions = Vec::from_iter(lines);
    if conditions.is_empty() {
        return None;
    }
    // Only systemd itself can fill in a specifier, so there its last result counts.
    let is_unmet = if conditions.iter().any(|line| line.contains('%')) {
        unit.was_skipped()
    } else {
        let argv = [&["systemd-analyze", "condition", "--"], &conditions[..]].concat();
        machine
            .ask_systemd(&argv)
            .is_err_and(|error| !error.is::<std::io::Error>())
    };
    is_unmet.then(|| conditions.join(", "))
}

fn own_obstacle(machine: &Machine, unit: &Unit, history: History) -> Option<String> {
    match unit.get("LoadState") {
        "loaded" => {}
        "not-found" => return Some("it is not installed".into()),
        "masked" => return Some("it is masked".into()),
        _ => {
            return Some(format!(
                "systemd cannot load its unit file: {}",
                unit.get("LoadError")
            ));
        }
    }
    if let Some(missing) = missing_part(machine, unit) {
        return Some(missing);
    }
    if unit.keeps_failing() {
        return Some("systemd restarts it already, and it fails each time".into());
    }
    if let Some(conditions) = unmet_conditions(machine, unit) {
        return Some(format!(
            "the conditions in its unit file are not met: {conditions}"
        ));
    }
    if history == History::Untouched
        && unit.has_failed()
        && failed_at_start(unit)
        && !has_changed_since_failure(machine, unit)
    {
        return Some(format!(
            "it failed as it started, and none of its files has changed since, so it would fail again. \
             Once the cause is mended, `warden elevate sys.service.restart unit={}` starts it",
            unit.id()
        ));
    }
    None
}

/// A unit that it requires and that cannot start, with the reason.
pub fn blocking_dependency(machine: &Machine, unit: &Unit) -> Option<(Unit, String)> {
    let names = Vec::from_iter(
        ["Requires", "Requisite", "BindsTo"]
            .iter()
            .flat_map(|property| unit.get(property).split_whitespace()),
    );
    if names.is_empty() {
        return None;
    }
    for other in Unit::show(machine, &names).ok()?? {
        // systemd passes over a required unit whose conditions are not met.
        if other.is_running() || unmet_conditions(machine, &other).is_some() {
            continue;
        }
        if let Some(reason) = own_obstacle(machine, &other, History::Untouched) {
            return Some((other, reason));
        }
        if unit
            .get("Requisite")
            .split_whitespace()
            .any(|name| name == other.id())
        {
            return Some((other, "it must be started first".into()));
        }
    }
    None
}

pub fn obstacle(machine: &Machine, unit: &Unit, history: History) -> Option<String> {
    if unit.get("RefuseManualStart") == "yes" {
        return Some("its unit file forbids starting it by hand".into());
    }
    let reason = match blocking_dependency(machine, unit) {
        Some((other, reason)) => {
            format!("it requires {}, which cannot start: {reason}", other.id())
        }
        None => own_obstacle(machine, unit, history)?,
    };
    Some(text::visible(reason))
}
