//! The readings as the rows of a report.

use bytesize::ByteSize;
use serde_json::Value;
use warden_protocol::text;

use crate::Symptom;
use crate::monitor::{Reading, Status};

const MAX_VALUE: usize = 160;
const MARK: &str = "!";

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn size(value: &Value, unit: u64) -> ByteSize {
    ByteSize(value.as_u64().unwrap_or(0).saturating_mul(unit))
}

fn percent(share: &Value) -> Option<String> {
    Some(format!("{:.0}%", 100.0 * share.as_f64()?))
}

/// Gives `None` where it was not measured.
fn either(value: &Value, yes: &str, no: &str) -> Option<String> {
    Some(if value.as_bool()? { yes } else { no }.into())
}

fn joined<const N: usize>(parts: [Option<String>; N]) -> String {
    Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join(", ")
}

fn disk(disk: &Value) -> String {
    let used_inodes = disk["used_inodes"].as_f64().unwrap_or(0.0);
    let inodes = used_inodes + disk["free_inodes"].as_f64().unwrap_or(0.0);
    joined([
        percent(&disk["used_share"]).map(|share| format!("{share} full")),
        Some(format!("{} free", size(&disk["free_bytes"], 1))),
        (inodes > 0.0).then(|| format!("{:.0}% of inodes used", 100.0 * used_inodes / inodes)),
    ])
}

/// The value of one of the things that a collector lists, if each of them has a row.
fn of_item(collector: &str, item: &Value) -> Option<String> {
    Some(match collector {
        "sys.disks" => disk(item),
        "sys.services" if item["LoadState"] == "not-found" => "not installed".into(),
        "sys.services" if item["LoadState"] == "masked" => {
            format!("{}, masked", word(&item["ActiveState"]))
        }
        "sys.services" => joined([
            Some(format!(
                "{} ({})",
                word(&item["ActiveState"]),
                word(&item["SubState"])
            )),
            Some(word(&item["UnitFileState"]).into()),
        ]),
        "net.wifi" => joined([
            either(&item["blocked"], "radio off", "radio on"),
            either(&item["connected"], "connected", "not connected"),
        ]),
        "sys.devices" => joined([either(&item["has_driver"], "has a driver", "has no driver")]),
        "hw.battery" => joined([
            item["percent"]
                .as_f64()
                .map(|charge| format!("{charge}% charged")),
            percent(&item["health"]).map(|health| format!("{health} of its design capacity")),
        ]),
        "hw.storage" => joined([
            Some("present".into()),
            Some(word(&item["state"]).into()),
            item["missing_members"]
                .as_f64()
                .map(|count| format!("{count} members missing")),
        ]),
        _ => return None,
    })
}

fn of_whole(collector: &str, value: &Value) -> String {
    match collector {
        "sys.perf" => format!(
            "load {:.2} for each core, {} of {} memory available",
            value["load_per_core"].as_f64().unwrap_or(0.0),
            size(&value["available_kb"], 1024),
            size(&value["memory_kb"], 1024)
        ),
        "sys.processes" => {
            let largest = items(value).iter().take(3).map(|process| {
                format!(
                    "{} {}",
                    word(&process["name"]),
                    size(&process["resident_bytes"], 1)
                )
            });
            Vec::from_iter(largest).join(", ")
        }
        "sys.eventlog" => match items(value).last() {
            Some(last) => format!(
                "{} in 30 minutes, the last: {}",
                text::counted(items(value).len(), "error"),
                word(last)
            ),
            None => "no error in 30 minutes that this account can read".into(),
        },
        "sys.time" => joined([
            either(
                &value["NTPSynchronized"],
                "synchronised",
                "not synchronised",
            ),
            either(&value["NTP"], "time service on", "time service off"),
        ]),
        "sys.audit" => joined([
            either(
                &value["reboot_required"],
                "a reboot is due",
                "no reboot is due",
            ),
            Some(word(&value["governor"]).into()),
        ]),
        "sys.privacy" => text::counted(items(value).len(), "camera or microphone"),
        "sys.services" => "none of the watched services is installed".into(),
        "net.config" => {
            let resolvers = Vec::from_iter(items(&value["resolvers"]).iter().map(word));
            let resolvers = if resolvers.is_empty() {
                "no resolver".into()
            } else {
                format!("resolvers {}", resolvers.join(" "))
            };
            joined([
                Some(resolvers),
                either(&value["has_proxy"], "a proxy is set", "no proxy"),
            ])
        }
        "net.connectivity" => joined([
            value["interface"]
                .as_str()
                .map(|name| format!("route by {name}"))
                .or(either(&value["has_route"], "has a route", "no route")),
            either(
                &value["gateway_answers"],
                "gateway answers",
                "gateway silent",
            ),
            either(
                &value["resolver_answers"],
                "resolver answers",
                "no resolver answers",
            ),
            either(
                &value["target_answers"],
                "a target answers",
                "no target answers",
            ),
        ]),
        "thermal" => joined([
            value["peak_celsius"]
                .as_f64()
                .map(|peak| format!("{peak:.0} °C at most")),
            percent(&value["clock_share"]).map(|share| format!("{share} of the rated clock")),
        ]),
        "guard" => joined([
            Some(format!("{} mode", word(&value["mode"]))),
            value["landlock_abi"]
                .as_u64()
                .map(|abi| format!("Landlock ABI {abi}")),
            Some(
                if value["service"].is_null() {
                    "no daemon answers"
                } else {
                    "the daemon answers"
                }
                .into(),
            ),
        ]),
        _ => value.to_string(),
    }
}

/// Each row has a mark if a symptom was found in it, the collector, the thing measured and its value.
pub fn rows(reading: &Reading, symptoms: &[Symptom]) -> Vec<[String; 4]> {
    let row = |subject: &str, value: &str| {
        let is_in_row = |symptom: &Symptom| {
            symptom.collector == reading.collector
                && (subject.is_empty() || symptom.subject == subject)
        };
        let mark = if symptoms.iter().any(is_in_row) {
            MARK
        } else {
            " "
        };
        [mark, reading.collector, subject, value]
            .map(|cell| text::shortened(text::visible(cell), MAX_VALUE))
    };
    match reading.status {
        Status::NotPresent => return vec![row("", "not present")],
        Status::Failed => {
            return vec![row(
                "",
                &format!(
                    "could not be read: {}",
                    reading.error.as_deref().unwrap_or_default()
                ),
            )];
        }
        Status::Ok => {}
    }
    let item_row = |item: &Value| {
        Some(row(
            item["name"].as_str().or(item["Id"].as_str())?,
            &of_item(reading.collector, item)?,
        ))
    };
    let rows = Vec::from_iter(items(&reading.value).iter().filter_map(item_row));
    if rows.is_empty() {
        return vec![row("", &of_whole(reading.collector, &reading.value))];
    }
    rows
}
