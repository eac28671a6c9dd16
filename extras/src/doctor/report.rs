//! What the doctor prints of the machine, and the status with which it ends.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use warden_client::output::{print, print_table};
use warden_doctor::{Monitor, Status, Symptom, rows};
use warden_protocol::text;

/// The exit status while a symptom is left.
const HAS_SYMPTOM: u8 = 3;

pub fn status(is_symptom_left: bool) -> u8 {
    if is_symptom_left { HAS_SYMPTOM } else { 0 }
}

pub fn document(monitor: &Monitor, symptoms: &[Symptom], incidents: &[impl Serialize]) -> Value {
    json!({ "readings": Vec::from_iter(monitor.readings.values()), "symptoms": symptoms, "incidents": incidents })
}

pub fn show(monitor: &Monitor, symptoms: &[Symptom]) -> Result<()> {
    print_table(&Vec::from_iter(
        monitor
            .readings
            .values()
            .flat_map(|reading| rows(reading, symptoms)),
    ))?;
    print("")?;
    let unread = monitor
        .readings
        .values()
        .filter(|reading| reading.status == Status::Failed);
    let unread = Vec::from_iter(unread.map(|reading| reading.collector));
    if !unread.is_empty() {
        print(format_args!(
            "These could not be read, so a fault in them would be missed: {}.",
            unread.join(", ")
        ))?;
    }
    if symptoms.is_empty() {
        return print("No symptom was found.");
    }
    for symptom in symptoms {
        print(text::visible(format!(
            "{}: {}",
            symptom.code, symptom.detail
        )))?;
    }
    Ok(())
}
