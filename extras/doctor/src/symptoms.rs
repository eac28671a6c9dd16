//! The rules that turn readings into symptoms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::code::{Area, Code};
use crate::disk::Usage;
use crate::service::Fault;

#[derive(Clone, Debug, Serialize)]
pub struct Symptom {
    pub code: Code,
    /// The unit, mount point or device. It is empty for the whole machine.
    pub subject: String,
    pub collector: &'static str,
    pub detail: String,
    /// For the actions that answer it.
    pub parameters: BTreeMap<String, String>,
}

impl Symptom {
    pub(crate) fn of_service(unit: &str, fault: Fault) -> Self {
        let (code, detail) = match fault {
            Fault::Masked => (Code::ServiceMasked, "is masked, so it cannot start"),
            Fault::Failed => (Code::ServiceStopped, "has failed"),
            Fault::KeepsFailing => (Code::ServiceStopped, "fails again and again"),
            Fault::Stopped => (Code::ServiceStopped, "is not running"),
        };
        Self {
            code,
            subject: unit.into(),
            collector: "sys.services",
            detail: format!("{unit} {detail}"),
            parameters: [("unit".into(), unit.into())].into(),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.code, &self.subject) == (other.code, &other.subject)
    }

    /// Whether both show one fault, such as a service that was masked and is now only stopped.
    pub fn is_same_fault(&self, other: &Self) -> bool {
        let area = self.code.area();
        area == other.code.area() && (area == Area::Network || self.subject == other.subject)
    }

    /// How many readings in a row must show it.
    pub(crate) fn samples(&self) -> u32 {
        if self.code.area() == Area::Heat { 5 } else { 2 }
    }
}

/// The first fault on the way out. What lies behind it is not reported.
fn network(link: &Value, adapters: &[Value]) -> Option<(Code, &'static str, Value, &'static str)> {
    let has_no_route = link["has_route"] == false;
    let at = "net.connectivity";
    let is_resolver_mute = link["resolver_answers"] == false;
    let is_target_mute = link["target_answers"] == false;
    Some(match adapters.first() {
        Some(adapter) if has_no_route && adapter["blocked"] == true => (
            Code::RadioOff,
            "net.wifi",
            adapter["name"].clone(),
            "has its radio off, and there is no other route",
        ),
        Some(adapter) if has_no_route && adapter["connected"] == false => (
            Code::WifiDisconnected,
            "net.wifi",
            adapter["name"].clone(),
            "is not connected, and there is no other route",
        ),
        _ if has_no_route && link["wired"][0].is_string() => (
            Code::LinkDown,
            at,
            link["wired"][0].clone(),
            "has no route to the outside",
        ),
        _ if link["gateway_answers"] == false && link["target_answers"] != true => (
            Code::GatewayUnreachable,
            at,
            link["interface"].clone(),
            "gets no answer from its gateway",
        ),
        _ if has_no_route && link["resolver_is_local"] == false => return None,
        _ if is_resolver_mute => (
            Code::DnsFailure,
            at,
            Value::Null,
            "no resolver in /etc/resolv.conf answers",
        ),
        _ if is_target_mute => (
            Code::InternetUnreachable,
            at,
            Value::Null,
            "none of your targets can be reached",
        ),
        _ => return None,
    })
}

/// What the latest readings show. `value` gives a collector's.
pub(crate) fn find<'a>(value: impl Fn(&str) -> &'a Value) -> Vec<Symptom> {
    let mut found = Vec::new();
    let items = |collector: &str| value(collector).as_array().map_or(&[][..], Vec::as_slice);
    let mut raise = |code, collector, subject: &Value, parameter: Option<&str>, detail: &str| {
        let subject = subject.as_str().unwrap_or_default().to_owned();
        let parameters = match parameter {
            Some(name) if !subject.is_empty() => [(name.into(), subject.clone())].into(),
            _ => Default::default(),
        };
        found.push(Symptom {
            code,
            collector,
            detail: format!("{subject} {detail}").trim().into(),
            subject,
            parameters,
        });
    };
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
    if let Some((code, collector, interface, detail)) =
        network(value("net.connectivity"), items("net.wifi"))
    {
        raise(code, collector, &interface, Some("interface"), detail);
    }
    for disk in items("sys.disks") {
        if let Some(shortage) = Usage::deserialize(disk)
            .ok()
            .and_then(|usage| usage.shortage())
        {
            raise(
                Code::DiskLow,
                "sys.disks",
                &disk["name"],
                None,
                &shortage.to_string(),
            );
        }
    }
    let heat = value("thermal");
    let load = value("sys.perf");
    let clock = value("sys.time");
    let whole = &Value::Null;
    if number(&heat["load_per_core"]) >= 0.8 && number(&heat["clock_share"]) <= 0.85 {
        raise(
            Code::Throttled,
            "thermal",
            whole,
            None,
            "the processor is busy, and held below its rated clock",
        );
    } else if number(&heat["peak_celsius"]) >= 90.0 {
        raise(
            Code::Hot,
            "thermal",
            whole,
            None,
            &format!("a sensor reads {} C", heat["peak_celsius"]),
        );
    }
    if number(&load["available_kb"]) < 0.03 * number(&load["memory_kb"]) {
        raise(
            Code::MemoryLow,
            "sys.perf",
            whole,
            None,
            "under 3% of the memory is available",
        );
    }
    if clock["CanNTP"] == true
        && clock["NTPSynchronized"] == false
        && value("net.connectivity")["has_route"] == true
    {
        raise(
            Code::ClockNotSynchronised,
            "sys.time",
            whole,
            None,
            "the clock is not synchronised",
        );
    }
    for battery in items("hw.battery")
        .iter()
        .filter(|battery| number(&battery["health"]) < 0.8)
    {
        raise(
            Code::BatteryWorn,
            "hw.battery",
            &battery["name"],
            None,
            "holds under 80% of what it was made to",
        );
    }
    for drive in items("hw.storage").iter().filter(|drive| {
        number(&drive["missing_members"]) > 0.0
            || drive["state"] == "offline"
            || drive["state"] == "dead"
    }) {
        raise(
            Code::DriveUnhealthy,
            "hw.storage",
            &drive["name"],
            None,
            "is offline, or has lost a member",
        );
    }
    // A plain display controller, as in a virtual machine, works with the firmware's help.
    for device in items("sys.devices").iter().filter(|device| {
        device["has_driver"] == false
            && device["class"]
                .as_str()
                .is_some_and(|class| !class.starts_with("0x03"))
    }) {
        raise(
            Code::DeviceFault,
            "sys.devices",
            &device["name"],
            None,
            "has no driver",
        );
    }
    if let Some(fault) = value("guard")["fault"].as_str() {
        raise(Code::GuardFault, "guard", whole, None, fault);
    }
    for unit in items("sys.services") {
        if let (Some(id), Ok(fault)) = (unit["Id"].as_str(), Fault::deserialize(&unit["fault"])) {
            found.push(Symptom::of_service(id, fault));
        }
    }
    found
}
