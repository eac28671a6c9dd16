//! The certificate that warden makes when it is given none.
//!
//! Phones install only authorities, so it is signed by one. That authority's key is thrown away at once,
//! and so trusting it vouches for this one certificate and nothing else.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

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

fn parameters(title: String, names: Vec<String>, now: Timestamp) -> Result<CertificateParams> {
    let day = |offset: i32| {
        let date = now.checked_add(DAY * offset)?.to_zoned_datetime(TimeZone::UTC).date();
        anyhow::Ok(rcgen::date_time_ymd(
            date.year().into(),
            date.month().cast_unsigned(),
            date.day().cast_unsigned(),
        ))
    };
    let mut parameters = CertificateParams::new(names)?;
    (parameters.not_before, parameters.not_after) = (day(-1)?, day(DAYS + 1)?);
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, title);
    Ok(parameters)
}

impl Generated {
    pub fn new(host: &str, names: Vec<String>) -> Result<Self> {
        let (now, host) = (Timestamp::now(), host.chars().take(40).collect::<String>());
        let mut authority = parameters(format!("warden authority on {host}"), Vec::new(), now)?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let (mut server, key) =
            (parameters(format!("warden on {host}"), names.clone(), now)?, KeyPair::generate()?);
        (server.is_ca, server.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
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
