//! Carries out an approved plan: each of its contracts in a run of its own.

use std::collections::HashMap;
use std::io::{self, PipeReader, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::json;
use warden_client::journal::recall;
use warden_contracts::contract::Contract;
use warden_contracts::engine::{Engine, Host};
use warden_contracts::plan::{Service, Step};
use warden_contracts::{Stop, Subject, Worker, audit};
use warden_protocol::{Details, Event, EventName, Recall, Status};
use warden_sys::signals::Signals;

use super::guarded::Guarded;
use super::report::Report;

const MAX_KEPT: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;
const MAX_TAIL: usize = 128 << 10;
const MAX_COPIED_REFUSALS: usize = 100;
/// A service that lasts so long has started.
const STARTUP_TIME: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct RunOptions {
    /// Whether what the policy asks about may raise a card.
    pub is_interactive: bool,
    /// Whether standard output is the command's, or is kept for our own JSON.
    pub owns_output: bool,
    /// Those that end it early.
    pub signals: Option<Signals>,
}

struct Runner<'a> {
    report: &'a Report<'a>,
    run_options: RunOptions,
    services: HashMap<String, Guarded>,
    is_interrupted: bool,
}

/// Passes a stream on as it comes. Gives its beginning and, if it was longer, its end.
fn relay(mut stream: PipeReader, mut to: impl Write) -> (String, String) {
    let mut kept = Vec::new();
    let mut tail = Vec::new();
    let mut chunk = vec![0; READ_SIZE];
    while let Ok(length @ 1..) = stream.read(&mut chunk) {
        let _ = to.write_all(&chunk[..length]).and_then(|()| to.flush());
        let (first, rest) = chunk[..length].split_at(length.min(MAX_KEPT - kept.len()));
        kept.extend(first);
        tail.extend(rest);
        tail.drain(..tail.len().saturating_sub(MAX_TAIL));
    }
    (
        String::from_utf8_lossy(&kept).into(),
        String::from_utf8_lossy(&tail).into(),
    )
}

/// Gives the service if it has stayed up. What it prints goes to standard error.
pub fn start_service(
    service: &Service,
    frozen: &[std::path::PathBuf],
    site: &warden_contracts::Site,
) -> Result<Option<Guarded>> {
    let (guarded, streams) = Guarded::start(&service.start, &service.start, frozen, false, site)?;
    for mut stream in streams {
        std::thread::Builder::new().spawn(move || io::copy(&mut stream, &mut io::stderr()))?;
    }
    if guarded.has_ended(STARTUP_TIME)? {
        guarded.finish()?;
        return Ok(None);
    }
    Ok(Some(guarded))
}

pub fn stop_service(guarded: Guarded, service: &Service) -> Result<()> {
    guarded.ask_to_end(&service.stop)?;
    // One that was killed has no last word.
    let _ = guarded.finish();
    Ok(())
}

impl Runner<'_> {
    fn take_signal(&mut self) -> bool {
        let is_new = self
            .run_options
            .signals
            .as_ref()
            .and_then(Signals::take)
            .is_some();
        self.is_interrupted |= is_new;
        is_new
    }

    /// A step may reach the services of its own plan.
    fn with_services(&self, contract: &Contract) -> Contract {
        let mut contract = contract.clone();
        contract.allowed_hosts.extend(
            self.services
                .values()
                .flat_map(Guarded::ports)
                .map(|port| format!("localhost:{port}")),
        );
        contract
    }

    fn copy_refusals(&self, run: &str) -> Result<()> {
        let refusals = recall(Recall::Refusals(run.into()))?
            .into_iter()
            .take(MAX_COPIED_REFUSALS);
        let events = refusals
            .map(|event| Event {
                details: self.report.mark(event.details),
                ..event
            })
            .collect();
        audit::append(events, self.report.site)
    }
}

