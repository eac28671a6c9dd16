//! Looks into one symptom, and finds the actions whose preconditions hold for it.

use std::cmp::Reverse;
use std::path::Path;

use serde::Serialize;
use warden_actions::{Action, Catalogue, Frees, Test};
use warden_protocol::text;

use crate::code::{Area, Code};
use crate::disk::{self, FullDisk, Gain};
use crate::fit::{Fit, Unfit, relevant_if, require};
use crate::needs::Facts;
use crate::parameters::{Parameters, combinations};
use crate::service::{self, History, Unit};
use crate::{Machine, Symptom, findings, probe, resolvers};

/// An action that can help, with its parameters.
pub struct Candidate {
    pub action: Action,
    pub parameters: Parameters,
    pub argv: Vec<String>,
    /// Why it can help, where there is more to say than the symptom.
    pub ground: Option<String>,
    frees: Option<Frees>,
    gain: Option<Gain>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct RuledOut {
    pub action: String,
    pub reason: String,
}

#[derive(Default)]
pub struct Diagnosis {
    pub findings: Vec<String>,
    /// The finding that belongs on a card.
    pub headline: Option<String>,
    /// The best comes first.
    pub candidates: Vec<Candidate>,
    pub ruled_out: Vec<RuledOut>,
}

struct Examiner<'a> {
    facts: Facts<'a>,
    disk: Option<FullDisk>,
}

fn render(
    action: &Action,
    template: &[String],
    parameters: &Parameters,
) -> Result<Vec<String>, Unfit> {
    action
        .render(template, parameters)
        .map_err(|error| Unfit::Because(format!("{error:#}")))
}

fn passes(test: &Test, argv: &[String]) -> Result<bool, Unfit> {
    probe::passes(argv, test.prints.as_deref())
        .map_err(|error| Unfit::Because(format!("its precondition cannot be tested: {error:#}")))
}

/// An action that states no precondition has nothing to do while its own test passes.
fn check_commands(action: &Action, parameters: &Parameters) -> Fit {
    if let Some(when) = &action.when {
        let argv = render(action, &when.argv, parameters)?;
        return require(
            passes(when, &argv)?,
            format!(
                "it is only for when {}, and `{}` says no",
                when.says,
                text::command_line(&argv)
            ),
        );
    }
    if let Some(test) = &action.test
        && action.needs.is_empty()
        && action.frees.is_none()
    {
        let argv = render(action, &test.argv, parameters)?;
        return require(
            !passes(test, &argv)?,
            format!(
                "it has nothing to do, since `{}` passes already",
                text::command_line(&argv)
            ),
        );
    }
    Ok(())
}

/// What the action says that it frees. If it says nothing, it is taken to free the folders that it names and what its test looks at.
fn what_it_frees(action: &Action, parameters: &Parameters) -> Result<Option<Frees>, Unfit> {
    match &action.frees {
        Some(Frees::Paths(paths)) => {
            return Ok(Some(Frees::Paths(render(action, paths, parameters)?)));
        }
        Some(store) => return Ok(Some(store.clone())),
        None if action.when.is_some() => return Ok(None),
        None => {}
    }
    let mut paths = render(action, &action.argv, parameters)?;
    paths.retain(|word| Path::new(word).is_dir());
    if let Some(test) = &action.test {
        paths.extend(render(action, &test.argv, parameters)?.into_iter().skip(1));
    }
    paths.retain(|word| word.starts_with('/') && Path::new(word).exists());
    Ok((!paths.is_empty()).then_some(Frees::Paths(paths)))
}

impl Examiner<'_> {
    fn examine(&self, action: &Action, parameters: Parameters) -> Result<Candidate, Unfit> {
        let Facts {
            machine, symptom, ..
        } = self.facts;
        let argv = render(action, &action.argv, &parameters)?;
        let subjects = render(action, &action.subjects, &parameters)?;
        let is_subject = |subject: &String| {
            *subject == symptom.subject || format!("{subject}.service") == symptom.subject
        };
        relevant_if(subjects.is_empty() || subjects.iter().any(is_subject))?;
        check_commands(action, &parameters)?;

        let mut ground = action.when.as_ref().map(|when| text::visible(&when.says));
        let mut gain = None;
        let frees = what_it_frees(action, &parameters)?;
        if let (Some(disk), Some(frees)) = (&self.disk, &frees) {
            let found = disk::gain(machine, disk, frees);
            require(
                found != Gain::About(0),
                format!(
                    "`{}` would free nothing on {}",
                    text::command_line(&argv),
                    disk.name
                ),
            )?;
            if let Gain::About(amount) = found {
                let [amount, excess] = [amount, disk.shortage.excess]
                    .map(|amount| disk.shortage.resource.show(amount));
                ground = Some(format!("would free about {amount}, and {excess} must go"));
            }
            gain = Some(found);
        }
        Ok(Candidate {
            action: action.clone(),
            parameters,
            argv,
            ground,
            frees,
            gain,
        })
    }

    /// The action with each set of values that it could have.
    fn variants(
        &self,
        action: &Action,
        measured: &Parameters,
    ) -> Result<Vec<Result<Candidate, Unfit>>, Unfit> {
        for need in &action.needs {
            self.facts.check(*need)?;
        }
        if !action.is_installed() {
            relevant_if(action.frees.is_none())?;
            return Err(Unfit::Because(format!(
                "the program of `{}` is not installed",
                text::command_line(&action.argv)
            )));
        }
        let combinations = combinations(self.facts.machine, action, measured)?;
        Ok(combinations
            .into_iter()
            .map(|parameters| self.examine(action, parameters))
            .collect())
    }
}

