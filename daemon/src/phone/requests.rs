//! Verifies each request of a device, and carries it out.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use warden_journal::signing::{hash, is_authentic};
use warden_protocol::phone::{self, Cause, Operation, Outcome, Proof, Request, Signed};
use warden_protocol::web::ToWeb;
use warden_protocol::{Answer, Control, text};

use super::errands::Errands;
use super::nonces::Nonces;
use super::offers::{Application, Offers};
use super::polls::{Poll, Polls};
use super::refusals::{Refusal, RefusalLog};
use super::relay_health::{Allowance, RelayHealth};
use super::replies::{Addressee, Route};
use super::settings::PhoneConfig;
use super::updates::Updates;
use super::view::Views;
use crate::access::{self, LiveFacts, no_such_run};
use crate::approvers::NO_RULE;
use crate::cards::{Answers, Attribution, Audience};
use crate::devices::{Devices, Paired};
use crate::journal::Recorder;
use crate::runs::{Lifecycle, Runs};

/// The furthest that a request's expiry may lie ahead. Its nonce is remembered until then.
const MAX_LIFETIME: SignedDuration = SignedDuration::from_secs(120);

/// What is remembered from one request to the next.
#[derive(Default)]
pub struct Pending {
    polls: Polls,
    updates: Updates,
}

impl Pending {
    pub fn next_due(&self) -> Option<Instant> {
        self.polls
            .next_due()
            .into_iter()
            .chain(self.updates.next_due())
            .min()
    }

    /// The helper has gone, with the connections of its syncs and with all that it had yet to send.
    pub fn forget_helper(&mut self) {
        (self.polls, self.updates) = Default::default();
    }
}

pub struct DeviceRequests {
    pub facts: Arc<LiveFacts>,
    pub devices: Arc<Devices>,
    pub offers: Arc<Offers>,
    pub answers: Arc<Answers>,
    pub audience: Arc<Audience>,
    pub runs: Arc<Runs>,
    pub lifecycle: Arc<Lifecycle>,
    pub journal: Arc<Recorder>,
    pub config: Arc<PhoneConfig>,
    pub relay_health: Arc<RelayHealth>,
    pub errands: Arc<Errands>,
    pub nonces: Nonces,
    pub views: Views,
    pub refusals: RefusalLog,
}

fn ensure_current(request: &Request) -> Result<(), Refusal> {
    if request.v != phone::VERSION {
        return Err(anyhow!(
            "this wardend speaks version {}; reload the app",
            phone::VERSION
        )
        .into());
    }
    let now = Timestamp::now();
    if request.expires <= now || request.expires.duration_since(now) > MAX_LIFETIME {
        return Err(Refusal::new(
            Cause::Expired,
            "it has expired, or the device's clock is wrong",
        ));
    }
    Ok(())
}

impl DeviceRequests {
    fn paired(&self, key: &str) -> Result<Paired, Refusal> {
        match self.devices.with_key(key) {
            None => Err(Refusal::new(Cause::Unknown, "this device is not paired")),
            Some(device) if device.revoked.is_some() => {
                Err(Refusal::new(Cause::Revoked, "this device was revoked"))
            }
            Some(device) => Ok(device),
        }
    }

    /// Gives no reply where that comes later, from [`Self::due_messages`], or never.
    pub fn take(&self, pending: &mut Pending, route: Route, signed: &Signed) -> Option<ToWeb> {
        let request = serde_json::from_str::<Request>(&signed.text);
        let nonce = request.as_ref().ok().map(|request| request.nonce.clone());
        // A relay repeats messages after each new connection, and a reply would only use its allowance up.
        if route.is_relay()
            && nonce
                .as_ref()
                .is_some_and(|nonce| self.nonces.is_used(&signed.key, nonce))
        {
            return None;
        }
        let to = Addressee { route, nonce };
        let served = match &request {
            _ if !is_authentic(signed, phone::REQUEST) => Err(Refusal::forged()),
            Ok(request) => self.serve(pending, &to, signed, request),
            Err(error) => {
                Err(anyhow!("it is malformed: {}", text::visible(error.to_string())).into())
            }
        };
        let outcome = match served {
            Ok(outcome) => outcome?,
            Err(refusal) => {
                let operation = request.as_ref().ok().map(|request| &request.operation);
                if !matches!(operation, Some(Operation::Sync { .. })) {
                    self.refusals
                        .record(&refusal, &signed.key, operation, to.route.origin());
                }
                refusal.outcome()
            }
        };
        Some(to.reply(outcome, &self.devices))
    }

