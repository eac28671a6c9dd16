//! `warden doctor ask`: a problem in the owner's own words.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use warden_client::output::say;
use warden_client::terminal::confirm;
use warden_doctor::{Complaint, Endpoint, History, Symptom};
use warden_protocol::elevation::Elevation;
use warden_protocol::text;

use super::incident::Incident;
use super::model::{Advice, Consultation};
use super::treatment::Doctor;
use super::{elevate, own_command};

const MAX_WORDS: usize = 2000;
/// How many faults are named that the words are not about.
const MAX_OTHERS: usize = 3;
const RESTART: &str = "sys.service.restart";

pub struct Answer {
    /// Those that the machine shows, and those that only the words have led to.
    pub symptoms: Vec<Symptom>,
    pub incidents: Vec<Value>,
    /// Whether a fault that the words are about is still there.
    pub is_symptom_left: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Model {
    Cloud,
    Local,
}

/// What is to be done about the words.
enum Plan {
    /// Treat these faults.
    Faults(Vec<Symptom>),
    /// Treat this fault, and begin with this action.
    Repair(Symptom, Elevation),
    /// Ask for an action that answers no measured fault.
    Errand(Elevation),
    /// Nothing more; this is the record.
    Done(Value),
}

impl Model {
    fn name(self) -> &'static str {
        match self {
            Self::Cloud => "the cloud model",
            Self::Local => "the local model",
        }
    }
}

/// A model's action is held to its precondition, as the rules' is.
fn check(doctor: &Doctor, elevation: Elevation, symptoms: &[Symptom]) -> Result<Plan> {
    let mut symptoms = symptoms.to_vec();
    if let Some(unit) = elevation.parameters.get("unit") {
        let named = Complaint::about_unit(&doctor.monitor.machine, unit);
        // Only the owner can tell that a running service hangs.
        if elevation.action == RESTART && !named.sound_units.is_empty() {
            return Ok(Plan::Errand(elevation));
        }
        symptoms.extend(named.symptoms);
    }
    let action = doctor.catalogue.find(&elevation.action)?;
    if action.symptoms.is_empty() {
        return Ok(Plan::Errand(elevation));
    }
    symptoms.retain(|symptom| {
        action
            .symptoms
            .iter()
            .any(|code| symptom.code.is_named(code))
    });
    for symptom in symptoms {
        if doctor
            .diagnose(&symptom, History::Untouched)
            .candidates
            .iter()
            .any(|candidate| candidate.argv == elevation.argv)
        {
            return Ok(Plan::Repair(symptom, elevation));
        }
    }
    bail!(
        "`{}` would repair nothing that was measured here",
        text::command_line(&elevation.argv)
    )
}

/// Gives `None` if the owner does not let the problem be sent.
fn by_model(
    doctor: &Doctor,
    model: Model,
    endpoint: &Endpoint,
    words: &str,
    symptoms: &[Symptom],
) -> Result<Option<Plan>> {
    let actions = Vec::from_iter(
        doctor
            .catalogue
            .0
            .iter()
            .filter(|action| action.is_installed() && action.id != elevate::NOTICE),
    );
    let units = doctor
        .monitor
        .readings
        .get("sys.services")
        .and_then(|reading| reading.value.as_array());
    let units = Vec::from_iter(
        units
            .into_iter()
            .flatten()
            .map(|unit| [&unit["Id"], &unit["ActiveState"]]),
    );
    let problem = json!({ "owner_says": words, "symptoms": symptoms, "services": units });
    let consultation = Consultation::new(
        endpoint,
        &problem,
        &actions,
        &BTreeMap::new(),
        model == Model::Cloud,
    );
    if model == Model::Cloud {
        say(format_args!(
            "this would be sent to {}, with the form of the answer:\n{}",
            text::visible(&endpoint.url),
            text::visible(consultation.body["messages"].to_string())
        ));
        if confirm("Send it?")? != Some(true) {
            say("nothing was sent");
            return Ok(None);
        }
    }
    let (why, advice) = consultation.send()?;
    let name = model.name();
    say(format_args!("{name} says: {why}"));
    Ok(Some(match advice {
        Advice::Action(action, parameters) => {
            say(format_args!("{name} chose {}", text::visible(&action.id)));
            check(
                doctor,
                elevate::elevation(action, parameters, &why, name)?,
                symptoms,
            )?
        }
        Advice::Technician => {
            say(format_args!("{name} chose needs_technician"));
            Plan::Done(json!({ "state": "needs_technician", "chosen_by": name, "reason": why }))
        }
        Advice::OwnCommand(argv) => Plan::Done(own_command::run(&argv)?),
    }))
}

