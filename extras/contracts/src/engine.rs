//! Carries out a plan: steps, their transitions and outputs, retries, workers' proposals, services and rollback.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use warden_protocol::{Status, text};

use crate::contract::{Contract, state_reference};
use crate::plan::{ABORT, Action, DONE, OutputKind, Plan, SUCCESS, Service, Step, UpdateSource};
use crate::worker::{self, Finding};
use crate::{Site, Stop, Worker, json};

const MAX_BACKOFF_MS: u64 = 600_000;
/// How often a pause between attempts looks for an interrupt.
const INTERRUPT_POLL: Duration = Duration::from_millis(20);

/// What starts programs for the engine, and hears of its progress.
pub trait Host {
    /// Runs `contract`, which is `approved` with earlier steps' outputs put in.
    fn run(&mut self, contract: &Contract, approved: &Contract) -> Result<Worker>;
    /// Returns whether it has stayed up.
    fn start(&mut self, service: &Service) -> Result<bool>;
    fn stop(&mut self, service: &Service) -> Result<()>;
    /// With no result, the step begins.
    fn tell(&mut self, step: &Step, attempt: u32, result: Option<&Result<(), Stop>>) -> Result<()>;
    /// Whether someone has asked for the whole run to end.
    fn is_interrupted(&mut self) -> bool;
}

#[derive(Default)]
pub struct Progress {
    /// How many times the last task was run.
    pub attempt: u32,
    pub steps_executed: u32,
    pub failed_step: Option<String>,
    pub rollback_ran: bool,
    pub worker: Worker,
}

pub struct Engine<'a> {
    host: &'a mut dyn Host,
    site: &'a Site,
    /// The outputs so far, by step and key.
    state: HashMap<(String, String), Value>,
    /// Steps and re-runs, which `maxIterations` bounds.
    iterations: u32,
    pub progress: Progress,
}

fn interrupted() -> Stop {
    Stop::new(Status::InternalError, "it was interrupted")
}

/// The keys of `on` that an ending follows, the most exact first.
fn outcomes(result: &Result<(), Stop>) -> &'static [&'static str] {
    match result.as_ref().map_err(|stop| stop.status) {
        Ok(()) => &[SUCCESS],
        Err(Status::ValidationFailed) => &["validation_failed", "failure", "error"],
        Err(Status::Timeout) => &["timeout", "failure", "error"],
        Err(Status::UpdateDenied | Status::ProtocolError) => &["failure", "error"],
        Err(_) => &[],
    }
}

impl<'a> Engine<'a> {
    pub fn new(host: &'a mut dyn Host, site: &'a Site) -> Self {
        Self {
            host,
            site,
            state: HashMap::new(),
            iterations: 0,
            progress: Progress::default(),
        }
    }

    fn iterate(&mut self, plan: &Plan) -> Result<(), Stop> {
        self.iterations += 1;
        if self.host.is_interrupted() {
            return Err(interrupted());
        }
        if self.iterations > plan.max_iterations {
            let reason = format!(
                "maxIterations: the limit of {} was reached",
                plan.max_iterations
            );
            return Err(Stop::new(Status::InternalError, reason));
        }
        Ok(())
    }

    fn pause(&mut self, contract: &Contract) {
        let waits = &contract.retry_policy.backoff;
        let wait = waits
            .get(self.progress.attempt as usize - 1)
            .or(waits.last())
            .copied()
            .unwrap_or(0);
        let end = Instant::now() + Duration::from_millis(wait.min(MAX_BACKOFF_MS));
        while Instant::now() < end && !self.host.is_interrupted() {
            std::thread::sleep(INTERRUPT_POLL);
        }
    }

