//! The keys under which messages pass the relay.
//!
//! A pairing uses one that follows from its link. The device then gets its own by X25519, so that whoever sees the link
//! later, in a terminal's history or on a photograph, can read nothing but the pairing.

use anyhow::{Context, Result, ensure};
use curve25519_dalek::MontgomeryPoint;
use hex::FromHex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use warden_protocol::web::ChannelKey;

use crate::util::random_hex;

const KEY_BYTES: usize = 32;

fn derive(secret: &[u8]) -> ChannelKey {
    ChannelKey(hex::encode(Sha256::digest(
        [b"warden relay\n", secret].concat(),
    )))
}

pub fn of_link(secret: &str) -> ChannelKey {
    derive(secret.as_bytes())
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Exchange {
    /// The daemon's half, for the device.
    pub public: String,
    pub channel: ChannelKey,
}

impl Exchange {
    pub fn with(device: &str) -> Result<Self> {
        let theirs =
            MontgomeryPoint(FromHex::from_hex(device).context("`exchange` is no X25519 key")?);
        let private = FromHex::from_hex(random_hex(KEY_BYTES)?)?;
        let shared = theirs.mul_clamped(private).to_bytes();
        ensure!(shared != [0; KEY_BYTES], "`exchange` is a weak X25519 key");
        Ok(Self {
            public: hex::encode(MontgomeryPoint::mul_base_clamped(private).to_bytes()),
            channel: derive(&shared),
        })
    }
}
