//! One symptom from its diagnosis to its end: propose, ask, measure again, and propose something else.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use warden_actions::{Action, Catalogue};
use warden_client::output::say;
use warden_doctor::{Endpoint, Monitor, Symptom};
use warden_protocol::elevation::{Effect, Elevated, Elevation};
use warden_protocol::text;

use super::elevate;
use super::model::{Advice, Consultation};

const RECHECK: Duration = Duration::from_secs(2);
const RECHECKS: usize = 4;
/// A waiting card is withdrawn once its symptom has been absent from so many readings in a row.
const ABSENCES_TO_CLEAR: u32 = 2;
/// How many of the latest errors in the system's log a model is shown.
const MAX_ERRORS_SHOWN: usize = 8;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Proposed,
    Resolved,
    /// The symptom went away while its card waited.
    Cleared,
    Unresolved,
    NeedsTechnician,
    Declined,
}

#[derive(Serialize)]
pub struct Attempt {
    action: String,
    argv: Vec<String>,
    chosen_by: String,
    reason: String,
    /// Absent if the card was never raised, or has closed by itself.
    result: Option<Effect>,
    output: String,
}

#[derive(Serialize)]
pub struct Incident {
    pub symptom: Symptom,
    state: State,
    attempts: Vec<Attempt>,
    /// What a model said and was refused, or why it said that no action helps.
    notes: Vec<String>,
}

pub struct Doctor {
    pub monitor: Monitor,
    pub catalogue: Catalogue,
    pub model: Option<Endpoint>,
    /// Whether proposals become cards.
    pub repairs: bool,
}

impl Incident {
    fn note(&mut self, note: String) {
        say(&note);
        self.notes.push(note);
    }
}

impl Doctor {
    /// Gives `None` where no action can help.
    fn propose(&self, incident: &mut Incident) -> Option<Elevation> {
        let symptom = incident.symptom.clone();
        let own = |action: &Action| {
            symptom
                .parameters
                .clone()
                .into_iter()
                .filter(|(name, _)| action.parameters.contains_key(name))
                .collect()
        };
        let by_rules = |action: &Action| {
            elevate::elevation(action, own(action), &symptom.detail, "the rules").ok()
        };
        let is_permitted = |action: &&Action| {
            action
                .symptoms
                .iter()
                .any(|code| code.eq_ignore_ascii_case(symptom.code))
                && !incident
                    .attempts
                    .iter()
                    .any(|attempt| attempt.action == action.id)
                && action.is_installed()
                && by_rules(action).is_some()
        };
        let actions = Vec::from_iter(self.catalogue.0.iter().filter(is_permitted));
        let first = by_rules(actions.first()?);
        let Some(model) = &self.model else {
            return first;
        };
        let errors = self
            .monitor
            .readings
            .get("sys.eventlog")
            .and_then(|reading| reading.value.as_array());
        let errors = Vec::from_iter(errors.into_iter().flatten().rev().take(MAX_ERRORS_SHOWN));
        let problem = json!({ "symptom": symptom, "recent_errors": errors, "failed_attempts": incident.attempts });
        let by_model = || -> Result<Result<Elevation, String>> {
            Ok(
                match Consultation::new(model, &problem, &actions, &symptom.parameters, false)
                    .send()?
                {
                    (why, Advice::Action(action, parameters)) => {
                        let elevation = elevate::elevation(
                            action,
                            own(action).into_iter().chain(parameters).collect(),
                            &why,
                            "the local model",
                        )?;
                        ensure!(
                            by_rules(action)
                                .is_some_and(|measured| measured.argv == elevation.argv),
                            "its parameters name something else than the symptom does"
                        );
                        Ok(elevation)
                    }
                    (why, _) => Err(why),
                },
            )
        };
        match by_model() {
            Ok(Ok(elevation)) => return Some(elevation),
            Ok(Err(why)) => incident.note(format!(
                "the model says that this needs a technician: {why}"
            )),
            Err(error) => {
                incident.note(format!(
                    "the model's answer is refused, so the rules choose: {}",
                    text::visible(format!("{error:#}"))
                ));
                return first;
            }
        }
        None
    }

    /// Beside the action's own test, the symptom decides, and no exit status does.
    fn verify(&mut self, symptom: &Symptom) -> Effect {
        for _ in 0..RECHECKS {
            std::thread::sleep(RECHECK / 2);
            match self.monitor.shows(symptom) {
                Some(true) => {}
                Some(false) => return Effect::Worked,
                None => return Effect::CouldNotTell,
            }
        }
        Effect::DidNotWork
    }

    fn attempt(&mut self, elevation: &Elevation, symptom: &Symptom) -> Result<Option<Elevated>> {
        let mut checked = Instant::now();
        let mut absences = 0;
        let mut has_cleared = || {
            if checked.elapsed() >= RECHECK {
                absences = if self.monitor.shows(symptom) == Some(false) {
                    absences + 1
                } else {
                    0
                };
                checked = Instant::now();
            }
            absences >= ABSENCES_TO_CLEAR
        };
        let ending = elevate::request(elevation, &mut has_cleared)?;
        let has_test = self.catalogue.find(&elevation.action)?.test.is_some();
        Ok(ending.map(|elevated| match elevated.result {
            Effect::DidNotWork if has_test => elevated,
            Effect::Worked | Effect::DidNotWork | Effect::CouldNotTell => Elevated {
                result: self.verify(symptom),
                ..elevated
            },
            _ => elevated,
        }))
    }

    pub fn treat(&mut self, symptom: &Symptom) -> Result<Incident> {
        let mut incident = Incident {
            symptom: symptom.clone(),
            state: State::NeedsTechnician,
            attempts: Vec::new(),
            notes: Vec::new(),
        };
        while let Some(elevation) = self.propose(&mut incident) {
            say(format_args!(
                "{}: proposed by {}: {}",
                symptom.code,
                elevation.chooser,
                text::command_line(&elevation.argv)
            ));
            let ending = if self.repairs {
                self.attempt(&elevation, symptom)?
            } else {
                None
            };
            if let Some(ending) = &ending {
                say(format_args!(
                    "{}: {} {}",
                    symptom.code,
                    elevate::in_words(ending.result),
                    text::visible(&ending.output)
                ));
            }
            let result = ending.as_ref().map(|ending| ending.result);
            let output = ending.map(|ending| ending.output).unwrap_or_default();
            incident.state = match result {
                None if self.repairs => State::Cleared,
                None | Some(Effect::NobodyAtHand | Effect::Refused) => State::Proposed,
                Some(Effect::Worked) => State::Resolved,
                Some(Effect::Declined) => State::Declined,
                Some(Effect::DidNotWork | Effect::CouldNotTell) => State::Unresolved,
            };
            incident.attempts.push(Attempt {
                action: elevation.action,
                argv: elevation.argv,
                chosen_by: elevation.chooser,
                reason: elevation.reason,
                result,
                output,
            });
            if incident.state != State::Unresolved {
                break;
            }
        }
        say(format_args!(
            "{}: {}: {}",
            symptom.code,
            text::visible(&symptom.detail),
            text::name_of(&incident.state).replace('_', " ")
        ));
        Ok(incident)
    }
}
