//! What one device is shown.

use std::sync::Arc;

use anyhow::{Context, Result};
use ed25519_dalek::SigningKey;
use warden_journal::signing::{hash, signed};
use warden_policy::edit;
use warden_protocol::phone::{self, Outcome, Signed, View};
use warden_protocol::{Always, Card, text};

use super::ended_runs::EndedRuns;
use super::run_summary::describe_run;
use super::web_status::WebStatus;
use crate::cards::{Audience, HISTORY_LENGTH, History, Listing};
use crate::devices::{Devices, Paired};
use crate::journal::Monitor;
use crate::runs::Runs;

const MAX_CARDS: usize = 40;
const VERSION_DIGITS: usize = 12;
/// Through the relay, the cards and the history each stop after about so many bytes.
const RELAYED_CARDS: usize = 32 << 10;
const RELAYED_HISTORY: usize = 4 << 10;
const MAX_RUNS: usize = 100;

pub struct Views {
    pub devices: Arc<Devices>,
    pub runs: Arc<Runs>,
    pub ended: Arc<EndedRuns>,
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

/// Keeps items from the start until their sizes add up to `limit`. The first always stays.
fn keep_within<T>(items: &mut Vec<T>, limit: usize, size: impl Fn(&T) -> usize) {
    let mut total = 0;
    items.retain(|item| {
        let fits = total < limit;
        total += size(item);
        fits
    });
}

/// The cards that one device gets.
pub struct ShownCards {
    /// Each with its id and version.
    cards: Vec<((String, String), Signed)>,
    more: usize,
}

impl ShownCards {
    pub fn versions(&self) -> Vec<(String, String)> {
        self.cards
            .iter()
            .map(|(version, _)| version.clone())
            .collect()
    }

    /// For a device that has the `known` ones.
    pub fn beyond(self, known: &[(String, String)]) -> Outcome {
        Outcome::Cards {
            waiting: self.versions(),
            fresh: self
                .cards
                .into_iter()
                .filter(|(version, _)| !known.contains(version))
                .map(|(_, card)| card)
                .collect(),
            more_cards: self.more,
        }
    }
}

impl Views {
    fn key(&self) -> Result<SigningKey> {
        self.devices.signing_key().context("there is no key")
    }

    /// With its id and version.
    fn signed_card(
        &self,
        key: &SigningKey,
        device: &Paired,
        card: Card,
    ) -> Result<((String, String), Signed)> {
        let may_approve = self
            .audience
            .approvers(&card)
            .among(&device.uids, card.uid)
            .is_some();
        let steady = Card {
            waiting: false,
            run_active: false,
            ..card.clone()
        };
        let mut version = hash(serde_json::to_vec(&(steady, may_approve))?);
        version.truncate(VERSION_DIGITS);
        let mut question = card.question;
        // Only its owner may have a rule written.
        question.withdraw_rules(|_| !device.answers_for(card.uid));
        let wider = question.wider.as_ref();
        let shown = phone::Card {
            id: card.id,
            run: card.run,
            uid: card.uid,
            user: card.user,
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
            project: question.project,
            version,
            briefing: question.briefing,
        };
        let text = serde_json::to_string(&shown)?;
        Ok(((shown.id, shown.version), signed(key, phone::CARD, text)))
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
            let (_, shown) = self.signed_card(&key, device, variant)?;
            if hash(&shown.text) == seen_hash {
                return Ok(shown);
            }
        }
        anyhow::bail!("the card is not as it was signed; look at it again")
    }

    fn runs_of(&self, device: &Paired) -> Vec<phone::Run> {
        let waiting = self.listing.waiting(|card| device.answers_for(card.uid));
        let live = self.runs.of_users(|uid| device.answers_for(uid));
        let mut runs: Vec<_> = live
            .iter()
            .filter(|run| run.is_active())
            .map(|run| describe_run(run))
            .collect();
        runs.sort_by_key(|run| run.started);
        runs.truncate(MAX_RUNS);
        for run in &mut runs {
            run.waiting = waiting
                .iter()
                .any(|card| card.run == run.id && card.waiting);
        }
        runs
    }

    pub fn cards_of(&self, device: &Paired) -> Result<ShownCards> {
        let key = self.key()?;
        let mut waiting = self.listing.waiting(|_| true);
        waiting.retain(|card| self.audience.reaches(&device.uids, card));
        let count = waiting.len();
        if count > MAX_CARDS || device.channel.is_some() {
            // What ended runs have left must not crowd out a card for which a call waits.
            waiting.sort_by_key(|card| (!card.waiting, !card.run_active));
            waiting.truncate(MAX_CARDS);
        }
        let mut cards: Vec<_> = waiting
            .into_iter()
            .map(|card| self.signed_card(&key, device, card))
            .collect::<Result<_>>()?;
        if device.channel.is_some() {
            keep_within(&mut cards, RELAYED_CARDS, |(_, card)| card.text.len());
        }
        Ok(ShownCards {
            more: count - cards.len(),
            cards,
        })
    }

    pub fn of(&self, device: &Paired, shown: &ShownCards) -> Result<View> {
        let mut history = self.history.for_devices();
        history.retain(|ending| {
            ending
                .approver
                .into_iter()
                .chain([ending.uid])
                .any(|uid| device.answers_for(uid))
        });
        history.truncate(HISTORY_LENGTH);
        if device.channel.is_some() {
            keep_within(&mut history, RELAYED_HISTORY, |ending| {
                serde_json::json!(ending).to_string().len()
            });
        }
        let with_user = |run: phone::Run| {
            Some(phone::Run {
                user: device.user(run.uid)?.clone(),
                ..run
            })
        };
        Ok(View {
            host: host_name(),
            device: device.listed(),
            cards: shown.cards.iter().map(|(_, card)| card.clone()).collect(),
            more_cards: shown.more,
            runs: self
                .runs_of(device)
                .into_iter()
                .filter_map(with_user)
                .collect(),
            ended_runs: self
                .ended
                .all()
                .into_iter()
                .filter_map(|ended| with_user(ended.run))
                .take(MAX_RUNS)
                .collect(),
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
