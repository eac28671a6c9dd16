//! Verifies each request of a device, and carries it out.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use warden_journal::signing::{hash, is_authentic, signed};
use warden_protocol::phone::{self, Cause, Outcome, Proof, Reply, Request, Signed, Wish};
use warden_protocol::web::ToWeb;
use warden_protocol::{Answer, Link, Way, text};

use super::devices::Paired;
use super::refusals::{Refusal, Refusals};
use crate::cards::Ruling;
use crate::state::{Daemon, State};

/// The furthest that a request's expiry may lie ahead. Its nonce is remembered until then.
const MAX_LIFE: SignedDuration = SignedDuration::from_secs(120);
const MAX_NONCES: usize = 4096;
/// How long a sync waits for news. Proxies give up on a request after about a minute.
const POLL: Duration = Duration::from_secs(20);
const MAX_POLLS: usize = 8;

/// A sync that waits for news.
struct Poll {
    id: u64,
    key: String,
    nonce: String,
    seen: Option<String>,
    head: Option<Link>,
    due: Instant,
}

#[derive(Default)]
pub struct Desk {
    /// The unexpired nonces of each device.
    nonces: HashMap<String, HashMap<String, Timestamp>>,
    polls: Vec<Poll>,
    refusals: Refusals,
}

fn known<'a>(state: &'a State, key: &str) -> Result<&'a Paired, Refusal> {
    match state.phone.devices.with_key(key) {
        None => Err(Refusal::new(Cause::Unknown, "this device is not paired")),
        Some(Paired {
            revoked: Some(_), ..
        }) => Err(Refusal::new(Cause::Revoked, "this device was revoked")),
        Some(device) => Ok(device),
    }
}

