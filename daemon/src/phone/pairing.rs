//! The owner's side of a pairing: opening it, and confirming the device that has claimed it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use warden_journal::signing::hash;
use warden_protocol::phone::Device;
use warden_protocol::{Mode, Reply};

use super::offers::{Offer, Offers};
use super::settings::{self, PhoneConfig};
use super::web_status::{Report, WebStatus};
use crate::caller::{Caller, own_uid};
use crate::devices::{Devices, Paired, tidy_name};
use crate::identity::Identity;

const MAX_USERS: usize = 256;
const HELPER_START_TIMEOUT: Duration = Duration::from_secs(20);
/// How much of the hash of the daemon's key is in the link.
const KEY_HASH_DIGITS: usize = 32;

pub struct Pairing {
    pub mode: Mode,
    pub config: Arc<PhoneConfig>,
    pub offers: Arc<Offers>,
    pub devices: Arc<Devices>,
    pub web: Arc<WebStatus>,
}

impl Pairing {
    /// Returns once the app is being served.
    pub fn open(&self, caller: &Caller, mut uids: Vec<u32>) -> Result<Reply> {
        ensure!(
            self.mode == Mode::System || uids == [own_uid()],
            "without the system service, a device is paired for your own account alone"
        );
        uids.sort_unstable();
        uids.dedup();
        ensure!(
            (1..=MAX_USERS).contains(&uids.len()),
            "a device answers for 1 to {MAX_USERS} accounts"
        );
        let maker =
            Identity::of(caller.peer.pid).context("your process is not visible to wardend")?;
        self.config.reload(settings::read(self.mode))?;
        let public_key = self.devices.ensure_signing_key()?.verifying_key();
        let mut key_hash = hash(hex::encode(public_key.as_bytes()));
        key_hash.truncate(KEY_HASH_DIGITS);
        let offer = Offer::new(maker, uids)?;
        let number = self.offers.add(offer.clone())?;

        match self.web.wait_for_report(number, HELPER_START_TIMEOUT) {
            Report::Ready {
                endpoint: Some(endpoint),
                ..
            } => Ok(Reply::Offer {
                link: format!("{}#pair={}.{key_hash}", endpoint.url, offer.secret),
                expires: offer.expires,
                endpoint,
            }),
            Report::Failed(error) => bail!(error),
            _ => bail!("the web helper did not start"),
        }
    }

    /// Ends the caller's pairing. With a `name`, its device is paired under that name.
    pub fn confirm(&self, caller: &Caller, name: Option<&str>) -> Result<Option<Device>> {
        let offer = self.offers.made_by(caller.peer.pid)?;
        let Some(name) = name else {
            self.offers.close(caller.peer.pid);
            return Ok(None);
        };
        let claim = offer.claim.context("no device has opened the link")?;
        let device = Paired::new(claim.key, tidy_name(name)?, offer.uids);
        // In this order the device, which keeps asking, always finds either its offer or itself.
        let added = self.devices.add(caller, device);
        self.offers.close(caller.peer.pid);
        added.map(Some)
    }
}
