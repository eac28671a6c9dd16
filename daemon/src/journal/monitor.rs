//! Watches the journal and the files that would silently be made anew, and keeps the alerts about them.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warden_journal::alerts::{Alert, Alerts, Concern};
use warden_protocol::{Acknowledged, Details, Event, EventName, Fault, Status, text};
use warden_sys::{poll, readable};

use super::recorder::Recorder;
use crate::caller::Caller;
use crate::util::{Lock, Notifier};

/// How often the files are looked at while the daemon has work.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(5);
/// How long a status waits for the check that it has asked for.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Counts the checks of the monitor's thread.
#[derive(Default)]
struct Checks {
    requested: u64,
    completed: u64,
}

pub struct Monitor {
    /// Reports each change to the alerts.
    pub changes: Notifier,
    recorder: Arc<Recorder>,
    /// Locked while their file is written.
    alerts: Lock<Alerts>,
    /// A copy of them for those who must not wait for the disk.
    published: Lock<Vec<Alert>>,
    checks: Lock<Checks>,
    check_requests: Notifier,
}

fn verify(path: &Path) -> Option<Fault> {
    warden_journal::read(path, path, |_| ControlFlow::Continue(())).fault
}

impl Monitor {
    /// Opening the journal makes missing files anew, so the losses are looked for before `open_journal` is called.
    pub fn open(
        state_folder: &Path,
        open_journal: impl FnOnce() -> Result<Recorder>,
    ) -> Result<(Self, Arc<Recorder>)> {
        let mut alerts = Alerts::read(state_folder);
        let losses = alerts.look_for_losses();
        let _ = alerts.save();
        let recorder = Arc::new(open_journal()?);
        let monitor = Self {
            changes: Notifier::default(),
            recorder: Arc::clone(&recorder),
            alerts: Lock::new(alerts),
            published: Lock::default(),
            checks: Lock::default(),
            check_requests: Notifier::default(),
        };
        monitor.record_alerts(losses);
        monitor.inspect();
        Ok((monitor, recorder))
    }

    /// Starts the thread that checks the files. It sleeps while neither the journal nor `clients` report anything.
    pub fn start(self: &Arc<Self>, clients: &Notifier) -> io::Result<()> {
        let waker = Notifier::subscribe(&[&self.check_requests, &self.recorder.changes, clients])?;
        let monitor = Arc::clone(self);
        std::thread::Builder::new().spawn(move || {
            let mut last_inspection = Instant::now();
            loop {
                waker.reset();
                let requested = monitor.checks.lock().requested;
                let is_requested = requested > monitor.checks.lock().completed;
                if is_requested || last_inspection.elapsed() >= INSPECTION_INTERVAL {
                    last_inspection = Instant::now();
                    monitor.inspect();
                }
                monitor.verify_if_suspect();
                monitor.checks.update(|checks| checks.completed = requested);
                let _ = poll([readable(&*waker)], None);
            }
        })?;
        Ok(())
    }

    /// On a full disk an alert shows all the same, and is saved at a later inspection.
    fn publish_and_save(&self, alerts: &mut Alerts) -> io::Result<()> {
        if *self.published.lock() != alerts.list() {
            *self.published.lock() = alerts.list().to_vec();
            self.changes.notify();
        }
        alerts.save()
    }

    fn record_alerts(&self, reasons: Vec<String>) {
        for reason in reasons {
            let details = Details {
                reason: Some(reason),
                ..Details::default()
            };
            let event = Event::now(EventName::Alert, Status::Failed, details);
            self.recorder.record_or_queue(vec![event]);
        }
    }

    /// Raises an alert for all that is wrong and can be seen without reading the entries.
    pub fn inspect(&self) {
        let mut alerts = self.alerts.lock();
        for finding in self.recorder.inspect() {
            let reason = finding.details.reason.unwrap_or_default();
            if finding.event == EventName::JournalDamaged {
                alerts.raise(Concern::Damage, format!("the journal is damaged: {reason}"));
            } else {
                alerts.raise(Concern::Journal, reason);
            }
        }
        let mut unrecorded = alerts.look_for_losses();
        unrecorded.extend(alerts.recognise_journal(self.recorder.first_key()));
        let _ = self.publish_and_save(&mut alerts);
        self.record_alerts(unrecorded);
    }

    fn verify_if_suspect(&self) {
        if !self.recorder.take_suspicion() || self.alerts.lock().has(Concern::Damage) {
            return;
        }
        if let Some(fault) = verify(&self.recorder.path) {
            self.report(&fault);
        }
    }

    /// Takes what a verification has found.
    pub fn report(&self, fault: &Fault) {
        let mut alerts = self.alerts.lock();
        if !alerts.has(Concern::Damage) {
            alerts.raise(Concern::Damage, format!("the journal is broken at {fault}"));
            let _ = self.publish_and_save(&mut alerts);
        }
    }

    /// The alerts as of the last check.
    pub fn alerts(&self) -> Vec<Alert> {
        self.published.lock().clone()
    }

    /// The alerts after a new check, or as far as that has come in a moment.
    pub fn fresh_alerts(&self) -> Vec<Alert> {
        let number = self.checks.update(|checks| {
            checks.requested += 1;
            checks.requested
        });
        self.check_requests.notify();
        drop(
            self.checks
                .wait_at_most(CHECK_TIMEOUT, |checks| checks.completed >= number),
        );
        self.alerts()
    }

    /// Clears the alerts, and journals who did. A journal that does not verify is set aside, whole.
    pub fn acknowledge(&self, caller: &Caller) -> Result<Acknowledged> {
        self.inspect();
        self.recorder.sync()?;
        let fault = verify(&self.recorder.path);
        if let Some(fault) = &fault {
            self.report(fault);
        }
        let acknowledged = self.alerts();
        let set_aside = match fault {
            Some(_) => Some(text::path(self.recorder.set_aside()?)),
            None => None,
        };
        let event = |alert: &Alert| {
            let details = Details {
                reason: Some(alert.to_string()),
                by: Some(caller.describe()),
                ..Details::default()
            };
            Event::now(EventName::AlertAcknowledged, Status::Ok, details).of_user(caller.peer.uid)
        };
        self.recorder
            .record(acknowledged.iter().map(event).collect())?;
        self.recorder.sync()?;

        let mut alerts = self.alerts.lock();
        alerts.remove(&acknowledged);
        self.publish_and_save(&mut alerts)
            .context("the alerts cannot be saved")?;
        Ok(Acknowledged {
            alerts: acknowledged.iter().map(Alert::to_string).collect(),
            set_aside,
        })
    }
}
