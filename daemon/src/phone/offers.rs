//! The open pairings: each is a link with a one-time secret, which goes to the first device that proves it has it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use warden_protocol::Claim;
use warden_protocol::web::ChannelKey;
use warden_sys::Pid;

use super::channels::{self, Exchange};
use crate::devices::tidy_name;
use crate::identity::Identity;
use crate::storage::durable;
use crate::util::{Lock, Notifier, random_hex};

/// How long a link lasts, and then how long its owner has to confirm.
const LIFETIME: Duration = Duration::from_secs(300);
const MAX_OFFERS: usize = 16;
const SECRET_BYTES: usize = 16;
/// The code that both screens show is two numbers below this.
const CODE_GROUP: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    /// The `wardend pair` that shows it.
    maker: Identity,
    pub secret: String,
    pub uids: Vec<u32>,
    pub expires: Timestamp,
    pub claim: Option<Claim>,
    #[serde(default)]
    pub through_relay: bool,
    /// Present once a device has claimed it through the relay.
    #[serde(default)]
    pub exchange: Option<Exchange>,
}

impl Offer {
    pub fn new(maker: Identity, uids: Vec<u32>, through_relay: bool) -> Result<Self> {
        Ok(Self {
            maker,
            secret: random_hex(SECRET_BYTES)?,
            uids,
            expires: Timestamp::now().checked_add(LIFETIME)?,
            claim: None,
            through_relay,
            exchange: None,
        })
    }

    fn mac(&self, purpose: &str, key: &str) -> Result<Hmac<Sha256>> {
        let mac = Hmac::new_from_slice(self.secret.as_bytes())?;
        Ok(mac.chain_update(format!("warden {purpose}\n{key}")))
    }

    fn is_open(&self) -> bool {
        self.expires > Timestamp::now() && self.maker.is_alive()
    }

    fn is_proved(&self, key: &str, proof: &[u8]) -> bool {
        self.mac("pair", key)
            .is_ok_and(|mac| mac.verify_slice(proof).is_ok())
    }

    fn code(&self, key: &str) -> Result<String> {
        let digest = self.mac("code", key)?.finalize().into_bytes();
        let number = u32::from_be_bytes(*digest.first_chunk().context("the digest is too short")?);
        Ok(format!(
            "{:03} {:03}",
            number / CODE_GROUP % CODE_GROUP,
            number % CODE_GROUP
        ))
    }
}

#[derive(Default)]
struct State {
    offers: Vec<Offer>,
    latest: u64,
    last_closed: Option<Instant>,
}

/// What decides whether the app is served.
pub struct Activity {
    pub has_offers: bool,
    pub has_direct_offers: bool,
    /// Those of the offers through the relay.
    pub channels: Vec<ChannelKey>,
    /// The number of the latest pairing that this daemon has opened, or 0.
    pub latest: u64,
    /// When a direct one last ended.
    pub last_closed: Option<Instant>,
}

/// What a device sends to be paired, beside its key.
pub struct Application<'a> {
    pub name: &'a str,
    pub proof: &'a str,
    pub exchange: Option<&'a str>,
    /// The key of the device that it has shown itself to be.
    pub replaces: Option<String>,
}

pub struct Offers {
    /// Reports each offer that is opened or closed.
    pub changes: Notifier,
    /// Never locked while the file is written.
    state: Lock<State>,
    /// Locked for the length of each change.
    file: Lock<PathBuf>,
}

impl Offers {
    pub fn open(file: PathBuf) -> Self {
        Self {
            changes: Notifier::default(),
            state: Lock::new(State {
                offers: durable::load(&file).unwrap_or_default(),
                ..State::default()
            }),
            file: Lock::new(file),
        }
    }

    pub fn activity(&self) -> Activity {
        let state = self.state.lock();
        Activity {
            has_offers: !state.offers.is_empty(),
            has_direct_offers: state.offers.iter().any(|offer| !offer.through_relay),
            channels: state
                .offers
                .iter()
                .filter(|offer| offer.through_relay)
                .map(|offer| channels::of_link(&offer.secret))
                .collect(),
            latest: state.latest,
            last_closed: state.last_closed,
        }
    }

    fn all(&self) -> Vec<Offer> {
        self.state.lock().offers.clone()
    }

    /// It takes the place of any earlier offer of the same maker. Gives its number.
    pub fn add(&self, offer: Offer) -> Result<u64> {
        let file = self.file.lock();
        self.close_where(&file, |other| {
            other.maker.pid == offer.maker.pid || !other.is_open()
        });
        let mut offers = self.all();
        ensure!(
            offers.len() < MAX_OFFERS,
            "{MAX_OFFERS} pairings are open already"
        );
        offers.push(offer);
        durable::save(&file, &offers)?;
        let mut state = self.state.lock();
        state.offers = offers;
        state.latest += 1;
        self.changes.notify();
        Ok(state.latest)
    }

    pub fn made_by(&self, pid: Pid) -> Result<Offer> {
        let mut offers = self.all().into_iter();
        offers
            .find(|offer| offer.maker.pid == pid && offer.is_open())
            .context("the link has expired; run `wardend pair` again")
    }

    /// Gives an offer to the first key that comes with proof of its secret. That key may ask again.
    /// Through the relay, it gives the daemon's half of the key exchange.
    pub fn claim(&self, key: &str, application: Application<'_>) -> Result<Option<String>> {
        let proof = hex::decode(application.proof).unwrap_or_default();
        let file = self.file.lock();
        let mut offers = self.all();
        let offer = offers
            .iter_mut()
            .find(|offer| offer.is_open() && offer.is_proved(key, &proof))
            .context("the link has expired, or was used or declined")?;
        if let Some(claim) = &offer.claim {
            ensure!(
                claim.key == key,
                "another device has used this link; if it is not yours, answer no on the terminal"
            );
            return Ok(offer.exchange.clone().map(|exchange| exchange.public));
        }
        if offer.through_relay {
            offer.exchange = Some(Exchange::with(application.exchange.unwrap_or_default())?);
        }
        let public = offer.exchange.clone().map(|exchange| exchange.public);
        offer.claim = Some(Claim {
            key: key.into(),
            name: tidy_name(application.name)?,
            replaces: application.replaces,
            code: offer.code(key)?,
        });
        offer.expires = Timestamp::now().checked_add(LIFETIME)?;
        self.state.lock().offers.clone_from(&offers);
        durable::save(&file, &offers)?;
        Ok(public)
    }

    pub fn close(&self, maker: Pid) {
        self.close_where(&self.file.lock(), |offer| offer.maker.pid == maker);
    }

    /// Closes those that have expired or whose maker has gone.
    pub fn close_stale(&self) {
        if !self.all().iter().all(Offer::is_open) {
            self.close_where(&self.file.lock(), |offer| !offer.is_open());
        }
    }

    /// `file` is the locked one.
    fn close_where(&self, file: &Path, is_closed: impl Fn(&Offer) -> bool) {
        let mut offers = self.all();
        let closed: Vec<Offer> = offers.extract_if(.., |offer| is_closed(offer)).collect();
        if closed.is_empty() {
            return;
        }
        self.state.update(|state| {
            state.offers.clone_from(&offers);
            if closed.iter().any(|offer| !offer.through_relay) {
                state.last_closed = Some(Instant::now());
            }
        });
        self.changes.notify();
        // An offer that stays in the file ends with its maker.
        let _ = durable::save(file, &offers);
    }
}
