//! What the web helper has reported, for the status and for a pairing that waits for it.

use std::collections::BTreeMap;
use std::time::Duration;

use warden_protocol::web::Endpoint;

use crate::caller::Caller;
use crate::util::{Lock, Notifier};

#[derive(Clone, Default)]
pub enum Report {
    /// There is no helper, or it has said nothing yet.
    #[default]
    None,
    Ready {
        /// Absent if it only sends notifications.
        endpoint: Option<Endpoint>,
        push_key: String,
    },
    Failed(String),
}

#[derive(Default)]
struct State {
    report: Report,
    /// The number of the latest pairing that had begun when the helper was started.
    pairing: u64,
    /// Why the last notification to a target failed, by the target's label and the card's user.
    notification_errors: BTreeMap<(String, u32), String>,
}

#[derive(Default)]
pub struct WebStatus {
    /// Reports each new [`Report`].
    pub changes: Notifier,
    state: Lock<State>,
}

impl WebStatus {
    /// The helper is being started afresh or ended, with the pairings up to this number in mind.
    pub fn reset(&self, pairing: u64) {
        self.state.update(|state| {
            state.report = Report::None;
            state.pairing = pairing;
        });
    }

    pub fn set_report(&self, report: Report) {
        self.state.update(|state| state.report = report);
        self.changes.notify();
    }

    /// The first report of a helper that was started for this pairing or a later one.
    pub fn wait_for_report(&self, pairing: u64, timeout: Duration) -> Report {
        let has_reported =
            |state: &State| state.pairing >= pairing && !matches!(state.report, Report::None);
        let state = self.state.wait_at_most(timeout, has_reported);
        if has_reported(&state) {
            state.report.clone()
        } else {
            Report::None
        }
    }

    pub fn url(&self) -> Option<String> {
        match &self.state.lock().report {
            Report::Ready {
                endpoint: Some(endpoint),
                ..
            } => Some(endpoint.url.clone()),
            _ => None,
        }
    }

    pub fn push_key(&self) -> Option<String> {
        match &self.state.lock().report {
            Report::Ready { push_key, .. } => Some(push_key.clone()),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<String> {
        match &self.state.lock().report {
            Report::Failed(error) => Some(error.clone()),
            _ => None,
        }
    }

    pub fn set_notification_error(&self, label: String, uid: u32, error: Option<String>) {
        let errors = &mut self.state.lock().notification_errors;
        match error {
            Some(error) => errors.insert((label, uid), error),
            None => errors.remove(&(label, uid)),
        };
    }

    pub fn notification_errors(&self, caller: &Caller) -> Vec<String> {
        let state = self.state.lock();
        let visible = state
            .notification_errors
            .iter()
            .filter(|((_, uid), _)| caller.owns(*uid));
        visible
            .map(|((label, _), error)| format!("{label}: {error}"))
            .collect()
    }
}
