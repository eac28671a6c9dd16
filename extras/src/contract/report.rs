//! What one attempt to run something leaves behind: journal entries, a stream of events and a result.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use warden_client::output::print_json;
use warden_contracts::drift::{self, Difference};
use warden_contracts::engine::Progress;
use warden_contracts::{Kind, Site, Stop, Subject, audit, json};
use warden_protocol::mask::masked;
use warden_protocol::{Details, Event, EventName, Request, Status, daemon, text};

const TRACE_ID_LENGTH: usize = 16;

/// Puts an event in the daemon's journal and in the project's.
pub fn record(event: EventName, status: Status, details: Details, site: &Site) -> Result<()> {
    let event = Event::now(
        event,
        status,
        Details {
            folder: Some(text::path(&site.root)),
            ..details
        },
    );
    daemon::insist(
        &mut daemon::connect()?,
        &Request::Note(event.clone().into()),
        &[],
    )?;
    audit::append(
        vec![Event {
            uid: Some(rustix::process::getuid().as_raw()),
            ..event
        }],
        site,
    )
}

pub struct Report<'a> {
    pub site: &'a Site,
    pub kind: Kind,
    /// Absent if it could not be made of what was given.
    pub subject: Option<&'a Subject>,
    pub is_streamed: bool,
    pub manifest: Option<PathBuf>,
    pub differences: Vec<Difference>,
    /// Present once it has begun to run.
    pub progress: Option<Progress>,
    trace: String,
    began: Instant,
}

impl<'a> Report<'a> {
    pub fn new(kind: Kind, subject: Option<&'a Subject>, site: &'a Site) -> Self {
        let trace = json::hash(&json!([jiff::Timestamp::now(), std::process::id()]))
            [..TRACE_ID_LENGTH]
            .into();
        Self {
            site,
            kind,
            subject,
            is_streamed: false,
            manifest: None,
            differences: Vec::new(),
            progress: None,
            trace,
            began: Instant::now(),
        }
    }

    /// `details` as they are, but marked as part of this attempt.
    pub fn mark(&self, details: Details) -> Details {
        Details {
            trace_id: Some(self.trace.clone()),
            manifest_hash: self.subject.map(|subject| subject.hash.clone()),
            ..details
        }
    }

    pub fn record(&self, event: EventName, status: Status, details: Details) -> Result<()> {
        let clean = |words: &str| text::shortened(masked(&text::visible(words)), text::MAX_SHOWN);
        let what = self.subject.map(|subject| clean(&subject.plan.name));
        let reason = details.reason.as_deref().map(clean);
        record(
            event,
            status,
            self.mark(Details {
                what,
                reason,
                ..details
            }),
            self.site,
        )
    }

    pub fn stream(&self, event: &str, status: &str, more: Value) {
        let mut line =
            json!({ "event": event, "mode": self.kind, "runId": self.trace, "status": status });
        json::merge(&mut line, &more);
        if self.kind == Kind::Workflow {
            line["workflowName"] = json!(self.subject.map(|subject| &subject.plan.name));
        }
        // A reader that has left must not keep a rollback from running.
        if self.is_streamed {
            let _ = print_json(&line);
        }
    }

    pub fn drift(&self) -> Vec<String> {
        self.differences
            .iter()
            .map(|difference| difference.describe(self.kind == Kind::Command))
            .collect()
    }

    /// Records the ending, and gives the result.
    pub fn finish(mut self, ending: Result<(), Stop>) -> (Status, Value) {
        let (status, reason) = match ending {
            Ok(()) => (Status::Success, None),
            Err(stop) => (stop.status, Some(stop.reason)),
        };
        let drift = self.drift();
        let progress = self.progress.take();
        let event = match progress {
            None => EventName::Blocked,
            Some(_) if status == Status::Success => EventName::ExecutionEnd,
            Some(_) => EventName::ExecutionFailed,
        };
        let noted = reason
            .iter()
            .chain(&drift)
            .cloned()
            .reduce(|all, next| format!("{all}; {next}"));
        let details = Details {
            reason: noted,
            exit_status: Some(status.exit_code()),
            ..Details::default()
        };
        if let Err(error) = self.record(event, status, details) {
            warden_client::output::say(format_args!("the ending was not recorded: {error:#}"));
        }
        let Progress {
            attempt,
            steps_executed,
            failed_step,
            rollback_ran,
            worker,
        } = progress.unwrap_or_default();
        let summed = match status {
            Status::Success => "success",
            Status::ApprovalRequired
            | Status::ApprovalDenied
            | Status::DriftDetected
            | Status::UpdateDenied
            | Status::ConcurrentBlocked => "blocked",
            _ => "failed",
        };
        self.stream(
            "execution_end",
            summed,
            json!({ "finalStatus": status, "stepsExecuted": steps_executed, "reason": reason }),
        );
        let risk = self.subject.map(|subject| &subject.risk);
        let mut result = json!({
            "runId": self.trace, "status": status, "exitCode": status.exit_code(), "reason": reason, "attempt": attempt,
            "manifestPath": self.manifest.as_ref().map(text::path), "worker": worker, "stepsExecuted": steps_executed,
            "riskLevel": risk.map(|risk| risk.risk_level), "riskReasons": risk.map(|risk| &risk.reasons),
            "drift": { "detected": !drift.is_empty(), "diffs": Vec::from_iter(drift.iter().map(|line| json!({ "description": line }))) },
            "failedStep": failed_step, "terminalReason": reason, "rollbackRan": rollback_ran,
            "telemetry": { "durationMs": self.began.elapsed().as_millis() as u64 },
        });
        if let Some(subject) = self.subject {
            json::merge(&mut result, &subject.about);
        }
        if self.kind == Kind::Workflow && status == Status::DriftDetected {
            result["negotiationRequest"] =
                drift::negotiation_request(&self.differences, &self.trace);
        }
        (status, result)
    }
}