    fn serve(
        &self,
        pending: &mut Pending,
        to: &Addressee,
        signed: &Signed,
        request: &Request,
    ) -> Result<Option<Outcome>, Refusal> {
        let key = &signed.key;
        ensure_current(request)?;
        if let Operation::Pair {
            name,
            proof,
            exchange,
            replaces,
        } = &request.operation
            && self.devices.with_key(key).is_none()
        {
            let replaces = replaces
                .as_ref()
                .filter(|earlier| earlier.text == *key && is_authentic(earlier, phone::REPLACE));
            let application = Application {
                name,
                proof,
                exchange: exchange.as_deref(),
                replaces: replaces.map(|earlier| earlier.key.clone()),
            };
            let claimed = self.offers.claim(key, application);
            // Unless the owner has confirmed it just now, which closes the offer.
            if self.devices.with_key(key).is_none() {
                return Ok(Some(Outcome::Unconfirmed { exchange: claimed? }));
            }
        }
        let device = self.paired(key)?;
        self.nonces.use_up(key, &request.nonce, request.expires)?;
        access::authorize_device(&request.operation, &device.uids, &*self.facts)?;
        let is_report = matches!(
            request.operation,
            Operation::Sync { .. } | Operation::Review { .. }
        );
        if !is_report {
            self.nonces.save();
        }
        if is_report && to.route.is_relay() && self.allowance() != Allowance::Ample {
            return Ok(self.report_in_reserve(pending, &device, &request.operation)?);
        }
        Ok(self.carry_out(pending, to.clone(), signed, device, &request.operation)?)
    }

    fn allowance(&self) -> Allowance {
        let settings = self.config.settings();
        settings
            .relay
            .as_ref()
            .map_or(Allowance::Ample, |relay| self.relay_health.allowance(relay))
    }

    /// A sync is also how a device gets a card that the relay has dropped, so that much is always sent.
    fn report_in_reserve(
        &self,
        pending: &mut Pending,
        device: &Paired,
        operation: &Operation,
    ) -> anyhow::Result<Option<Outcome>> {
        let shown = self.views.cards_of(device)?;
        if matches!(operation, Operation::Sync { .. }) && !shown.versions().is_empty() {
            pending.updates.note_shown(&device.key, &shown);
            return Ok(Some(shown.beyond(&[])));
        }
        let reason = "the rest of the machine's messages for today are kept for cards";
        Ok((self.allowance() == Allowance::Low)
            .then(|| Refusal::new(Cause::Spent, reason).outcome()))
    }

    fn carry_out(
        &self,
        pending: &mut Pending,
        to: Addressee,
        signed: &Signed,
        device: Paired,
        operation: &Operation,
    ) -> anyhow::Result<Option<Outcome>> {
        let (key, by) = (&signed.key, device.describe());
        let live = |id: &str| self.runs.get(id).ok_or_else(|| no_such_run(id));
        match operation {
            Operation::Pair { .. } => {}
            Operation::Sync { seen, head } => {
                self.errands.refresh_runs(&device)?;
                pending
                    .polls
                    .add(Poll::new(to, key.clone(), seen.clone(), head.clone()));
                return Ok(None);
            }
            Operation::Answer {
                card,
                hash,
                answer,
                message,
            } => {
                self.answer(signed, card, hash, *answer, message.as_deref())?;
                pending.updates.note_answered(key, card);
            }
            Operation::Stop { run } => self.lifecycle.stop(&*live(run)?, by),
            Operation::Pause { run } | Operation::Resume { run } => {
                let control = if matches!(operation, Operation::Pause { .. }) {
                    Control::Pause
                } else {
                    Control::Resume
                };
                let run = live(run)?;
                self.errands
                    .start(to, move |_| run.order(control, &by).map(|()| Outcome::Done))?;
                return Ok(None);
            }
            Operation::Review { run } => {
                let run = run.clone();
                self.errands
                    .start(to, move |errands| errands.review(&device, &run))?;
                return Ok(None);
            }
            Operation::Rename { name } => _ = self.devices.rename(key, name, by)?,
            Operation::Unpair => _ = self.devices.revoke(key, by)?,
            Operation::Push {
                subscription,
                details,
            } => {
                let is_secure = subscription
                    .as_ref()
                    .is_none_or(|push| push.endpoint.starts_with("https://"));
                ensure!(is_secure, "a push endpoint must begin with https://");
                self.devices.set_push(key, subscription.clone(), *details)?;
            }
        }
        Ok(Some(Outcome::Done))
    }

