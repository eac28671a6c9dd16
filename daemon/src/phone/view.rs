//! What one device is shown.

use std::sync::Arc;

use anyhow::{Context, Result};
use ed25519_dalek::SigningKey;
use warden_journal::signing::{hash, signed};
use warden_policy::edit;
use warden_protocol::mask::masked;
use warden_protocol::phone::{self, Signed, View};
use warden_protocol::{Always, Card, Way, text};

use super::web_status::WebStatus;
use crate::cards::{Audience, HISTORY_LENGTH, History, Listing};
use crate::devices::{Devices, Paired};
use crate::journal::Monitor;
use crate::runs::Runs;

const MAX_CARDS: usize = 40;
const MAX_RUNS: usize = 100;
/// The most bytes of a run's command or folder.
const MAX_RUN_TEXT: usize = 300;

pub struct Views {
    pub devices: Arc<Devices>,
    pub runs: Arc<Runs>,
    pub listing: Arc<Listing>,
    pub audience: Arc<Audience>,
    pub history: Arc<History>,
    pub monitor: Arc<Monitor>,
    pub web: Arc<WebStatus>,
}

pub fn host_name() -> String {
    text::visible(rustix::system::uname().nodename().to_bytes())
}

fn describe_rule(always: &Always) -> String {
    format!("{} {}", edit::describe(&always.grant), always.scope())
}

impl Views {
    fn key(&self) -> Result<SigningKey> {
        self.devices.signing_key().context("there is no key")
    }

    fn signed_card(&self, key: &SigningKey, device: &Paired, card: Card) -> Result<Signed> {
        let may_approve = self.audience.approvers(&card).allow(Way::Device);
        let question = card.question;
        let wider = question.wider.as_ref();
        let shown = phone::Card {
            id: card.id,
            run: card.run,
            uid: card.uid,
            user: device.user(card.uid).cloned().unwrap_or_default(),
            created: card.created,
            expires: card.expires,
            waits_until: card.waits_until,
            waiting: card.waiting,
            run_active: card.run_active,
            question: question.key,
            kind: question.kind,
            what: question.what,
            program: question.program,
            folder: question.folder,
            rule: question.rule,
            reason: question.reason,
            risk: question.risk,
            parents: question.parents,
            environment: question.environment,
            grants: question.grants,
            always: question.always.as_ref().map(describe_rule),
            wider: wider.map(|wider| wider.folder.clone()),
            wider_always: wider
                .and_then(|wider| wider.always.as_ref())
                .map(describe_rule),
            may_approve,
        };
        Ok(signed(key, phone::CARD, serde_json::to_string(&shown)?))
    }

    /// The text of the card whose hash a device has signed. The same card gives the same text, so it is made again.
    pub fn card_as_seen(&self, device: &Paired, card: &Card, seen_hash: &str) -> Result<Signed> {
        let key = self.key()?;
        // Whether a call waits, or its run lasts, is no part of what is approved, and can change as the owner taps.
        for (waiting, run_active) in [(true, true), (false, true), (true, false), (false, false)] {
            let variant = Card {
                waiting,
                run_active,
                ..card.clone()
            };
            let shown = self.signed_card(&key, device, variant)?;
            if hash(&shown.text) == seen_hash {
                return Ok(shown);
            }
        }
        anyhow::bail!("the card is not as it was signed; look at it again")
    }

    fn runs_of(&self, device: &Paired) -> Vec<phone::Run> {
        let runs = self
            .runs
            .list(|uid| device.answers_for(uid))
            .into_iter()
            .take(MAX_RUNS);
        runs.map(|run| phone::Run {
            id: run.id,
            user: device.user(run.uid).cloned().unwrap_or_default(),
            command: text::shortened(masked(&run.launch.command), MAX_RUN_TEXT),
            folder: text::shortened(run.launch.folder, MAX_RUN_TEXT),
            started: run.started,
        })
        .collect()
    }

    pub fn of(&self, device: &Paired) -> Result<View> {
        let key = self.key()?;
        let mut cards = self.listing.waiting(|card| device.answers_for(card.uid));
        let more_cards = cards.len().saturating_sub(MAX_CARDS);
        if more_cards > 0 {
            // What ended runs have left must not crowd out a card for which a call waits.
            cards.sort_by_key(|card| (!card.waiting, !card.run_active));
            cards.truncate(MAX_CARDS);
        }
        let mut history = self.history.for_devices();
        history.retain(|ending| device.answers_for(ending.uid));
        history.truncate(HISTORY_LENGTH);
        Ok(View {
            host: host_name(),
            device: device.listed(),
            cards: cards
                .into_iter()
                .map(|card| self.signed_card(&key, device, card))
                .collect::<Result<_>>()?,
            more_cards,
            runs: self.runs_of(device),
            history,
            alerts: self
                .monitor
                .alerts()
                .iter()
                .map(ToString::to_string)
                .collect(),
            push_key: self.web.push_key(),
        })
    }
}
