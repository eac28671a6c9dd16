//! Explains what is refused because a run has reached one of the network's limits.

use warden_policy::{Subject, Verdict};
use warden_protocol::{Details, Event, EventName, Kind, Status};
use warden_proxy_client::MAX_CONNECTIONS;
use warden_sys::Pid;

use crate::approvals::Approvals;

/// How many host names a run can look up.
pub const MAX_NAMES: usize = 20_000;

#[derive(Clone, Copy)]
pub enum Limit {
    Connections,
    /// From outside, to the run's own servers.
    Visitors,
    Names,
}

impl Limit {
    fn reason(self) -> String {
        match self {
            Self::Connections => {
                format!("the run has reached its limit of {MAX_CONNECTIONS} connections at once")
            }
            Self::Visitors => {
                format!(
                    "the run's servers have reached their limit of {MAX_CONNECTIONS} connections from outside"
                )
            }
            Self::Names => format!("the run has reached its limit of {MAX_NAMES} host names"),
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Connections | Self::Visitors => "Close some of them, and try again.",
            Self::Names => {
                "The names that it has looked up still work. Start a new run for others."
            }
        }
    }

    /// Journals the refusal of `subject`, and tells the process if it is known.
    pub fn explain(self, approvals: &Approvals, subject: String, pid: Option<Pid>) {
        let verdict = Verdict::fixed_denial(Subject::other(Kind::Network, subject), self.reason());
        if let Some(pid) = pid {
            approvals
                .reporter
                .explain_with(pid, &verdict, self.remedy());
            return;
        }
        let details = Details {
            what: Some(verdict.subject.to_string()),
            rule: Some(verdict.rule.to_string()),
            reason: Some(verdict.reason),
            remedy: Some(self.remedy().into()),
            ..Details::default()
        };
        approvals
            .link
            .record(Event::now(EventName::Network, Status::Denied, details));
    }
}
