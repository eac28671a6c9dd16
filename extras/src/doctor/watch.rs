//! `warden doctor --watch`: treats each new fault, without letting one waiting card hold up another.

use std::io::{self, IsTerminal};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use warden_actions::Catalogue;
use warden_client::output::{print_json, say};
use warden_doctor::{Monitor, Symptom};
use warden_protocol::elevation::Effect;
use warden_protocol::text;

use super::incident::{Incident, State};
use super::treatment::Doctor;
use super::{elevate, report};

/// How long a fault must be gone before its return is a new incident.
const QUIET: Duration = Duration::from_secs(30);
/// The pauses before a card that reached nobody is raised again. Each is twice the one before.
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LAST_RETRY: Duration = Duration::from_secs(15 * 60);
const MAX_OPEN_CASES: usize = 16;

enum Ending {
    /// The fault is gone.
    Over,
    /// The fault is left, and a person knows of it.
    Told,
    ReachedNobody,
}

enum Progress {
    Open(JoinHandle<Ending>),
    Due(Instant),
    Told,
}

struct Case {
    symptom: Symptom,
    last_seen: Instant,
    progress: Progress,
    next_pause: Duration,
}

#[derive(Clone, Copy)]
struct Manner {
    json: bool,
    is_at_terminal: bool,
}

/// Raises a card that changes nothing, since a phone shows no log.
fn notify(doctor: &mut Doctor, incident: &Incident) -> Result<Ending> {
    let parts = [
        Some(&incident.symptom.detail),
        incident.headline.as_ref(),
        incident.ruled_out.first().map(|first| &first.reason),
    ];
    let reason = Vec::from_iter(parts.into_iter().flatten().map(String::as_str)).join("; ");
    let notice = elevate::elevation(
        doctor.catalogue.find(elevate::NOTICE)?,
        Default::default(),
        &reason,
        "the rules",
    )?;
    let Some(ending) = doctor.request(&notice, &incident.symptom)? else {
        return Ok(Ending::Over);
    };
    if matches!(ending.result, Effect::NobodyAtHand | Effect::Refused) {
        incident.tell(&format!(
            "nobody was told: {}. {}",
            elevate::in_words(ending.result),
            ending.output
        ));
        return Ok(Ending::ReachedNobody);
    }
    Ok(Ending::Told)
}

fn handle(
    monitor: Monitor,
    symptoms: &[Symptom],
    symptom: &Symptom,
    manner: Manner,
) -> Result<Ending> {
    let mut doctor = Doctor {
        monitor,
        catalogue: Catalogue::load()?,
        repairs: true,
    };
    let incident = doctor.treat(symptom, None)?;
    if manner.json {
        print_json(&report::document(&doctor.monitor, symptoms, &[&incident]))?;
    }
    Ok(match incident.state {
        State::Resolved | State::Cleared => Ending::Over,
        State::Proposed => Ending::ReachedNobody,
        State::Declined => Ending::Told,
        State::Unresolved | State::NeedsTechnician if manner.is_at_terminal => Ending::Told,
        State::Unresolved | State::NeedsTechnician => notify(&mut doctor, &incident)?,
    })
}

impl Case {
    fn open(&mut self, monitor: &Monitor, manner: Manner) -> Result<()> {
        let symptoms = monitor.symptoms();
        let symptom = self.symptom.clone();
        let monitor = monitor.fork();
        // A terminal shows one card at a time, and an interrupt there ends the doctor.
        if manner.is_at_terminal {
            self.close(handle(monitor, &symptoms, &symptom, manner)?);
            return Ok(());
        }
        self.progress = Progress::Open(std::thread::Builder::new().spawn(move || {
            handle(monitor, &symptoms, &symptom, manner).unwrap_or_else(|error| {
                say(text::visible(format!("{}: {error:#}", symptom.code)));
                Ending::ReachedNobody
            })
        })?);
        Ok(())
    }

    fn close(&mut self, ending: Ending) {
        self.last_seen = Instant::now();
        self.progress = match ending {
            Ending::Told => Progress::Told,
            // If it comes back at once, it is treated again, at ever longer intervals.
            Ending::Over | Ending::ReachedNobody => Progress::Due(Instant::now() + self.next_pause),
        };
        self.next_pause = (self.next_pause * 2).min(LAST_RETRY);
    }

    fn collect(&mut self) {
        match std::mem::replace(&mut self.progress, Progress::Told) {
            Progress::Open(thread) if thread.is_finished() => {
                self.close(thread.join().unwrap_or(Ending::ReachedNobody))
            }
            unchanged => self.progress = unchanged,
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.progress, Progress::Open(_))
    }
}

pub fn watch(mut monitor: Monitor, json: bool) -> Result<u8> {
    let manner = Manner {
        json,
        is_at_terminal: io::stdin().is_terminal(),
    };
    let mut cases: Vec<Case> = Vec::new();
    loop {
        for case in &mut cases {
            case.collect();
        }
        for symptom in monitor.symptoms() {
            let has_room = cases.iter().filter(|case| case.is_open()).count() < MAX_OPEN_CASES;
            let now = Instant::now();
            if !cases
                .iter()
                .any(|case| case.symptom.is_same_fault(&symptom))
            {
                cases.push(Case {
                    symptom: symptom.clone(),
                    last_seen: now,
                    progress: Progress::Due(now),
                    next_pause: FIRST_RETRY,
                });
            }
            let Some(case) = cases
                .iter_mut()
                .find(|case| case.symptom.is_same_fault(&symptom))
            else {
                continue;
            };
            let is_due = match case.progress {
                Progress::Open(_) => false,
                Progress::Due(time) => time <= now,
                Progress::Told => !case.symptom.is(&symptom),
            };
            case.last_seen = now;
            if is_due && has_room {
                case.symptom = symptom;
                case.open(&monitor, manner)?;
            }
        }
        cases.retain(|case| case.is_open() || case.last_seen.elapsed() < QUIET);
        monitor.tick();
    }
}