    fn with_state(&self, approved: &Contract) -> Result<Contract, Stop> {
        let filled = |argument: &String| match state_reference(argument) {
            Some((step, key)) => self
                .state
                .get(&(step.into(), key.into()))
                .map(json::plain)
                .ok_or_else(|| {
                    Stop::new(
                        Status::InternalError,
                        format!("{} has no value yet", text::visible(argument)),
                    )
                }),
            None => Ok(argument.clone()),
        };
        Ok(Contract {
            args: approved.args.iter().map(filled).collect::<Result<_, _>>()?,
            ..approved.clone()
        })
    }

    /// Runs a worker's proposal, if it is within the contract and gets somewhere.
    fn negotiate(
        &mut self,
        payload: &Value,
        contract: &Contract,
        approved: &Contract,
        seen: &mut HashSet<String>,
    ) -> Result<(), Stop> {
        let denied = |why: String| {
            Stop::new(
                Status::UpdateDenied,
                format!("the worker's proposal is refused: {why}"),
            )
        };
        if seen.len() as u32 >= contract.update_policy.max_rounds {
            return Err(denied(format!("it has had its {} rounds", seen.len())));
        }
        if !seen.insert(json::hash(
            payload.get("validationSignature").unwrap_or(payload),
        )) {
            return Err(denied("it reports the same failure again".into()));
        }
        let update = worker::update(&payload["proposedUpdate"], contract, self.site)
            .map_err(|error| denied(format!("{error:#}")))?;
        match self.host.run(&update, approved)? {
            Worker {
                exit_code: Some(0),
                timed_out: false,
                stdout,
                ..
            } if !stdout.trim().is_empty() => Ok(()),
            _ => Err(denied("its update failed, or did nothing".into())),
        }
    }

    fn task(&mut self, plan: &Plan, step: &Step, approved: &Contract) -> Result<(), Stop> {
        let contract = self.with_state(approved)?;
        let mut seen = HashSet::new();
        let mut retries = 0;
        self.progress.attempt = 0;
        loop {
            contract.check_pins(self.site)?;
            self.progress.attempt += 1;
            self.progress.worker = self.host.run(&contract, approved)?;
            if self.progress.worker.was_interrupted {
                return Err(interrupted());
            }
            match self.progress.worker.validate(&step.validator, &contract)? {
                Finding::Passed => return Ok(()),
                Finding::Proposes(_) if step.update_source == UpdateSource::None => {
                    return Err(Stop::new(
                        Status::ValidationFailed,
                        "it asks for an update, and the contract takes none",
                    ));
                }
                Finding::Proposes(payload) => {
                    self.negotiate(&payload, &contract, approved, &mut seen)?
                }
                Finding::Failed(stop) if retries >= contract.retry_policy.max_retries => {
                    return Err(stop);
                }
                Finding::Failed(_) => retries += 1,
            }
            self.pause(&contract);
            self.iterate(plan)?;
        }
    }

    fn service(&mut self, plan: &Plan, id: &str, stops: bool, starts: bool) -> Result<(), Stop> {
        for service in plan.services.iter().filter(|service| service.id == id) {
            if stops {
                self.host.stop(service)?;
            }
            if starts
                && !service
                    .start
                    .check_pins(self.site)
                    .and_then(|()| Ok(self.host.start(service)?))?
            {
                return Err(Stop::new(
                    Status::ValidationFailed,
                    format!("the service {} ended at once", text::visible(id)),
                ));
            }
        }
        Ok(())
    }

