//! Sends several gates a message, and waits for them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warden_protocol::ToGate;

use super::mailbox::Ack;
use super::run::LiveRun;

const ACK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Responses {
    pub successes: usize,
    pub failures: Vec<String>,
}

/// `message` is given the ticket that the gate is to acknowledge. Runs that are over count for nothing.
pub fn call_gates(runs: &[Arc<LiveRun>], message: impl Fn(u64) -> ToGate) -> Responses {
    let mut tickets = Vec::new();
    for run in runs.iter().filter(|run| !run.is_over()) {
        tickets.push((run, run.mailbox.post_with_ticket(&message)));
    }
    let deadline = Instant::now() + ACK_TIMEOUT;
    let mut responses = Responses::default();
    for (run, ticket) in tickets {
        match run.mailbox.wait_for_ack(ticket, deadline) {
            Ack::Done => responses.successes += 1,
            Ack::Failed(error) => responses.failures.push(error),
            Ack::Pending => responses
                .failures
                .push(format!("the gate of run {} does not answer", run.id)),
            Ack::RunOver => {}
        }
    }
    responses
}

/// Has the gates send the entries that they hold, as far as they do so in time.
pub fn flush_gates(runs: &[Arc<LiveRun>]) {
    call_gates(runs, |ticket| ToGate::Flush { ticket });
}
