//! Explains what is refused because a run has reached one of the network's limits.

use warden_policy::Verdict;
use warden_protocol::{Decision, Details, Event, EventName, Kind, Status};
use warden_proxy_client::MAX_CONNECTIONS;
use warden_sys::Pid;

use super::names::MAX_NAMES;
use crate::Gate;
use crate::approval::Attempt;

const RULE: &str = "built in";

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
}

impl Gate {
    /// Journals the refusal of `subject`, and tells the process if it is known.
    pub(super) fn refuse_over_limit(&self, limit: Limit, subject: String, pid: Option<Pid>) {
        if let Some(pid) = pid {
            let verdict = Verdict::new(Decision::Deny, Kind::Network, subject, limit.reason());
            let verdict = Verdict {
                rule: RULE.into(),
                ..verdict
            };
            self.refuse(
                &Attempt::by(pid, verdict.clone()),
                &verdict,
                limit.remedy().into(),
                None,
            );
            return;
        }
        let details = Details {
            what: Some(subject),
            rule: Some(RULE.into()),
            reason: Some(limit.reason()),
            remedy: Some(limit.remedy().into()),
            ..Details::default()
        };
        self.link
            .record(Event::now(EventName::Network, Status::Denied, details));
    }
}