    fn answer(
        &self,
        request: &Signed,
        id: &str,
        seen_hash: &str,
        answer: Answer,
        message: Option<&str>,
    ) -> anyhow::Result<()> {
        self.devices.while_active(&request.key, |device| {
            self.answers.answer(id, answer, message, |card| {
                let approvers = self.audience.approvers(card);
                let approver = approvers.among(&device.uids, card.uid);
                ensure!(
                    device.answers_for(card.uid) || !answer.writes_rule(),
                    NO_RULE
                );
                ensure!(
                    answer == Answer::Deny || approver.is_some(),
                    "the policy leaves a yes to: {}",
                    approvers.names()
                );
                let proof = Proof {
                    card: self.views.card_as_seen(device, card, seen_hash)?,
                    request: request.clone(),
                };
                let uid = approver.unwrap_or(card.uid);
                let of_reviewer = device
                    .user(uid)
                    .filter(|_| uid != card.uid)
                    .map(|user| format!(" of {user}"))
                    .unwrap_or_default();
                Ok(Attribution {
                    by: device.describe() + &of_reviewer,
                    name: device.name.clone() + &of_reviewer,
                    uid: Some(uid),
                    has_rule: false,
                    proof: Some(Box::new(proof)),
                })
            })
        })?;
        Ok(())
    }

    /// The replies to the errands that have ended and to the syncs that are due, and the news of cards for the relay.
    pub fn due_messages(&self, pending: &mut Pending) -> Vec<ToWeb> {
        let mut due = self.errands.take_finished();
        for poll in pending.polls.take() {
            match self.view_for(&poll, &mut pending.updates) {
                Ok(None) => pending.polls.add(poll),
                Ok(Some(view)) => due.push((poll.to, view)),
                Err(refusal) => due.push((poll.to, refusal.outcome())),
            }
        }
        for device in self.devices.active() {
            if let Some(channel) = device.channel.clone()
                && let Ok(shown) = self.views.cards_of(&device)
                && let Some(news) = pending
                    .updates
                    .news_for(&device.key, shown, self.allowance())
            {
                due.push((
                    Addressee {
                        route: Route::Relay(channel),
                        nonce: None,
                    },
                    news,
                ));
            }
        }
        due.into_iter()
            .map(|(to, outcome)| to.reply(outcome, &self.devices))
            .collect()
    }

    /// Gives `None` while the sync is to wait.
    fn view_for(&self, poll: &Poll, updates: &mut Updates) -> Result<Option<Outcome>, Refusal> {
        let device = self.paired(&poll.key)?;
        let shown = self.views.cards_of(&device)?;
        let view = Box::new(self.views.of(&device, &shown)?);
        let digest = hash(serde_json::to_vec(&view)?);
        let waits = if poll.to.route.is_relay() {
            self.errands.is_refreshing()
        } else {
            poll.seen.as_ref() == Some(&digest)
        };
        if waits && !poll.is_due() {
            return Ok(None);
        }
        updates.note_shown(&poll.key, &shown);
        let (head, journal) = self.journal.attest(poll.head.as_ref());
        Ok(Some(Outcome::View {
            view,
            digest,
            head,
            journal,
        }))
    }
}
