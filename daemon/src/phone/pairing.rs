//! The owner's side of a pairing: opening it, and confirming the device that has claimed it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use url::form_urlencoded;
use warden_journal::signing::hash;
use warden_protocol::phone::Device;
use warden_protocol::web::Endpoint;
use warden_protocol::{Mode, Reply};

use super::offers::{Offer, Offers};
use super::relay_health::RelayHealth;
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
    pub relay_health: Arc<RelayHealth>,
}

impl Pairing {
    /// Returns once the app is being served, or the relay is being listened to.
    pub fn open(&self, caller: &Caller, mut uids: Vec<u32>, is_direct: bool) -> Result<Reply> {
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
        let relay = self.config.settings().relay.clone().filter(|_| !is_direct);
        let offer = Offer::new(maker, uids, relay.is_some())?;
        let number = self.offers.add(offer.clone())?;
        let mut fragment = form_urlencoded::Serializer::new(String::new());
        fragment.append_pair("pair", &format!("{}.{key_hash}", offer.secret));

        let endpoint = match (
            self.web.wait_for_report(number, HELPER_START_TIMEOUT),
            relay,
        ) {
            (Report::Ready { .. } | Report::Failed(_), Some(relay)) => {
                self.relay_health
                    .wait_until_listening(HELPER_START_TIMEOUT)
                    .with_context(|| format!("the relay {} cannot be used", relay.server))?;
                fragment.append_pair("relay", &relay.server);
                fragment.extend_pairs(relay.token.iter().map(|token| ("token", token)));
                Endpoint {
                    url: relay.app,
                    listen: None,
                    from: format!("from anywhere, through {}", relay.server),
                    fingerprint: None,
                    is_generated: false,
                }
            }
            (
                Report::Ready {
                    endpoint: Some(endpoint),
                    ..
                },
                None,
            ) => endpoint,
            (Report::Failed(error), None) => bail!(error),
            _ => bail!("the web helper did not start"),
        };
        Ok(Reply::Offer {
            link: format!("{}#{}", endpoint.url, fragment.finish()),
            expires: offer.expires,
            endpoint,
        })
    }

    /// Ends the caller's pairing. With a `name`, its device is paired under that name.
    pub fn confirm(&self, caller: &Caller, name: Option<&str>) -> Result<Option<Device>> {
        let offer = self.offers.made_by(caller.peer.pid)?;
        let Some(name) = name else {
            self.offers.close(caller.peer.pid);
            return Ok(None);
        };
        let claim = offer.claim.context("no device has opened the link")?;
        let device = Paired::new(
            claim.key,
            tidy_name(name)?,
            offer.uids,
            offer.exchange.map(|exchange| exchange.channel),
        );
        // In this order the device, which keeps asking, always finds either its offer or itself.
        let added = self.devices.add(caller, device);
        self.offers.close(caller.peer.pid);
        let added = added?;
        let replaced = claim.replaces.and_then(|key| self.devices.with_key(&key));
        if let Some(replaced) = replaced.filter(|device| device.revoked.is_none()) {
            self.devices.revoke(
                &replaced.key,
                format!("pairing it again, {}", caller.describe()),
            )?;
        }
        Ok(Some(added))
    }
}
