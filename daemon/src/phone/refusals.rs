//! Journals what devices were refused, at a rate that lets no stranger fill the journal.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warden_protocol::phone::{Cause, Operation, Outcome};
use warden_protocol::{Details, Event, EventName, Status, text};

use crate::cards::{History, Listing};
use crate::devices::{Devices, Paired};
use crate::journal::Recorder;
use crate::util::Lock;

/// This many refusals are recorded at once, and then one in each interval.
const BURST: u32 = 30;
const INTERVAL: Duration = Duration::from_secs(10);
const MAX_REASON: usize = 300;
/// The most bytes of an id or an address that a sender has given.
const MAX_NAME: usize = 64;

pub struct Refusal {
    cause: Cause,
    reason: String,
    /// Whether the signature was good, so that the device is who it says.
    is_authentic: bool,
}

impl Refusal {
    pub fn new(cause: Cause, reason: &str) -> Self {
        Self {
            cause,
            reason: reason.into(),
            is_authentic: true,
        }
    }

    pub fn forged() -> Self {
        Self {
            is_authentic: false,
            ..Self::new(
                Cause::Other,
                "its signature is wrong: it was altered or forged",
            )
        }
    }

    pub fn outcome(self) -> Outcome {
        Outcome::Refused {
            cause: self.cause,
            reason: self.reason,
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let reason = text::visible(format!("{:#}", error.into()));
        Self::new(Cause::Other, &text::shortened(reason, MAX_REASON))
    }
}

/// A token bucket.
pub struct Allowance {
    /// When it will be full again.
    full_at: Instant,
    skipped: u64,
}

pub struct RefusalLog {
    pub devices: Arc<Devices>,
    pub listing: Arc<Listing>,
    pub history: Arc<History>,
    pub journal: Arc<Recorder>,
    /// One for each known device by its key, and one for all other senders.
    pub allowances: Lock<HashMap<Option<String>, Allowance>>,
}

impl RefusalLog {
    /// `None` if the sender's allowance is spent. Otherwise, how many refusals have gone unrecorded before this one.
    fn take_allowance(&self, sender: Option<String>) -> Option<u64> {
        let now = Instant::now();
        let mut allowances = self.allowances.lock();
        let allowance = allowances.entry(sender).or_insert(Allowance {
            full_at: now,
            skipped: 0,
        });
        if allowance.full_at > now + INTERVAL * (BURST - 1) {
            allowance.skipped += 1;
            return None;
        }
        allowance.full_at = allowance.full_at.max(now) + INTERVAL;
        Some(std::mem::take(&mut allowance.skipped))
    }

    /// The run and the user of a card that waits or has ended lately.
    fn origin_of(&self, id: &str) -> Option<(String, u32)> {
        if let Some(card) = self.listing.waiting(|card| card.id == id).pop() {
            return Some((card.run, card.uid));
        }
        let ending = self
            .history
            .for_devices()
            .into_iter()
            .find(|ending| ending.card == id)?;
        Some((ending.run, ending.uid))
    }

    /// `key` is the one that the request names, and `peer` the address that the helper gives for it.
    pub fn record(&self, refusal: &Refusal, key: &str, operation: Option<&Operation>, peer: &str) {
        let device = self.devices.with_key(key);
        let is_known = refusal.is_authentic && device.is_some();
        let reason = match self.take_allowance(is_known.then(|| key.into())) {
            None => return,
            Some(0) => refusal.reason.clone(),
            Some(skipped) => format!(
                "{} ({skipped} refusals before this one went unrecorded)",
                refusal.reason
            ),
        };
        let brief = |sent: &str| text::shortened(text::visible(sent), MAX_NAME);
        let (what, card, answer) = match operation {
            Some(Operation::Answer { card, answer, .. }) => {
                ("an answer", Some(brief(card)), Some(*answer))
            }
            Some(Operation::Pair { .. }) => ("a pairing", None, None),
            Some(Operation::Stop { .. }) => ("a stop", None, None),
            _ => ("a request", None, None),
        };
        let (run, card_uid) = card.as_deref().and_then(|id| self.origin_of(id)).unzip();
        let device_uid = device
            .as_ref()
            .and_then(|device| device.uids.first().copied());
        let sender = device
            .as_ref()
            .map_or("an unknown device".into(), Paired::describe);
        let details = Details {
            what: Some(what.into()),
            reason: Some(reason),
            by: Some(format!("{sender}, from {}", brief(peer))),
            device: device.map(|device| device.key),
            card,
            answer,
            ..Details::default()
        };
        // The refusal stands whether or not it is recorded.
        let _ = self.journal.record(vec![Event {
            run,
            uid: card_uid.or(device_uid),
            ..Event::now(EventName::DeviceRefused, Status::Denied, details)
        }]);
    }
}