    /// Gives the result that the step's outputs are taken from, too.
    fn act(&mut self, plan: &Plan, step: &Step) -> (Result<(), Stop>, Value) {
        let result = match &step.action {
            Action::Task { run } => self.task(plan, step, run),
            Action::Precheck { run } => self.task(plan, step, run).map_err(|stop| {
                Stop::new(
                    Status::PolicyViolation,
                    format!(
                        "`{}` shows that you are not signed in: {}",
                        run.text(),
                        stop.reason
                    ),
                )
            }),
            Action::ServiceStart { service_id } => self.service(plan, service_id, false, true),
            Action::ServiceStop { service_id } => self.service(plan, service_id, true, false),
            Action::ServiceRestart { service_id } => self.service(plan, service_id, true, true),
            Action::RecipeRef { plan: inner, .. } => {
                let mut engine = Engine::new(self.host, self.site);
                let result = engine.run(inner);
                let Progress {
                    steps_executed,
                    worker,
                    ..
                } = engine.progress;
                let (status, reason) = result.as_ref().map_or_else(
                    |stop| (stop.status, Some(&stop.reason)),
                    |()| (Status::Success, None),
                );
                let found = json!({ "status": status, "stepsExecuted": steps_executed, "reason": reason, "results": [worker] });
                return (result, found);
            }
        };
        let worker = &self.progress.worker;
        let status = if result.is_ok() {
            SUCCESS
        } else {
            "validation_failed"
        };
        (
            result,
            json!({ "protocolMessages": worker.messages(), "validationStatus": status, "exitCode": worker.exit_code }),
        )
    }

    fn keep_outputs(&mut self, step: &Step, found: &Value) -> Result<(), Stop> {
        for (key, output) in &step.outputs {
            let pointer = format!("/{}", output.from.replace(['.', '['], "/").replace(']', ""));
            let fits = |value: &&Value| match output.kind {
                OutputKind::String => value.as_str().is_some_and(|text| {
                    text.len() <= crate::inputs::MAX_LENGTH && !text.contains('\0')
                }),
                OutputKind::Number => value.is_number(),
                OutputKind::Boolean => value.is_boolean(),
                OutputKind::Json => true,
            };
            let problem = || {
                format!(
                    "outputs.{key}: there is no {} at {}",
                    text::name_of(&output.kind),
                    output.from
                )
            };
            let value = found
                .pointer(&pointer)
                .filter(fits)
                .ok_or_else(|| Stop::new(Status::ValidationFailed, text::visible(problem())))?;
            self.state
                .insert((step.id.clone(), key.clone()), value.clone());
        }
        Ok(())
    }

    fn step(&mut self, plan: &Plan, step: &Step) -> Result<(), Stop> {
        self.host.tell(step, 1, None)?;
        let (result, found) = self.act(plan, step);
        // After a failure, a later step may still want what there is.
        let kept = self.keep_outputs(step, &found);
        let result = result.and(kept);
        self.host.tell(step, self.progress.attempt, Some(&result))?;
        result
    }

    fn follow(&mut self, plan: &Plan) -> Result<(), Stop> {
        let mut next = plan.entry_step.as_str();
        while let Some(step) = plan.steps.iter().find(|step| step.id == next) {
            self.iterate(plan)?;
            let result = self.step(plan, step);
            self.progress.steps_executed += 1;
            next = outcomes(&result)
                .iter()
                .find_map(|outcome| step.on.get(*outcome))
                .map_or(ABORT, String::as_str);
            if next == ABORT || (next == DONE && result.is_err()) {
                self.progress.failed_step = Some(step.id.clone());
                return result.and(Err(Stop::new(
                    Status::ValidationFailed,
                    format!("the step {} leads to abort", text::visible(&step.id)),
                )));
            }
        }
        Ok(())
    }

    pub fn run(&mut self, plan: &Plan) -> Result<(), Stop> {
        let mut result = self.follow(plan);
        if let Err(stop) = &mut result
            && !plan.rollback.is_empty()
        {
            let unbounded = Plan::linear("", Vec::new(), Vec::new());
            let before = std::mem::take(&mut self.progress);
            for step in &plan.rollback {
                if let Err(failure) = self.step(&unbounded, step) {
                    stop.reason += &format!(
                        "; the rollback step {} failed too: {}",
                        text::visible(&step.id),
                        failure.reason
                    );
                }
            }
            self.progress = Progress {
                rollback_ran: true,
                ..before
            };
        }
        let stopped = plan
            .services
            .iter()
            .rev()
            .map(|service| self.host.stop(service))
            .fold(Ok(()), Result::and);
        result.and(stopped.map_err(Into::into))
    }
}
