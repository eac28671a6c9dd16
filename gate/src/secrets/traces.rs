//! Finds the files that a placeholder has got into, for the review.

use std::collections::HashMap;
use std::sync::Mutex;

use bstr::BString;
use warden_policy::masking::MAX_MASKED;
use warden_policy::{Facts, Policy, git, paths};
use warden_protocol::{Details, Event, EventName, Status, text};

use super::store::Secrets;
use crate::support::lock;

/// How many bytes are searched at one time, so that the end of a run does not wait for long.
const BUDGET: usize = 256 << 20;

/// The version of each file at its last search. One that has been reported has none.
#[derive(Default)]
pub struct Traces(Mutex<HashMap<BString, Option<Vec<u8>>>>);

impl Traces {
    /// An event for each of the `changed` files that has a placeholder, and has not been reported yet.
    pub fn search(
        &self,
        changed: Vec<BString>,
        secrets: &Secrets,
        policy: &Policy,
        facts: &dyn Facts,
    ) -> Vec<Event> {
        let mut searched = lock(&self.0);
        let mut budget = BUDGET;
        let mut events = Vec::new();
        for path in changed.into_iter().filter(|path| !git::is_object(path)) {
            let version = facts.version(&path);
            if searched
                .get(&path)
                .is_some_and(|known| known.is_none() || *known == version)
                || version.is_none()
            {
                continue;
            }
            let content = facts
                .read_up_to(&path, MAX_MASKED as u64)
                .unwrap_or_default();
            let Some(left) = budget.checked_sub(content.len()) else {
                break;
            };
            budget = left;
            let found = secrets.placeholders_in(&content);
            let mut keys: Vec<String> = found
                .iter()
                .filter_map(|(_, slots)| Some(text::visible(&slots.last()?.key)))
                .collect();
            keys.retain(|key| !key.is_empty());
            keys.dedup();
            searched.insert(path.clone(), version.filter(|_| found.is_empty()));
            if found.is_empty() {
                continue;
            }
            let what = if keys.is_empty() {
                "a secret".into()
            } else {
                text::some_of(&keys, 3)
            };
            let details = Details {
                what: Some(text::visible(
                    paths::relative(&path, policy.context().project()).unwrap_or(&path),
                )),
                reason: Some(format!("it has a placeholder where you may expect {what}")),
                ..Details::default()
            };
            events.push(Event::now(EventName::Placeholder, Status::Ok, details));
        }
        events
    }
}
