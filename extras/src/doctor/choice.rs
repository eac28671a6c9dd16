//! Chooses among the actions that can help, by the rules or with the local model.

use anyhow::{Context, Result};
use serde_json::json;
use warden_doctor::{Candidate, Endpoint, Monitor, Symptom};
use warden_protocol::elevation::Elevation;

use super::elevate;
use super::incident::Incident;
use super::model::{Advice, Consultation};

/// How many of the latest errors in the system's log a model is shown.
const MAX_ERRORS_SHOWN: usize = 8;

enum ModelsChoice {
    Action(Elevation),
    /// With its explanation.
    Person(String),
}

fn by_rules(candidate: &Candidate, symptom: &Symptom, incident: &Incident) -> Result<Elevation> {
    let parts = [
        Some(&symptom.detail),
        candidate.ground.as_ref(),
        incident.headline.as_ref(),
    ];
    let reason = Vec::from_iter(parts.into_iter().flatten().map(String::as_str)).join("; ");
    elevate::elevation(
        &candidate.action,
        candidate.parameters.clone(),
        &reason,
        "the rules",
    )
}

fn by_model(
    model: &Endpoint,
    monitor: &Monitor,
    candidates: &[Candidate],
    symptom: &Symptom,
    incident: &Incident,
) -> Result<ModelsChoice> {
    let errors = monitor
        .readings
        .get("sys.eventlog")
        .and_then(|reading| reading.value.as_array());
    let errors = Vec::from_iter(errors.into_iter().flatten().rev().take(MAX_ERRORS_SHOWN));
    let problem = json!({ "symptom": symptom, "findings": incident.findings, "recent_errors": errors, "earlier_attempts": incident.attempts });
    let mut actions = Vec::from_iter(candidates.iter().map(|candidate| &candidate.action));
    actions.sort_by_key(|action| {
        candidates
            .iter()
            .position(|candidate| candidate.action.id == action.id)
    });
    actions.dedup_by_key(|action| &action.id);
    // Reversed, so that the best candidate's value is the one that stays.
    let known = candidates
        .iter()
        .rev()
        .flat_map(|candidate| candidate.parameters.clone())
        .collect();
    let (why, advice) = Consultation::new(model, &problem, &actions, &known, false).send()?;
    let Advice::Action(action, given) = advice else {
        return Ok(ModelsChoice::Person(why));
    };
    let is_meant = |candidate: &&Candidate| {
        let parameters = candidate
            .parameters
            .clone()
            .into_iter()
            .chain(given.clone())
            .collect();
        candidate.action.id == action.id
            && action
                .render(&action.argv, &parameters)
                .is_ok_and(|argv| argv == candidate.argv)
    };
    let candidate = candidates
        .iter()
        .find(is_meant)
        .context("its parameters are not those with which the action can help")?;
    let elevation = elevate::elevation(
        action,
        candidate.parameters.clone(),
        &why,
        "the local model",
    )?;
    Ok(ModelsChoice::Action(elevation))
}

/// Gives `None` where no action can help.
pub fn choose(
    monitor: &Monitor,
    candidates: &[Candidate],
    symptom: &Symptom,
    incident: &mut Incident,
) -> Result<Option<Elevation>> {
    let Some(first) = candidates.first() else {
        return Ok(None);
    };
    if let Some(model) = &monitor.machine.settings.model {
        match by_model(model, monitor, candidates, symptom, incident) {
            Ok(ModelsChoice::Action(elevation)) => return Ok(Some(elevation)),
            Ok(ModelsChoice::Person(why)) => {
                incident.note(&format!("the model says that this needs a person: {why}"));
                return Ok(None);
            }
            Err(error) => incident.note(&format!(
                "the model's answer is refused, so the rules choose: {error:#}"
            )),
        }
    }
    by_rules(first, symptom, incident).map(Some)
}
