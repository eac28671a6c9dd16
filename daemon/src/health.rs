//! Watches the journal and the files that would silently be made anew, and keeps the alerts about them.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_journal::alerts::{Alert, Alerts, Concern};
use warden_protocol::{Acknowledged, Details, Event, EventName, Fault, Status, text};

use crate::recorder::Recorder;

/// How often the files are looked at while the daemon has work.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(5);
/// How long a status waits for a verification that is under way.
const VERIFICATION_TIMEOUT: Duration = Duration::from_secs(2);

struct State {
    alerts: Alerts,
    /// The alerts that the journal has yet to record.
    unrecorded: Vec<String>,
    inspected: Option<Instant>,
    is_verifying: bool,
}

pub struct Health {
    state: Mutex<State>,
    verified: Condvar,
}

fn verify(path: &Path) -> Option<Fault> {
    warden_journal::read(path, path, |_| ControlFlow::Continue(())).fault
}

impl Health {
    /// Must come before whatever makes missing files anew.
    pub fn open(state_folder: &Path) -> Arc<Self> {
        let mut alerts = Alerts::read(state_folder);
        let unrecorded = alerts.look_for_losses();
        // Here and below: on a full disk an alert shows all the same, and is saved at a later inspection.
        let _ = alerts.save();
        let state = State {
            alerts,
            unrecorded,
            inspected: None,
            is_verifying: false,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            verified: Condvar::new(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Raises an alert for all that is wrong and can be seen without reading the entries.
    pub fn inspect(&self, recorder: &Recorder) {
        let State {
            alerts,
            unrecorded,
            inspected,
            ..
        } = &mut *self.lock();
        *inspected = Some(Instant::now());
        for Event { event, details, .. } in recorder.inspect() {
            let reason = details.reason.unwrap_or_default();
            match event {
                EventName::JournalDamaged => {
                    alerts.raise(Concern::Damage, format!("the journal is damaged: {reason}"))
                }
                _ => alerts.raise(Concern::Journal, reason),
            }
        }
        unrecorded.extend(alerts.look_for_losses());
        unrecorded.extend(alerts.recognise_journal(recorder.first_key()));
        let _ = alerts.save();
        for reason in unrecorded.drain(..) {
            let details = Details {
                reason: Some(reason),
                ..Details::default()
            };
            let _ = recorder.append(
                vec![Event::now(EventName::Alert, Status::Failed, details)],
                true,
            );
        }
    }

    /// Verifies the journal in the background, if there are signs that someone else has changed it.
    fn verify_if_suspect(self: &Arc<Self>, recorder: &Recorder) {
        let mut state = self.lock();
        if state.is_verifying || !recorder.take_suspicion() || state.alerts.has(Concern::Damage) {
            return;
        }
        let (health, path) = (Arc::clone(self), recorder.path.clone());
        let verifying = std::thread::Builder::new().spawn(move || {
            if let Some(fault) = verify(&path) {
                health.report(&fault);
            }
            health.lock().is_verifying = false;
            health.verified.notify_all();
        });
        state.is_verifying = verifying.is_ok();
    }

    /// Inspects the files, unless that was done a moment ago.
    pub fn tick(self: &Arc<Self>, recorder: &Recorder) {
        if self
            .lock()
            .inspected
            .is_none_or(|time| time.elapsed() >= INSPECTION_INTERVAL)
        {
            self.inspect(recorder);
        }
        self.verify_if_suspect(recorder);
    }

    /// Takes what a verification has found.
    pub fn report(&self, fault: &Fault) {
        let alerts = &mut self.lock().alerts;
        if !alerts.has(Concern::Damage) {
            alerts.raise(Concern::Damage, format!("the journal is broken at {fault}"));
            let _ = alerts.save();
        }
    }

    /// The alerts as of the last inspection.
    pub fn known(&self) -> Vec<Alert> {
        self.lock().alerts.list().to_vec()
    }

    /// The alerts as of now.
    pub fn current(self: &Arc<Self>, recorder: &Recorder) -> Vec<Alert> {
        self.inspect(recorder);
        self.verify_if_suspect(recorder);
        drop(
            self.verified
                .wait_timeout_while(self.lock(), VERIFICATION_TIMEOUT, |state| {
                    state.is_verifying
                }),
        );
        self.known()
    }

    /// Clears the alerts, and journals who did. A journal that does not verify is set aside, whole.
    pub fn acknowledge(&self, recorder: &Recorder, uid: u32, by: &str) -> Result<Acknowledged> {
        self.inspect(recorder);
        recorder.sync()?;
        let fault = verify(&recorder.path);
        if let Some(fault) = &fault {
            self.report(fault);
        }
        let alerts = self.known();
        let set_aside = match fault {
            Some(_) => Some(text::path(recorder.set_aside()?)),
            None => None,
        };
        let event = |alert: &Alert| {
            let details = Details {
                reason: Some(alert.to_string()),
                by: Some(by.into()),
                ..Details::default()
            };
            Event {
                uid: Some(uid),
                ..Event::now(EventName::AlertAcknowledged, Status::Ok, details)
            }
        };
        recorder.append(alerts.iter().map(event).collect(), false)?;
        recorder.sync()?;
        let mut state = self.lock();
        state.alerts.remove(&alerts);
        state.alerts.save().context("the alerts cannot be saved")?;
        Ok(Acknowledged {
            alerts: alerts.iter().map(Alert::to_string).collect(),
            set_aside,
        })
    }
}
