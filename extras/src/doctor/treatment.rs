//! One fault from its diagnosis to its end: propose, ask, measure again, and propose something else.

use std::time::{Duration, Instant};

use anyhow::Result;
use warden_actions::{Action, Catalogue};
use warden_doctor::{Code, Diagnosis, History, Measured, Monitor, Symptom};
use warden_protocol::elevation::{Effect, Elevated, Elevation};
use warden_protocol::text;

use super::incident::{Attempt, Incident, State};
use super::{choice, elevate};

const RECHECK: Duration = Duration::from_secs(2);
/// How long a fault has to go away after an action.
const SETTLING_TIME: Duration = Duration::from_secs(8);
/// A fault is gone once it has been absent from so many readings in a row.
const ABSENCES_TO_CLEAR: u32 = 2;
/// A service must run through so many, a second apart, since a broken one may take a while to fail.
const READINGS_OF_A_SERVICE: u32 = 7;
/// One fault is worth no more cards.
const MAX_ATTEMPTS: usize = 6;

pub struct Doctor {
    pub monitor: Monitor,
    pub catalogue: Catalogue,
    /// Whether proposals become cards.
    pub repairs: bool,
}

impl Doctor {
    pub fn diagnose(&self, symptom: &Symptom, history: History) -> Diagnosis {
        Diagnosis::of(&self.monitor.machine, symptom, &self.catalogue, history)
    }

    /// What a built-in action for a service does can be measured, and those all have `needs`.
    fn history(&self, incident: &Incident) -> History {
        let is_unmeasured = |attempt: &Attempt| {
            attempt.result.is_some()
                && self
                    .catalogue
                    .find(&attempt.action)
                    .is_ok_and(|action| action.needs.is_empty())
        };
        if incident.attempts.last().is_some_and(is_unmeasured) {
            History::Mended
        } else {
            History::Untouched
        }
    }

    /// Raises a card, which closes if the fault goes away or becomes another. That gives `None`.
    pub fn request(
        &mut self,
        elevation: &Elevation,
        symptom: &Symptom,
    ) -> Result<Option<Elevated>> {
        let mut checked = Instant::now();
        let mut absences = 0;
        elevate::request(elevation, &mut || {
            if checked.elapsed() >= RECHECK {
                absences = match self.monitor.measure(symptom) {
                    Measured::Present(now) if now.is(symptom) => 0,
                    Measured::Present(_) | Measured::Gone => absences + 1,
                    Measured::Unknown => 0,
                };
                checked = Instant::now();
            }
            absences >= ABSENCES_TO_CLEAR
        })
    }

    /// Measures until the fault has stayed away, has become another, or has had its time.
    fn settle(&mut self, symptom: &Symptom, time: Duration) -> Measured {
        let deadline = Instant::now() + time;
        let needed = match symptom.code {
            Code::ServiceStopped | Code::ServiceMasked => READINGS_OF_A_SERVICE,
            _ => ABSENCES_TO_CLEAR,
        };
        let mut absences = 0;
        loop {
            std::thread::sleep(RECHECK / 2);
            match self.monitor.measure(symptom) {
                Measured::Gone if absences + 1 < needed => absences += 1,
                Measured::Present(now) if now.is(symptom) && Instant::now() < deadline => {
                    absences = 0
                }
                settled => return settled,
            }
        }
    }

    /// The fault decides whether an action has worked, and no exit status does. One that only prepares has worked once it is no longer needed.
    fn judge(
        &self,
        action: &Action,
        argv: &[String],
        reported: Effect,
        after: &Measured,
    ) -> Effect {
        match after {
            Measured::Gone => Effect::Worked,
            Measured::Unknown => Effect::CouldNotTell,
            Measured::Present(now) if action.prepares && reported != Effect::DidNotWork => {
                let is_still_needed = self
                    .diagnose(now, History::Untouched)
                    .candidates
                    .iter()
                    .any(|candidate| candidate.argv == argv);
                if is_still_needed {
                    Effect::DidNotWork
                } else {
                    Effect::Worked
                }
            }
            Measured::Present(_) => Effect::DidNotWork,
        }
    }

