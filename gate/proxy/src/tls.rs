//! The run's certificate authority, and the check of origins' certificates.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow};
use bstr::ByteSlice;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};
use warden_proxy_client::messages::Settings;

pub(crate) const H2: &[u8] = b"h2";
pub(crate) const H1: &[u8] = b"http/1.1";
/// How many servers' certificates are kept.
const MAX_REMEMBERED: usize = 256;
const AUTHORITY_DAYS: i64 = 3650;
const SERVER_DAYS: i64 = 365;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but aws-lc adds minutes to each build"
)]
pub fn crypto() -> CryptoProvider {
    tokio_rustls::rustls::crypto::ring::default_provider()
}

fn parameters(title: &str, names: Vec<String>, days: i64) -> Result<CertificateParams> {
    let day = |offset: i64| {
        let date = jiff::Timestamp::now()
            .checked_add(jiff::SignedDuration::from_hours(24 * offset))?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .date();
        anyhow::Ok(rcgen::date_time_ymd(
            date.year().into(),
            date.month().cast_unsigned(),
            date.day().cast_unsigned(),
        ))
    };
    let mut parameters = CertificateParams::new(names)?;
    parameters.not_before = day(-1)?;
    parameters.not_after = day(days + 1)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters
        .distinguished_name
        .push(DnType::CommonName, title);
    Ok(parameters)
}

/// An authority that lasts so many days, and can sign only servers' certificates.
pub fn authority(title: &str, days: i64) -> Result<CertificateParams> {
    let mut authority = parameters(title, Vec::new(), days)?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(authority)
}

pub fn server(title: &str, names: Vec<String>, days: i64) -> Result<CertificateParams> {
    let mut server = parameters(title, names, days)?;
    server.is_ca = IsCa::ExplicitNoCa;
    server.use_authority_key_identifier_extension = true;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(server)
}

/// The default curve would add two milliseconds to the start of each run.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// So that a run's certificates hold when the clock is put back.
fn backdated(mut parameters: CertificateParams) -> CertificateParams {
    parameters.not_before = rcgen::date_time_ymd(2000, 1, 1);
    parameters
}

fn run_authority() -> Result<CertificateParams> {
    authority("warden, for one run", AUTHORITY_DAYS).map(backdated)
}

/// Those that can be read, of the certificates in some PEM text.
pub fn certificates_in(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}

/// A new authority for one run: its certificate and its key, in PEM.
pub fn new_authority() -> Result<(String, String)> {
    let key = new_key()?;
    Ok((
        run_authority()?.self_signed(&key)?.pem(),
        key.serialize_pem(),
    ))
}

/// As other clients do, this also takes a self-signed certificate that is itself among the trusted ones.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // Its dates have been checked by the time that this is found.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if format!("{cause:?}").contains("CaUsedAsEndEntity")
                    && self.trusted.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

pub(crate) struct Tls {
    /// The key of the run's authority, in PEM.
    authority: String,
    /// The authorities that origins are verified against, in PEM. Only an inspected connection fails without them.
    roots: std::io::Result<Vec<Vec<u8>>>,
    servers: Mutex<HashMap<Vec<String>, Arc<ServerConfig>>>,
    client: OnceLock<ClientConfig>,
}

fn read_roots(settings: &Settings) -> std::io::Result<Vec<Vec<u8>>> {
    let mut texts = Vec::new();
    if let Some(file) = &settings.roots {
        texts.push(std::fs::read(file.to_path_lossy())?);
    }
    texts.push(settings.more_roots.clone().into());
    Ok(texts)
}

impl Tls {
    /// Reads a file, so it comes before the proxy is confined.
    pub fn new(settings: &Settings) -> Self {
        Self {
            authority: settings.authority.clone(),
            roots: read_roots(settings),
            servers: Mutex::default(),
            client: OnceLock::new(),
        }
    }

    /// What stands in for a host with these names.
    pub fn server(&self, names: Vec<String>) -> Result<Arc<ServerConfig>> {
        let mut known = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = known.get(&names) {
            return Ok(Arc::clone(config));
        }
        let issuer = Issuer::new(run_authority()?, KeyPair::from_pem(&self.authority)?);
        let key = new_key()?;
        let certificate =
            backdated(server("warden", names.clone(), SERVER_DAYS)?).signed_by(&key, &issuer)?;
        let config = ServerConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let mut config = config.with_single_cert(
            vec![certificate.into()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )?;
        config.alpn_protocols = vec![H2.into(), H1.into()];
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        Ok(Arc::clone(known.entry(names).or_insert(config.into())))
    }

    pub fn client(&self, offers_h2: bool) -> Result<ClientConfig> {
        let mut config = match self.client.get() {
            Some(config) => config.clone(),
            None => {
                let config = self.new_client()?;
                self.client.get_or_init(|| config).clone()
            }
        };
        if offers_h2 {
            config.alpn_protocols.push(H2.into());
        }
        config.alpn_protocols.push(H1.into());
        Ok(config)
    }

    fn new_client(&self) -> Result<ClientConfig> {
        let texts = self.roots.as_ref().map_err(|error| anyhow!("{error}"))?;
        let trusted: Vec<_> = texts
            .iter()
            .flat_map(|text| CertificateDer::pem_slice_iter(text).flatten())
            .collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.clone());
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto().into()).build()?;
        let config = ClientConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()?;
        Ok(config
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { usual, trusted }))
            .with_no_client_auth())
    }
}
