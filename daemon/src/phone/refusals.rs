//! Journals what devices were refused, at a rate that lets no stranger fill the journal.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use warden_protocol::phone::{Cause, Outcome, Signed, Wish};
use warden_protocol::{Details, Event, EventName, Status, text};

use crate::state::Daemon;

const BURST: u32 = 30;
const PACE: Duration = Duration::from_secs(10);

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
        Self::new(
            Cause::Other,
            &text::shortened(text::visible(format!("{:#}", error.into())), 300),
        )
    }
}

struct Allowance {
    /// When it will be whole again.
    whole: Instant,
    skipped: u64,
}

/// One allowance for each known device, and one for all others.
#[derive(Default)]
pub struct Refusals(HashMap<Option<String>, Allowance>);

impl Refusals {
    pub fn record(
        &mut self,
        daemon: &Daemon,
        refusal: &Refusal,
        request: &Signed,
        wish: Option<&Wish>,
        peer: &str,
    ) {
        let (state, now) = (daemon.lock(), Instant::now());
        let device = state.phone.devices.with_key(&request.key);
        let sender = device
            .filter(|_| refusal.is_authentic)
            .map(|device| device.key.clone());
        let allowance = self.0.entry(sender).or_insert(Allowance {
            whole: now,
            skipped: 0,
        });
        if allowance.whole > now + PACE * (BURST - 1) {
            allowance.skipped += 1;
            return;
        }
        allowance.whole = allowance.whole.max(now) + PACE;
        let reason = match std::mem::take(&mut allowance.skipped) {
            0 => refusal.reason.clone(),
            skipped => format!(
                "{} ({skipped} refusals before this one went unrecorded)",
                refusal.reason
            ),
        };

        let brief = |claim: &str| text::shortened(text::visible(claim), 64);
        let (what, card, answer) = match wish {
            Some(Wish::Answer { card, answer, .. }) => {
                ("an answer", Some(brief(card)), Some(*answer))
            }
            Some(Wish::Pair { .. }) => ("a pairing", None, None),
            Some(Wish::Stop { .. }) => ("a stop", None, None),
            _ => ("a request", None, None),
        };
        let is_meant = |id: &String| card.as_ref() == Some(id);
        let waiting = state
            .cards_of(|_| true)
            .find(|(open, _)| is_meant(&open.id))
            .map(|(open, _)| (open.run, open.uid));
        let ended = state
            .phone
            .history
            .endings
            .iter()
            .find(|ending| is_meant(&ending.card));
        let (run, uid) = waiting
            .or_else(|| ended.map(|ending| (ending.run.clone(), ending.uid)))
            .unzip();
        let details = Details {
            what: Some(what.into()),
            reason: Some(reason),
            by: Some(format!(
                "{}, from {}",
                device.map_or("an unknown device".into(), |device| device.describe()),
                brief(peer)
            )),
            device: device.map(|device| device.key.clone()),
            card,
            answer,
            ..Details::default()
        };
        let uid = uid.or_else(|| device?.uids.first().copied());
        let _ = daemon.record(vec![Event {
            run,
            uid,
            ..Event::now(EventName::DeviceRefused, Status::Denied, details)
        }]);
    }
}