impl Host for Runner<'_> {
    fn run(&mut self, contract: &Contract, approved: &Contract) -> Result<Worker> {
        let Report { site, manifest, .. } = self.report;
        let contract = &self.with_services(contract);
        let (guarded, [output, errors]) = Guarded::start(
            contract,
            approved,
            manifest.as_slice(),
            self.run_options.is_interactive,
            site,
        )?;
        let run = guarded.run.clone();
        let deadline = Instant::now() + Duration::from_millis(contract.timeout_ms);
        let shown: Box<dyn Write + Send> = if self.run_options.owns_output {
            Box::new(io::stdout())
        } else {
            Box::new(io::stderr())
        };
        let output = std::thread::Builder::new().spawn(|| relay(output, shown))?;
        let errors = std::thread::Builder::new().spawn(|| relay(errors, io::stderr()))?;
        let mut timed_out = false;
        let was_interrupted = loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let has_ended = guarded.has_ended(left.min(TICK))?;
            let was_interrupted = self.take_signal();
            if has_ended || was_interrupted {
                break was_interrupted;
            }
            if left.is_zero() {
                timed_out = true;
                break false;
            }
        };
        let ended = guarded.finish()?;
        if ended.refusals > 0 {
            self.copy_refusals(&run)?;
        }
        let lost = |_| anyhow!("its output was lost");
        let (stdout, tail) = output.join().map_err(lost)?;
        let (stderr, more_errors) = errors.join().map_err(lost)?;
        Ok(Worker {
            launched: true,
            exit_code: (!timed_out).then_some(ended.status),
            timed_out,
            was_interrupted,
            interactive_prompt_detected: false,
            stdout_truncated: !tail.is_empty(),
            stderr_truncated: !more_errors.is_empty(),
            stdout,
            stderr,
            tail,
        })
    }

    fn start(&mut self, service: &Service) -> Result<bool> {
        if let Some(guarded) = self.services.get(&service.id)
            && !guarded.has_ended(Duration::ZERO)?
        {
            return Ok(true);
        }
        self.stop(service)?;
        let Some(guarded) =
            start_service(service, self.report.manifest.as_slice(), self.report.site)?
        else {
            return Ok(false);
        };
        self.services.insert(service.id.clone(), guarded);
        Ok(true)
    }

    fn stop(&mut self, service: &Service) -> Result<()> {
        match self.services.remove(&service.id) {
            Some(guarded) => stop_service(guarded, service),
            None => Ok(()),
        }
    }

    fn tell(&mut self, step: &Step, attempt: u32, result: Option<&Result<(), Stop>>) -> Result<()> {
        let stop = result.and_then(|result| result.as_ref().err());
        let status = stop.map_or(Status::Success, |stop| stop.status);
        let reason = stop.map(|stop| stop.reason.clone());
        let (event, state) = match result {
            None => ("step_started", "running"),
            Some(Ok(())) => ("step_completed", "success"),
            _ if status == Status::PolicyViolation => ("step_blocked", "blocked"),
            _ => ("step_failed", "failed"),
        };
        let about = json!({
            "stepId": step.id, "stepType": serde_json::to_value(step)?["type"], "attempt": attempt, "reason": reason,
            "stepResult": result.map(|_| status),
        });
        self.report.stream(event, state, about);
        if result.is_none() {
            return Ok(());
        }
        let details = Details {
            step_id: Some(warden_protocol::text::visible(&step.id)),
            reason,
            ..Details::default()
        };
        let event = if stop.is_some() {
            EventName::StepFailed
        } else {
            EventName::StepCompleted
        };
        self.report.record(event, status, details)
    }

    fn is_interrupted(&mut self) -> bool {
        self.take_signal();
        self.is_interrupted
    }
}

/// The caller holds the subject's lock.
pub fn execute(
    subject: &Subject,
    run_options: RunOptions,
    report: &mut Report<'_>,
) -> Result<(), Stop> {
    report.record(EventName::ExecutionStart, Status::Ok, Details::default())?;
    report.stream("execution_start", "running", json!({}));
    let mut runner = Runner {
        report,
        run_options,
        services: HashMap::new(),
        is_interrupted: false,
    };
    let mut engine = Engine::new(&mut runner, report.site);
    let ending = engine.run(&subject.plan);
    let progress = engine.progress;
    drop(runner);
    report.progress = Some(progress);
    ending
}
