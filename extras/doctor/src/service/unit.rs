//! One unit, as `systemctl show` describes it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use warden_protocol::text;

use crate::Machine;

/// These are in a reading. The others may hold a secret, or change all the time.
const REPORTED: &str = "Id,LoadState,ActiveState,SubState,UnitFileState,Type,TriggeredBy,ConditionResult,ConditionTimestampMonotonic,Result,NRestarts";
const EXAMINED: &str = "Transient,RemainAfterExit,LoadError,NeedDaemonReload,FragmentPath,DropInPaths,RefuseManualStart,\
    Requires,Requisite,BindsTo,ExecStart,ExecStartPre,EnvironmentFiles,WorkingDirectory,RootDirectory,RootImage,User,\
    DynamicUser,ExecMainCode,ExecMainStatus,InactiveExitTimestampMonotonic,InactiveEnterTimestampMonotonic,ActiveEnterTimestampMonotonic,\
    ActiveExitTimestampMonotonic,StartLimitIntervalUSec,StartLimitBurst,SyslogIdentifier";
/// A service that has run for so long has started well.
pub const SETTLED: Duration = Duration::from_secs(10);
/// So many automatic restarts, the last of them just now, are a loop.
const RESTARTS_IN_A_LOOP: u64 = 3;
const UNIT_FOLDERS: [&str; 6] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Masked,
    Failed,
    KeepsFailing,
    Stopped,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mask {
    Lasting,
    UntilBoot,
    /// By a package's own file, which `systemctl unmask` leaves.
    Vendor,
}

pub struct Unit(BTreeMap<String, String>);

/// The time since the boot, as systemd counts it.
pub fn uptime() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// The program in a line of `ExecStart`.
pub fn program_of(command: &str) -> Option<&str> {
    Some(command.strip_prefix("{ path=")?.split_once(" ; ")?.0)
}

/// The names of all services, loaded or not, but for templates.
pub fn installed_names(machine: &Machine) -> Vec<String> {
    let mut names = Vec::new();
    for list in ["list-unit-files", "list-units"] {
        let argv = [
            "systemctl",
            list,
            "--type=service",
            "--all",
            "--plain",
            "--no-legend",
            "--full",
        ];
        let listed = machine
            .ask_systemd(&argv)
            .ok()
            .flatten()
            .unwrap_or_default();
        names.extend(
            listed
                .lines()
                .filter_map(|line| line.split_whitespace().next())
                .map(String::from),
        );
    }
    names.retain(|name| !name.ends_with("@.service"));
    names.sort();
    names.dedup();
    names
}

impl Unit {
    /// Gives `None` on a machine that systemd does not run.
    pub fn show(machine: &Machine, names: &[&str]) -> Result<Option<Vec<Self>>> {
        let properties = format!("--property={REPORTED},{EXAMINED}");
        let argv = [&["systemctl", "show", &properties, "--"], names].concat();
        let shown = machine.ask_systemd(&argv)?;
        Ok(shown.map(|shown| shown.split_terminator("\n\n").map(Self::parse).collect()))
    }

    pub fn named(machine: &Machine, name: &str) -> Option<Self> {
        Self::show(machine, &[name]).ok()??.pop()
    }

    /// The values of a property that comes more than once are put on lines of their own.
    fn parse(block: &str) -> Self {
        let mut properties = BTreeMap::<String, String>::new();
        for (name, value) in block.lines().filter_map(|line| line.split_once('=')) {
            let values = properties.entry(name.into()).or_default();
            if !values.is_empty() {
                values.push('\n');
            }
            values.push_str(value);
        }
        Self(properties)
    }

    pub(super) fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    pub(super) fn number(&self, property: &str) -> u64 {
        self.get(property).parse().unwrap_or(0)
    }

    /// How long after the boot something last happened to it, such as `ActiveEnter`.
    pub(super) fn time_of(&self, event: &str) -> Duration {
        Duration::from_micros(self.number(&format!("{event}TimestampMonotonic")))
    }

    pub fn reading(&self) -> Value {
        let reported = REPORTED
            .split(',')
            .map(|name| (name.to_owned(), json!(text::visible(self.get(name)))));
        let mut reading = Map::from_iter(reported);
        reading.insert("fault".into(), json!(self.fault()));
        reading.into()
    }

