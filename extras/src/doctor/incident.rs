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
    /// `proposed`, `resolved`, `cleared`, `unresolved`, `needs_technician` or `declined`.
    pub state: &'static str,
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
        let by_rules =
            |action: &Action| elevate::wish(action, own(action), &symptom.detail, "the rules").ok();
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
        let errors = Vec::from_iter(errors.into_iter().flatten().rev().take(8));
        let problem = json!({ "symptom": symptom, "recent_errors": errors, "failed_attempts": incident.attempts });
        let by_model = || -> Result<Result<Elevation, String>> {
            Ok(
                match Consultation::new(model, &problem, &actions, &symptom.parameters, false)
                    .hold()?
                {
                    (why, Advice::Action(action, parameters)) => {
                        let wish = elevate::wish(
                            action,
                            own(action).into_iter().chain(parameters).collect(),
                            &why,
                            "the local model",
                        )?;
                        ensure!(
                            by_rules(action).is_some_and(|measured| measured.argv == wish.argv),
                            "its parameters name something else than the symptom does"
                        );
                        Ok(wish)
                    }
                    (why, _) => Err(why),
                },
            )
        };
        match by_model() {
            Ok(Ok(wish)) => return Some(wish),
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
        let mut measure = || {
            std::thread::sleep(RECHECK / 2);
            self.monitor.shows(symptom)
        };
        match (0..RECHECKS)
            .map(|_| measure())
            .find(|shown| *shown != Some(true))
        {
            Some(Some(_)) => Effect::Worked,
            Some(None) => Effect::CouldNotTell,
            None => Effect::DidNotWork,
        }
    }

    fn attempt(&mut self, wish: &Elevation, symptom: &Symptom) -> Result<Option<Elevated>> {
        let (mut checked, mut absences) = (Instant::now(), 0);
        let mut has_cleared = || {
            if checked.elapsed() >= RECHECK {
                absences = if self.monitor.shows(symptom) == Some(false) {
                    absences + 1
                } else {
                    0
                };
                checked = Instant::now();
            }
            absences >= 2
        };
        let ending = elevate::request(wish, &mut has_cleared)?;
        let has_test = self.catalogue.find(&wish.action)?.test.is_some();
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
            state: "",
            attempts: Vec::new(),
            notes: Vec::new(),
        };
        while incident.state.is_empty() {
            let Some(wish) = self.propose(&mut incident) else {
                incident.state = if incident.attempts.is_empty() {
                    "needs_technician"
                } else {
                    "unresolved"
                };
                break;
            };
            say(format_args!(
                "{}: proposed by {}: {}",
                symptom.code,
                wish.chooser,
                text::command_line(&wish.argv)
            ));
            let ending = if self.repairs {
                self.attempt(&wish, symptom)?
            } else {
                None
            };
            let (result, output) = ending.map_or((None, String::new()), |ending| {
                (Some(ending.result), ending.output)
            });
            result.iter().for_each(|result| {
                say(format_args!(
                    "{}: {} {}",
                    symptom.code,
                    elevate::in_words(*result),
                    text::visible(&output)
                ))
            });
            incident.state = match result {
                None if self.repairs => "cleared",
                None | Some(Effect::NobodyAtHand | Effect::Refused) => "proposed",
                Some(Effect::Worked) => "resolved",
                Some(Effect::Declined) => "declined",
                Some(Effect::DidNotWork | Effect::CouldNotTell) => "",
            };
            incident.attempts.push(Attempt {
                action: wish.action,
                argv: wish.argv,
                chosen_by: wish.chooser,
                reason: wish.reason,
                result,
                output,
            });
        }
        say(format_args!(
            "{}: {}: {}",
            symptom.code,
            text::visible(&symptom.detail),
            incident.state.replace('_', " ")
        ));
        Ok(incident)
    }
}