fn by_rules(
    doctor: &Doctor,
    words: &str,
    complaint: &Complaint,
    symptoms: &[Symptom],
) -> Result<Plan> {
    for unit in &complaint.sound_units {
        say(text::visible(format!("systemd shows no fault in {unit}")));
    }
    if !complaint.symptoms.is_empty() {
        return Ok(Plan::Faults(complaint.symptoms.clone()));
    }
    if complaint.says_stuck
        && let Some(unit) = complaint.sound_units.first()
    {
        let parameters = [("unit".into(), unit.clone())].into();
        match elevate::elevation(
            doctor.catalogue.find(RESTART)?,
            parameters,
            words,
            "the rules",
        ) {
            Ok(elevation) => return Ok(Plan::Errand(elevation)),
            Err(error) => say(format_args!("{error:#}")),
        }
    }
    if complaint.sound_units.is_empty() {
        say("those words name no installed service, and no fault that the doctor has measured");
    }
    say("no listed action fits that, so it needs a person");
    if !symptoms.is_empty() {
        let details = Vec::from_iter(symptoms.iter().map(|symptom| &symptom.detail));
        say(text::visible(format!(
            "`warden doctor` would look into these: {}",
            text::some_of(&details, MAX_OTHERS)
        )));
    }
    Ok(Plan::Done(
        json!({ "state": "needs_technician", "chosen_by": "the rules" }),
    ))
}

fn plan(doctor: &Doctor, words: &str, complaint: &Complaint, symptoms: &[Symptom]) -> Result<Plan> {
    let settings = &doctor.monitor.machine.settings;
    for (model, endpoint) in [
        (Model::Cloud, &settings.cloud),
        (Model::Local, &settings.model),
    ] {
        let Some(endpoint) = endpoint else {
            continue;
        };
        match by_model(doctor, model, endpoint, words, symptoms) {
            Ok(Some(plan)) => return Ok(plan),
            Ok(None) => {}
            Err(error) => say(text::visible(format!(
                "the answer of {} is refused: {error:#}",
                model.name()
            ))),
        }
    }
    by_rules(doctor, words, complaint, symptoms)
}

fn run_errand(doctor: &Doctor, elevation: &Elevation) -> Result<Value> {
    say(format_args!(
        "proposed by {}: {}",
        elevation.chooser,
        text::command_line(&elevation.argv)
    ));
    let ending = if doctor.repairs {
        elevate::request(elevation, &mut || false)?
    } else {
        None
    };
    if let Some(ending) = &ending {
        say(format_args!(
            "{} {}",
            elevate::in_words(ending.result),
            text::visible(&ending.output)
        ));
    }
    Ok(json!({
        "state": "proposed", "action": elevation.action, "argv": elevation.argv, "chosen_by": elevation.chooser,
        "reason": elevation.reason, "result": ending.map(|ending| ending.result),
    }))
}

/// An incident with the fields of its last attempt beside its own, where the record of an errand has them.
fn record(incident: &Incident) -> Value {
    let mut record = match incident.attempts.last() {
        Some(attempt) => json!(attempt),
        None => json!({ "chosen_by": "the rules" }),
    };
    if let (Value::Object(record), Value::Object(own)) = (&mut record, json!(incident)) {
        record.extend(own);
    }
    record
}

pub fn answer(doctor: &mut Doctor, words: &str) -> Result<Answer> {
    ensure!(
        words.len() <= MAX_WORDS,
        "describe it in at most {MAX_WORDS} bytes"
    );
    let mut symptoms = doctor.monitor.symptoms();
    let complaint = Complaint::read(&doctor.monitor.machine, words, &symptoms);
    for symptom in &complaint.symptoms {
        if !symptoms.iter().any(|known| known.is(symptom)) {
            symptoms.push(symptom.clone());
        }
    }
    let untreated = |record| Answer {
        symptoms: symptoms.clone(),
        incidents: vec![record],
        is_symptom_left: !complaint.symptoms.is_empty(),
    };
    let incidents = match plan(doctor, words, &complaint, &symptoms)? {
        Plan::Faults(faults) => doctor.treat_all(&faults)?,
        Plan::Repair(fault, first) => vec![doctor.treat(&fault, Some(first))?],
        Plan::Errand(elevation) => return Ok(untreated(run_errand(doctor, &elevation)?)),
        Plan::Done(record) => return Ok(untreated(record)),
    };
    Ok(Answer {
        symptoms,
        is_symptom_left: incidents.iter().any(|incident| !incident.state.is_over()),
        incidents: incidents.iter().map(record).collect(),
    })
}
