//! `warden doctor`: reports on the machine, and proposes listed actions for what is wrong.

mod ask;
pub mod elevate;
mod incident;
mod model;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use warden_actions::Catalogue;
use warden_client::args::Output;
use warden_client::journal::pending_alerts;
use warden_client::kernel;
use warden_client::output::{print, print_json};
use warden_doctor::collectors::{self, Found, collector};
use warden_doctor::{Machine, Monitor, Settings, Symptom};
use warden_journal::alerts;
use warden_protocol::{Client, Mode, Reply, Request, places, text};

use self::incident::{Doctor, Incident};

/// How long a symptom must be gone before its return is a new incident.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    question: Option<Question>,
    /// Keep watching, and raise a card for each new symptom
    #[arg(long)]
    watch: bool,
    /// Raise cards even with no terminal, for a phone or `warden approve`
    #[arg(long, global = true)]
    repair: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Question {
    /// Describe a problem in your own words
    Ask {
        /// What is wrong
        #[arg(required = true)]
        words: Vec<String>,
    },
}

fn guard(_: &Machine) -> Found {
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

fn report(monitor: &Monitor, symptoms: &[Symptom], incidents: &[Incident]) -> Value {
    json!({ "readings": Vec::from_iter(monitor.readings.values()), "symptoms": symptoms, "incidents": incidents })
}

fn show(monitor: &Monitor) -> Result<()> {
    let row = |reading: &warden_doctor::Reading| {
        [
            reading.collector,
            &reading.status.replace('_', " "),
            reading.error.as_deref().unwrap_or(reading.source),
        ]
        .map(text::visible)
    };
    print(text::table(&Vec::from_iter(
        monitor.readings.values().map(row),
    )))?;
    let lines = Vec::from_iter(
        monitor
            .symptoms()
            .iter()
            .map(|symptom| text::visible(format!("{}: {}", symptom.code, symptom.detail))),
    );
    print(if lines.is_empty() {
        "No symptom was found.".into()
    } else {
        lines.join("\n")
    })
}

fn watch(mut doctor: Doctor, output: Output) -> Result<u8> {
    let mut treated: Vec<(Symptom, Instant)> = Vec::new();
    loop {
        let symptoms = doctor.monitor.symptoms();
        for (old, seen) in &mut treated {
            if symptoms.iter().any(|symptom| symptom.is(old)) {
                *seen = Instant::now();
            }
        }
        treated.retain(|(_, seen)| seen.elapsed() < QUIET);
        if let Some(new) = symptoms
            .iter()
            .find(|symptom| !treated.iter().any(|(old, _)| old.is(symptom)))
        {
            let incident = doctor.treat(new)?;
            if output.json {
                print_json(&report(&doctor.monitor, &symptoms, &[incident]))?;
            }
            treated.push((new.clone(), Instant::now()));
        }
        doctor.monitor.tick();
    }
}

pub fn doctor(
    Options {
        question,
        watch: keeps_going,
        repair,
        output,
    }: Options,
) -> Result<u8> {
    let settings = Settings::load()?;
    let model = settings.model.clone();
    let cloud = settings.cloud.clone();
    ensure!(
        model.iter().all(|model| model::is_local(&model.url)),
        "doctor.toml: [model] must be on this machine; put any other under [cloud]"
    );
    let own = collector("guard", 30, "the kernel, wardend", 1.0, guard);
    let monitor = Monitor::new(
        Machine {
            root: "/".into(),
            settings,
        },
        collectors::ALL.into_iter().chain([own]),
    );
    let repairs = repair || keeps_going || (io::stdin().is_terminal() && !output.json);
    let mut doctor = Doctor {
        monitor,
        catalogue: Catalogue::load()?,
        model,
        repairs,
    };
    doctor.monitor.survey();
    let symptoms = doctor.monitor.symptoms();
    if let Some(Question::Ask { words }) = question {
        let mut found = report(&doctor.monitor, &symptoms, &[]);
        found["incidents"] = json!([doctor.answer(&words.join(" "), cloud.as_ref())?]);
        if output.json {
            print_json(&found)?;
        }
        return Ok(0);
    }
    match (output.json, keeps_going) {
        (false, _) => show(&doctor.monitor)?,
        (true, true) => print_json(&report(&doctor.monitor, &symptoms, &[]))?,
        (true, false) => {}
    }
    if keeps_going {
        return watch(doctor, output);
    }
    let mut incidents = Vec::new();
    for symptom in &symptoms {
        // An earlier repair may have ended it.
        if !repairs || doctor.monitor.shows(symptom) != Some(false) {
            incidents.push(doctor.treat(symptom)?);
        }
    }
    if output.json {
        print_json(&report(&doctor.monitor, &symptoms, &incidents))?;
    }
    Ok(0)
}