    pub fn id(&self) -> &str {
        self.get("Id")
    }

    pub fn is_installed(&self) -> bool {
        !matches!(self.get("LoadState"), "" | "not-found")
    }

    pub fn is_running(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "reloading") && !self.keeps_failing()
    }

    pub fn has_failed(&self) -> bool {
        self.get("ActiveState") == "failed"
    }

    pub fn is_disabled(&self) -> bool {
        self.get("UnitFileState") == "disabled"
    }

    pub fn has_unread_changes(&self) -> bool {
        self.get("NeedDaemonReload") == "yes"
    }

    pub fn mask(&self) -> Option<Mask> {
        if self.get("LoadState") != "masked" {
            return None;
        }
        let file = Path::new(self.get("FragmentPath"));
        Some(if self.get("UnitFileState") == "masked-runtime" {
            Mask::UntilBoot
        } else if file.starts_with("/usr") || file.starts_with("/lib") {
            Mask::Vendor
        } else {
            Mask::Lasting
        })
    }

    /// Whether a unit file would be left if its mask were taken away.
    pub fn has_file_under_mask(&self, machine: &Machine) -> bool {
        let id = self.id();
        let template = id
            .split_once('@')
            .map(|(name, _)| format!("{name}@.service"));
        let names = [Some(id), template.as_deref()];
        let is_there = |file: &Path| {
            machine
                .path(file)
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() > 0)
        };
        let script = Path::new("/etc/init.d").join(id.trim_end_matches(".service"));
        is_there(&script)
            || UNIT_FOLDERS.iter().any(|folder| {
                names
                    .iter()
                    .flatten()
                    .any(|name| is_there(&Path::new(folder).join(name)))
            })
    }

    /// Whether systemd would refuse a start, since there have been too many.
    pub fn is_at_start_limit(&self) -> bool {
        let was_hit = self.get("Result") == "start-limit-hit"
            || self.number("NRestarts") >= self.number("StartLimitBurst").max(1);
        // The other value that it can have is `infinity`.
        let interval =
            humantime::parse_duration(self.get("StartLimitIntervalUSec")).unwrap_or(Duration::MAX);
        self.has_failed()
            && was_hit
            && uptime().saturating_sub(self.time_of("InactiveEnter")) < interval
    }

    pub(super) fn was_skipped(&self) -> bool {
        self.get("ConditionResult") == "no" && !self.time_of("Condition").is_zero()
    }

    pub(super) fn keeps_failing(&self) -> bool {
        if self.get("SubState") == "auto-restart" {
            return self.get("Result") != "success";
        }
        // A getty is idle, and is restarted at each logout.
        self.number("NRestarts") >= RESTARTS_IN_A_LOOP
            && self.get("Type") != "idle"
            && matches!(self.get("ActiveState"), "active" | "activating")
            && uptime().saturating_sub(self.time_of("InactiveExit")) < SETTLED
    }

    /// Gives `None` if it runs, or is a job that is not meant to go on running.
    pub fn why_not_running(&self) -> Option<Fault> {
        let is_job = self.get("Type") == "oneshot" && self.get("RemainAfterExit") != "yes";
        if self.is_running() {
            None
        } else if self.mask().is_some() {
            Some(Fault::Masked)
        } else if self.has_failed() {
            Some(Fault::Failed)
        } else if self.keeps_failing() {
            Some(Fault::KeepsFailing)
        } else if is_job {
            None
        } else {
            Some(Fault::Stopped)
        }
    }

    /// What is wrong with it even if nobody has asked for it to run.
    pub fn fault(&self) -> Option<Fault> {
        let fault = self.why_not_running()?;
        let counts = match fault {
            Fault::Masked => true,
            // A transient unit is one command of somebody's.
            Fault::Failed | Fault::KeepsFailing => self.get("Transient") != "yes",
            // One that a socket starts is at rest.
            Fault::Stopped => {
                self.get("ActiveState") == "inactive"
                    && self.get("UnitFileState") == "enabled"
                    && self.get("Type") != "oneshot"
                    && self.get("TriggeredBy").is_empty()
                    && !self.was_skipped()
            }
        };
        counts.then_some(fault)
    }
}
