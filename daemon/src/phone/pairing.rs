//! A pairing: a link with a one-time secret, the first device to prove that it has it, and the owner's yes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use warden_journal::signing::hash;
use warden_protocol::{Claim, Mode, REPLY_TIMEOUT, Reply};

use super::devices::{Paired, tidy_name};
use super::{Phone, stored};
use crate::caller::Caller;
use crate::runs::Identity;
use crate::state::{Daemon, random};

/// How long a link lasts, and then how long its owner has to confirm.
const LIFE: Duration = Duration::from_secs(300);
const MAX_OFFERS: usize = 16;
const MAX_USERS: usize = 256;
/// How long the app stays up after a pairing that came to nothing.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Offer {
    /// The `wardend pair` that shows it.
    maker: Identity,
    secret: String,
    uids: Vec<u32>,
    expires: Timestamp,
    claim: Option<Claim>,
}

#[derive(Default)]
pub struct Offers {
    file: PathBuf,
    open: Vec<Offer>,
}

impl Offer {
    fn mac(&self, purpose: &str, key: &str) -> Result<Hmac<Sha256>> {
        Ok(Hmac::new_from_slice(self.secret.as_bytes())?
            .chain_update(format!("warden {purpose}\n{key}")))
    }

    fn is_open(&self) -> bool {
        self.expires > Timestamp::now() && self.maker.is_alive()
    }
}

impl Offers {
    pub fn open(file: PathBuf) -> Self {
        Self {
            open: stored::load(&file).unwrap_or_default(),
            file,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    fn save(&self) -> Result<()> {
        stored::save(&self.file, &self.open)
    }

    fn of(&self, caller: &Caller) -> Result<&Offer> {
        let is_theirs = |offer: &&Offer| offer.maker.pid == caller.peer.pid && offer.is_open();
        self.open
            .iter()
            .find(is_theirs)
            .context("the link has expired; run `wardend pair` again")
    }

    /// Gives an offer to the first key that comes with proof of its secret. That key may ask again.
    pub fn claim(&mut self, key: &str, name: &str, proof: &str) -> Result<()> {
        let proof = hex::decode(proof).unwrap_or_default();
        let is_proved = |offer: &&mut Offer| {
            offer.is_open()
                && offer
                    .mac("pair", key)
                    .is_ok_and(|mac| mac.verify_slice(&proof).is_ok())
        };
        let offer = self
            .open
            .iter_mut()
            .find(is_proved)
            .context("the link has expired, or was used or declined")?;
        if let Some(claim) = &offer.claim {
            ensure!(
                claim.key == key,
                "another device has used this link; if it is not yours, answer no on the terminal"
            );
            return Ok(());
        }
        let digest = offer.mac("code", key)?.finalize().into_bytes();
        let number = digest
            .iter()
            .take(4)
            .fold(0, |number, byte| number << 8 | u32::from(*byte))
            % 1_000_000;
        let code = format!("{:03} {:03}", number / 1000, number % 1000);
        offer.claim = Some(Claim {
            key: key.into(),
            name: tidy_name(name)?,
            code,
        });
        offer.expires = Timestamp::now().checked_add(LIFE)?;
        self.save()
    }
}

impl Phone {
    pub(super) fn drop_offers(&mut self, maker: Option<&Caller>) {
        let before = self.offers.open.len();
        self.offers.open.retain(|offer| {
            offer.is_open() && maker.is_none_or(|maker| maker.peer.pid != offer.maker.pid)
        });
        if self.offers.open.len() < before {
            self.linger(FAREWELL);
            let _ = self.offers.save();
        }
    }
}

impl Daemon {
    /// Opens a pairing, and returns once the app is being served.
    pub fn offer(&self, caller: &Caller, mut uids: Vec<u32>) -> Result<Reply> {
        match self.mode {
            Mode::System => ensure!(
                caller.peer.uid == 0,
                "pairing needs root; run `sudo wardend pair`"
            ),
            Mode::User => ensure!(
                uids == [rustix::process::geteuid().as_raw()],
                "without the system service, a device is paired for your own account alone"
            ),
        }
        uids.sort_unstable();
        uids.dedup();
        ensure!(
            (1..=MAX_USERS).contains(&uids.len()),
            "a device answers for 1 to {MAX_USERS} accounts"
        );
        let maker =
            Identity::of(caller.peer.pid).context("your process is not visible to wardend")?;
        let (secret, expires) = (
            hex::encode(random::<16>()?),
            Timestamp::now().checked_add(LIFE)?,
        );

        let mut state = self.lock();
        let phone = &mut state.phone;
        phone.reload(self.mode).map_err(anyhow::Error::msg)?;
        phone.drop_offers(Some(caller));
        ensure!(
            phone.offers.open.len() < MAX_OFFERS,
            "{MAX_OFFERS} pairings are open already"
        );
        let key = hash(hex::encode(
            phone.devices.make_key()?.verifying_key().as_bytes(),
        ));
        phone.offers.open.push(Offer {
            maker,
            secret: secret.clone(),
            uids,
            expires,
            claim: None,
        });
        phone.offers.save()?;
        (phone.is_pairing_due, phone.serving) = (true, None);
        self.relay_bell.wake();
        drop(state);

        let state = self.wait(2 * REPLY_TIMEOUT, |state| {
            !state.phone.is_pairing_due && state.phone.serving.is_some()
        });
        let Some(reach) = state.phone.reach().cloned() else {
            return Err(anyhow!(
                state
                    .phone
                    .error()
                    .unwrap_or("the web helper did not start".into())
            ));
        };
        Ok(Reply::Offer {
            link: format!("{}#pair={secret}.{}", reach.url, &key[..32]),
            expires,
            reach,
        })
    }

    pub fn claim(&self, caller: &Caller) -> Result<Option<Claim>> {
        Ok(self.lock().phone.offers.of(caller)?.claim.clone())
    }

    pub fn confirm(&self, caller: &Caller, name: Option<String>) -> Result<Reply> {
        let (claim, uids) = self
            .lock()
            .phone
            .offers
            .of(caller)
            .map(|offer| (offer.claim.clone(), offer.uids.clone()))?;
        let device = match (name, claim) {
            (Some(name), Some(claim)) => Some(Paired::new(claim.key, tidy_name(&name)?, uids)),
            (Some(_), None) => bail!("no device has opened the link"),
            (None, _) => None,
        };
        let mut state = self.lock();
        state.phone.drop_offers(Some(caller));
        self.relay_bell.wake();
        device.map_or(Ok(Reply::Done), |device| {
            self.add_device(&mut state, caller, device)
                .map(Reply::Device)
        })
    }
}