impl Diagnosis {
    pub fn of(
        machine: &Machine,
        symptom: &Symptom,
        catalogue: &Catalogue,
        history: History,
    ) -> Self {
        let unit = match (symptom.code, symptom.code.area()) {
            (_, Area::Service) => Unit::named(machine, &symptom.subject),
            (Code::DnsFailure, _) => resolvers::local_service(machine),
            _ => None,
        };
        let mut measured = symptom.parameters.clone();
        measured.extend(unit.as_ref().map(|unit| ("unit".into(), unit.id().into())));
        let facts = Facts {
            machine,
            symptom,
            unit,
            history,
        };

        let mut diagnosis = Self::default();
        let mut disk = None;
        if symptom.code == Code::DiskLow {
            let Some(full) = FullDisk::named(machine, &symptom.subject) else {
                return diagnosis;
            };
            diagnosis.findings = disk::findings(machine, &full);
            disk = Some(full);
        } else {
            diagnosis.findings = findings::findings(&facts);
        }
        let error = facts
            .unit
            .as_ref()
            .and_then(|unit| service::last_error(machine, unit));
        diagnosis.headline = error
            .map(|line| format!("its log: {line}"))
            .or(diagnosis.findings.first().cloned());

        let examiner = Examiner { facts, disk };
        for action in &catalogue.0 {
            if !action
                .symptoms
                .iter()
                .any(|code| symptom.code.is_named(code))
            {
                continue;
            }
            for variant in examiner
                .variants(action, &measured)
                .unwrap_or_else(|unfit| vec![Err(unfit)])
            {
                match variant {
                    Ok(candidate) => diagnosis.candidates.push(candidate),
                    Err(Unfit::Because(reason)) => diagnosis.rule_out(action, &reason),
                    Err(Unfit::Irrelevant) => {}
                }
            }
        }
        if let Some(disk) = &examiner.disk {
            diagnosis.rank_by_gain(disk.shortage.excess);
        }
        diagnosis
    }

    fn rule_out(&mut self, action: &Action, reason: &str) {
        let reason = text::visible(reason);
        if !self
            .ruled_out
            .iter()
            .any(|earlier| earlier.reason == reason)
        {
            self.ruled_out.push(RuledOut {
                action: text::visible(&action.id),
                reason,
            });
        }
    }

    /// Those that free enough come first, the least risky before the others. Those that free less stay only if together they free enough.
    fn rank_by_gain(&mut self, excess: u64) {
        let amount = |candidate: &Candidate| match candidate.gain {
            Some(Gain::About(amount)) => Some(amount),
            Some(Gain::Unknown) | None => None,
        };
        let is_partial =
            |candidate: &Candidate| amount(candidate).is_some_and(|amount| amount < excess);
        // Values that differ only in a number free the same files.
        self.candidates.dedup_by(|one, other| {
            one.action.id == other.action.id && amount(one).is_some() && one.frees == other.frees
        });
        let together = self
            .candidates
            .iter()
            .filter_map(amount)
            .fold(0, u64::saturating_add);
        if together < excess {
            for candidate in Vec::from_iter(
                self.candidates
                    .extract_if(.., |candidate| is_partial(candidate)),
            ) {
                let reason = format!(
                    "`{}` {}",
                    text::command_line(&candidate.argv),
                    candidate.ground.unwrap_or_default()
                );
                self.rule_out(&candidate.action, &reason);
            }
        }
        self.candidates.sort_by_key(|candidate| {
            let amount = amount(candidate);
            (
                is_partial(candidate),
                amount.is_none(),
                candidate.action.risk as u8,
                Reverse(amount),
            )
        });
    }
}
