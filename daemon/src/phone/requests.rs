//! Verifies each request of a device, and carries it out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use warden_journal::signing::{hash, is_authentic, signed};
use warden_protocol::phone::{self, Cause, Operation, Outcome, Proof, Reply, Request, Signed};
use warden_protocol::web::ToWeb;
use warden_protocol::{Answer, Link, Way, text};

use super::nonces::Nonces;
use super::offers::Offers;
use super::refusals::{Refusal, RefusalLog};
use super::view::Views;
use super::web_status::WebStatus;
use crate::access::{self, LiveFacts, no_such_run};
use crate::cards::{Answers, Attribution, Audience};
use crate::devices::{Devices, Paired};
use crate::journal::Recorder;
use crate::runs::{Lifecycle, Runs};

/// The furthest that a request's expiry may lie ahead. Its nonce is remembered until then.
const MAX_LIFETIME: SignedDuration = SignedDuration::from_secs(120);
/// How long a sync waits for news. Proxies give up on a request after about a minute.
const POLL_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_POLLS_PER_DEVICE: usize = 8;

/// A sync that waits for news.
struct LongPoll {
    /// The helper's id for it.
    id: u64,
    key: String,
    nonce: String,
    seen: Option<String>,
    head: Option<Link>,
    due: Instant,
}

/// What is remembered from one request to the next.
#[derive(Default)]
pub struct Pending {
    nonces: Nonces,
    polls: Vec<LongPoll>,
}

impl Pending {
    fn add_poll(&mut self, new: LongPoll) {
        let newest_first = self
            .polls
            .iter_mut()
            .rev()
            .filter(|poll| poll.key == new.key);
        for surplus in newest_first.skip(MAX_POLLS_PER_DEVICE - 1) {
            surplus.due = Instant::now();
        }
        self.polls.push(new);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.polls.iter().map(|poll| poll.due).min()
    }

    /// The helper that these came through has gone.
    pub fn drop_polls(&mut self) {
        self.polls.clear();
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
    pub web: Arc<WebStatus>,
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

    /// Gives no reply to a sync, which [`Self::answer_polls`] answers.
    pub fn take(
        &self,
        pending: &mut Pending,
        id: u64,
        peer: &str,
        signed: &Signed,
    ) -> Option<ToWeb> {
        let request = serde_json::from_str::<Request>(&signed.text);
        let served = if is_authentic(signed, phone::REQUEST) {
            match &request {
                Ok(request) => self.serve(pending, id, signed, request),
                Err(error) => {
                    Err(anyhow!("it is malformed: {}", text::visible(error.to_string())).into())
                }
            }
        } else {
            Err(Refusal::forged())
        };
        let request = request.ok();
        let outcome = match served {
            Ok(outcome) => outcome?,
            Err(refusal) => {
                let operation = request.as_ref().map(|request| &request.operation);
                if !matches!(operation, Some(Operation::Sync { .. })) {
                    self.refusals.record(&refusal, &signed.key, operation, peer);
                }
                refusal.outcome()
            }
        };
        Some(self.reply(id, request.map(|request| request.nonce), outcome))
    }

    fn serve(
        &self,
        pending: &mut Pending,
        id: u64,
        signed: &Signed,
        request: &Request,
    ) -> Result<Option<Outcome>, Refusal> {
        let key = &signed.key;
        ensure_current(request)?;
        if let Operation::Pair { name, proof } = &request.operation
            && self.devices.with_key(key).is_none()
        {
            let claimed = self.offers.claim(key, name, proof);
            // Unless the owner has confirmed it just now, which closes the offer.
            if self.devices.with_key(key).is_none() {
                claimed?;
                return Ok(Some(Outcome::Unconfirmed));
            }
        }
        let device = self.paired(key)?;
        pending
            .nonces
            .use_up(key, &request.nonce, request.expires)?;
        self.web.note_request();
        access::authorize_device(&request.operation, &device.uids, &*self.facts)?;
        match &request.operation {
            Operation::Pair { .. } => {}
            Operation::Sync { seen, head } => {
                pending.add_poll(LongPoll {
                    id,
                    key: key.clone(),
                    nonce: request.nonce.clone(),
                    seen: seen.clone(),
                    head: head.clone(),
                    due: Instant::now() + POLL_TIMEOUT,
                });
                return Ok(None);
            }
            Operation::Answer { card, hash, answer } => self.answer(signed, card, hash, *answer)?,
            Operation::Stop { run } => {
                let run = self.runs.get(run).ok_or_else(|| no_such_run(run))?;
                self.lifecycle.stop(&run, device.describe());
            }
            Operation::Push {
                subscription,
                details,
            } => {
                if let Some(push) = subscription
                    && !push.endpoint.starts_with("https://")
                {
                    return Err(anyhow!("a push endpoint must begin with https://").into());
                }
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
    ) -> anyhow::Result<()> {
        self.devices.while_active(&request.key, |device| {
            self.answers.answer(id, answer, |card| {
                let approvers = self.audience.approvers(card);
                ensure!(
                    answer == Answer::Deny || approvers.allow(Way::Device),
                    "the policy leaves a yes to: {}",
                    approvers.names()
                );
                let proof = Proof {
                    card: self.views.card_as_seen(device, card, seen_hash)?,
                    request: request.clone(),
                };
                Ok(Attribution {
                    by: device.describe(),
                    proof: Some(Box::new(proof)),
                })
            })
        })?;
        Ok(())
    }

    /// The replies to the syncs that have news, or have waited long enough.
    pub fn answer_polls(&self, pending: &mut Pending) -> Vec<ToWeb> {
        let mut replies = Vec::new();
        for poll in std::mem::take(&mut pending.polls) {
            match self.news_for(&poll) {
                Ok(None) => pending.polls.push(poll),
                Ok(Some(view)) => replies.push(self.reply(poll.id, Some(poll.nonce), view)),
                Err(refusal) => {
                    replies.push(self.reply(poll.id, Some(poll.nonce), refusal.outcome()))
                }
            }
        }
        replies
    }

    fn news_for(&self, poll: &LongPoll) -> Result<Option<Outcome>, Refusal> {
        let view = Box::new(self.views.of(&self.paired(&poll.key)?)?);
        let digest = hash(serde_json::to_vec(&view)?);
        if poll.seen.as_ref() == Some(&digest) && Instant::now() < poll.due {
            return Ok(None);
        }
        let (head, journal) = self.journal.attest(poll.head.as_ref());
        Ok(Some(Outcome::View {
            view,
            digest,
            head,
            journal,
        }))
    }

    fn reply(&self, id: u64, nonce: Option<String>, outcome: Outcome) -> ToWeb {
        let is_refusal = matches!(outcome, Outcome::Refused { .. });
        let reply = Reply {
            v: phone::VERSION,
            nonce,
            now: Timestamp::now(),
            outcome,
        };
        let text = serde_json::json!(reply).to_string();
        let reply = match self.devices.signing_key() {
            Some(key) => signed(&key, phone::REPLY, text),
            // Before the first pairing there is no key to sign with, and no device to check it.
            None => Signed {
                key: String::new(),
                text,
                signature: String::new(),
            },
        };
        ToWeb::Reply {
            id,
            reply,
            is_refusal,
        }
    }
}
