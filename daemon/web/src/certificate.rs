//! The certificate that warden makes when it is given none.
//!
//! Phones install only authorities, so it is signed by one. That authority's key is thrown away at once,
//! and so trusting it vouches for this one certificate and nothing else.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertifiedIssuer, KeyPair};
use serde::{Deserialize, Serialize};
use warden_proxy::tls;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Apple's devices refuse a certificate that lasts more than 825 days.
const DAYS: i32 = 820;

/// In PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Generated {
    pub certificate: String,
    pub key: String,
    pub authority: String,
    pub names: Vec<String>,
    expires: Timestamp,
}

impl Generated {
    pub fn new(host: &str, names: Vec<String>) -> Result<Self> {
        let (now, host) = (Timestamp::now(), host.chars().take(40).collect::<String>());
        let authority = tls::authority(&format!("warden authority on {host}"), DAYS.into())?;
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let (server, key) = (
            tls::server(&format!("warden on {host}"), names.clone(), DAYS.into())?,
            KeyPair::generate()?,
        );
        Ok(Self {
            certificate: server.signed_by(&key, &authority)?.pem(),
            key: key.serialize_pem(),
            authority: authority.pem(),
            names,
            expires: now.checked_add(DAY * DAYS)?,
        })
    }

    pub fn has_expired(&self) -> bool {
        self.expires < Timestamp::now()
    }
}