    /// Gives the fault as it shows afterwards, if the incident goes on.
    fn attempt(
        &mut self,
        elevation: Elevation,
        symptom: &Symptom,
        incident: &mut Incident,
    ) -> Result<Option<Symptom>> {
        incident.tell(&format!(
            "proposed by {}: {}",
            elevation.chooser,
            text::command_line(&elevation.argv)
        ));
        let ending = if self.repairs {
            self.request(&elevation, symptom)?
        } else {
            None
        };
        let mut result = ending.as_ref().map(|ending| ending.result);
        let mut after = Measured::Unknown;
        incident.state = match result {
            None if self.repairs => {
                after = self.monitor.measure(symptom);
                State::Cleared
            }
            None | Some(Effect::NobodyAtHand | Effect::Refused) => State::Proposed,
            Some(Effect::Declined) => State::Declined,
            Some(reported @ (Effect::Worked | Effect::DidNotWork | Effect::CouldNotTell)) => {
                let action = self.catalogue.find(&elevation.action)?.clone();
                let time = if reported == Effect::DidNotWork {
                    Duration::ZERO
                } else {
                    SETTLING_TIME
                };
                after = self.settle(symptom, time);
                result = Some(self.judge(&action, &elevation.argv, reported, &after));
                if matches!(after, Measured::Gone) {
                    State::Resolved
                } else {
                    State::Unresolved
                }
            }
        };
        let output = ending.map(|ending| ending.output).unwrap_or_default();
        for line in output.lines() {
            incident.tell(&format!("  {line}"));
        }
        match (result, &after) {
            (Some(Effect::Worked), Measured::Present(now)) => {
                incident.tell(&format!("that step worked, but {}", now.detail))
            }
            (Some(Effect::DidNotWork), Measured::Present(now)) => {
                incident.tell(&format!("it did not work: {}", now.detail))
            }
            (Some(Effect::NobodyAtHand), _) => incident.tell("it needs an approval, and nobody is at hand; keep `warden approve` running, or pair a phone"),
            (Some(result), _) => incident.tell(elevate::in_words(result)),
            (None, _) => {}
        }
        incident.attempts.push(Attempt {
            action: elevation.action,
            argv: elevation.argv,
            chosen_by: elevation.chooser,
            reason: elevation.reason,
            result,
            output,
        });
        let Measured::Present(now) = after else {
            return Ok(None);
        };
        incident.state = State::Unresolved;
        Ok(Some(now))
    }

    /// `chosen` is a first action that has been chosen already.
    pub fn treat(&mut self, symptom: &Symptom, mut chosen: Option<Elevation>) -> Result<Incident> {
        let mut incident = Incident::new(symptom);
        incident.tell(&symptom.detail);
        let mut remaining = Some(symptom.clone());
        while let Some(symptom) = remaining.take() {
            let Diagnosis {
                findings,
                headline,
                mut candidates,
                ruled_out,
            } = self.diagnose(&symptom, self.history(&incident));
            incident.add_findings(findings);
            incident.headline = headline;
            incident.ruled_out = ruled_out;
            if incident.attempts.len() >= MAX_ATTEMPTS {
                break;
            }
            candidates.retain(|candidate| {
                !incident
                    .attempts
                    .iter()
                    .any(|attempt| attempt.argv == candidate.argv)
            });
            if chosen.is_none() {
                chosen = choice::choose(&self.monitor, &candidates, &symptom, &mut incident)?;
            }
            if let Some(elevation) = chosen.take() {
                remaining = self.attempt(elevation, &symptom, &mut incident)?;
            }
        }
        incident.tell_ending();
        Ok(incident)
    }

    /// Treats each in turn, but for those that an earlier repair has ended.
    pub fn treat_all(&mut self, symptoms: &[Symptom]) -> Result<Vec<Incident>> {
        let mut incidents = Vec::new();
        for symptom in symptoms {
            if !self.repairs || !matches!(self.monitor.measure(symptom), Measured::Gone) {
                incidents.push(self.treat(symptom, None)?);
            }
        }
        Ok(incidents)
    }
}