/// Before the first pairing there is no key to sign with, and no device to check it.
fn reply(daemon: &Daemon, id: u64, nonce: Option<String>, outcome: Outcome) -> ToWeb {
    let (key, is_refusal) = (
        daemon.lock().phone.devices.key().cloned(),
        matches!(outcome, Outcome::Refused { .. }),
    );
    let text = serde_json::json!(Reply {
        v: phone::VERSION,
        nonce,
        now: Timestamp::now(),
        outcome
    })
    .to_string();
    let reply = match key {
        Some(key) => signed(&key, phone::REPLY, text),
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

fn answer(
    daemon: &Daemon,
    request: &Signed,
    id: &str,
    seen: &str,
    answer: Answer,
) -> Result<(), Refusal> {
    let state = daemon.lock();
    let device = known(&state, &request.key)?;
    let (card, _) = state
        .cards_of(|_| true)
        .find(|(card, _)| card.id == id)
        .context("the card is no longer waiting")?;
    if !device.uids.contains(&card.uid) {
        Err(anyhow!("the card is another user's"))?;
    }
    let approvers = state.approvers_of(&card);
    if answer != Answer::Deny && !approvers.allow(Way::Device) {
        Err(anyhow!("the policy leaves a yes to: {}", approvers.names()))?;
    }
    // Whether a call waits, or its run lasts, is no part of what is approved, and can change as the owner taps.
    let key = state.phone.devices.key().context("there is no key")?;
    let forms = [(true, true), (false, true), (true, false), (false, false)].map(
        |(waiting, run_active)| {
            state.signed_card(
                key,
                device,
                warden_protocol::Card {
                    waiting,
                    run_active,
                    ..card.clone()
                },
            )
        },
    );
    let shown = forms
        .into_iter()
        .flatten()
        .find(|shown| hash(&shown.text) == seen);
    let proof = Proof {
        card: shown.context("the card is not as it was signed; look at it again")?,
        request: request.clone(),
    };
    let ruling = Ruling {
        answer,
        by: device.describe(),
        proof: Some(Box::new(proof)),
    };
    daemon.rule_on(state, id, ruling)?;
    Ok(())
}

impl Poll {
    /// The reply, if it is time for one.
    fn outcome(&self, daemon: &Daemon) -> Result<Option<Outcome>, Refusal> {
        let alerts = daemon
            .health
            .known()
            .iter()
            .map(ToString::to_string)
            .collect();
        let state = daemon.lock();
        let view = Box::new(state.view(
            state.phone.devices.key().context("there is no key")?,
            known(&state, &self.key)?,
            alerts,
        )?);
        drop(state);
        let digest = hash(serde_json::to_vec(&view)?);
        if self.seen.as_ref() == Some(&digest) && Instant::now() < self.due {
            return Ok(None);
        }
        let (head, journal) = daemon.recorder.attest(self.head.as_ref());
        Ok(Some(Outcome::View {
            view,
            digest,
            head,
            journal,
        }))
    }
}

impl Desk {
    fn use_nonce(
        &mut self,
        key: &str,
        Request { nonce, expires, .. }: &Request,
    ) -> anyhow::Result<()> {
        let (used, now) = (self.nonces.entry(key.into()).or_default(), Timestamp::now());
        used.retain(|_, expires| *expires > now);
        ensure!(
            (16..=64).contains(&nonce.len()),
            "a nonce has 16 to 64 characters"
        );
        ensure!(
            used.len() < MAX_NONCES,
            "this device has sent too many requests"
        );
        ensure!(
            used.insert(nonce.clone(), *expires).is_none(),
            "it was replayed: its nonce has been used"
        );
        Ok(())
    }

    /// Gives no outcome for a sync, which `ripe` answers.
    fn serve(
        &mut self,
        daemon: &Daemon,
        id: u64,
        signed: &Signed,
        request: &Request,
    ) -> Result<Option<Outcome>, Refusal> {
        let (key, now) = (&signed.key, Timestamp::now());
        if request.v != phone::VERSION {
            Err(anyhow!(
                "this wardend speaks version {}; reload the app",
                phone::VERSION
            ))?;
        }
        if request.expires <= now || request.expires.duration_since(now) > MAX_LIFE {
            return Err(Refusal::new(
                Cause::Expired,
                "it has expired, or the device's clock is wrong",
            ));
        }
        let mut state = daemon.lock();
        if let (Wish::Pair { name, proof }, None) =
            (&request.wish, state.phone.devices.with_key(key))
        {
            state.phone.offers.claim(key, name, proof)?;
            return Ok(Some(Outcome::Unconfirmed));
        }
        let device = known(&state, key)?.clone();
        self.use_nonce(key, request)?;
        state.phone.last_visit = Some(Instant::now());
        drop(state);
        match request.wish.clone() {
            Wish::Pair { .. } => {}
            Wish::Sync { seen, head } => {
                let earlier = self.polls.iter_mut().rev().filter(|poll| poll.key == *key);
                earlier
                    .skip(MAX_POLLS - 1)
                    .for_each(|poll| poll.due = Instant::now());
                let (key, nonce, due) = (key.clone(), request.nonce.clone(), Instant::now() + POLL);
                self.polls.push(Poll {
                    id,
                    key,
                    nonce,
                    seen,
                    head,
                    due,
                });
                return Ok(None);
            }
            Wish::Answer {
                card,
                hash,
                answer: given,
            } => answer(daemon, signed, &card, &hash, given)?,
            Wish::Stop { run } => {
                daemon.begin_stop(&run, |uid| device.uids.contains(&uid), device.describe())?
            }
            Wish::Push {
                subscription,
                details,
            } => {
                if subscription
                    .as_ref()
                    .is_some_and(|push| !push.endpoint.starts_with("https://"))
                {
                    Err(anyhow!("a push endpoint must begin with https://"))?;
                }
                let set = |device: &mut Paired| {
                    (device.push, device.push_details) = (subscription.clone(), details)
                };
                daemon.lock().phone.devices.change_one(key, set)?;
            }
        }
        Ok(Some(Outcome::Done))
    }

    pub fn take(&mut self, daemon: &Daemon, id: u64, peer: &str, signed: &Signed) -> Option<ToWeb> {
        let request = serde_json::from_str::<Request>(&signed.text);
        let served = match &request {
            _ if !is_authentic(signed, phone::REQUEST) => Err(Refusal::forged()),
            Ok(request) => self.serve(daemon, id, signed, request),
            Err(error) => {
                Err(anyhow!("it is malformed: {}", text::visible(error.to_string())).into())
            }
        };
        let request = request.ok();
        let outcome = served.unwrap_or_else(|refusal| {
            let wish = request.as_ref().map(|request| &request.wish);
            if !matches!(wish, Some(Wish::Sync { .. })) {
                self.refusals.record(daemon, &refusal, signed, wish, peer);
            }
            Some(refusal.outcome())
        });
        Some(reply(
            daemon,
            id,
            request.map(|request| request.nonce),
            outcome?,
        ))
    }

    /// The replies to the syncs that have news, or have waited long enough.
    pub fn ripe(&mut self, daemon: &Daemon) -> Vec<ToWeb> {
        let mut replies = Vec::new();
        self.polls.retain(|poll| {
            let outcome = poll
                .outcome(daemon)
                .unwrap_or_else(|refusal| Some(refusal.outcome()));
            outcome
                .map(|outcome| {
                    replies.push(reply(daemon, poll.id, Some(poll.nonce.clone()), outcome))
                })
                .is_none()
        });
        replies
    }

    pub fn due(&self) -> Option<Instant> {
        self.polls.iter().map(|poll| poll.due).min()
    }

    /// The helper that these came through has gone.
    pub fn drop_polls(&mut self) {
        self.polls.clear();
    }
}
