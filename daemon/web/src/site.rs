//! Where the app is served: the port, the URL that a phone is given, and TLS.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use url::Url;
use warden_protocol::web::{Endpoint, Site, Tls, WebConfig};

use crate::certificate::Generated;
use crate::memory::Memory;

/// The first ports to try. The service gets the low one, which no other account can take while it is down.
const FIRST_PORTS: [u16; 2] = [843, 8443];
const PORTS_TRIED: u16 = 16;

pub struct Opened {
    pub listener: TcpListener,
    pub tls: Option<Arc<ServerConfig>>,
    /// The authority of a generated certificate, for a phone to install.
    pub authority: Option<String>,
    pub endpoint: Endpoint,
}

/// The helper before this one may take a moment to let go.
fn bind_patiently(address: SocketAddr) -> Result<TcpListener> {
    let is_busy = |bound: &io::Result<TcpListener>| {
        bound
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    let mut bound = TcpListener::bind(address);
    for _ in 0..100 {
        if is_busy(&bound) {
            std::thread::sleep(Duration::from_millis(20));
            bound = TcpListener::bind(address);
        }
    }
    bound.with_context(|| format!("cannot listen at {address}"))
}

pub fn listen(site: &Site, config: &WebConfig, memory: &mut Memory) -> Result<TcpListener> {
    if let Some(address) = site.listen {
        return bind_patiently(address);
    }
    let anywhere = |port: u16| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
    if let Some(port) = site
        .url
        .as_deref()
        .map(Url::parse)
        .transpose()?
        .and_then(|url| url.port_or_known_default())
    {
        return bind_patiently(anywhere(port));
    }
    match memory.port.map(|port| bind_patiently(anywhere(port))) {
        Some(bound) if bound.is_ok() || config.has_devices => bound,
        _ => {
            let ports = FIRST_PORTS
                .into_iter()
                .flat_map(|first| first..first + PORTS_TRIED)
                .chain([0]);
            let listener = TcpListener::bind(ports.map(anywhere).collect::<Vec<_>>().as_slice())?;
            memory.port = Some(listener.local_addr()?.port());
            Ok(listener)
        }
    }
}

/// This machine's address on its default route. Connecting a UDP socket sends nothing.
fn own_address() -> io::Result<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.connect((Ipv4Addr::new(203, 0, 113, 1), 9))?;
    Ok(socket.local_addr()?.ip())
}

fn audience(address: IpAddr) -> &'static str {
    let (is_local, is_tailnet) = match address {
        IpAddr::V4(address) => (
            address.is_private() || address.is_link_local(),
            matches!(address.octets(), [100, 64..128, ..]),
        ),
        IpAddr::V6(address) => (address.is_unique_local(), false),
    };
    match () {
        _ if address.is_loopback() => {
            "on this machine only; for a phone, set `listen` or `url` in phone.toml"
        }
        _ if is_tailnet => "from this machine's tailnet",
        _ if is_local => "from this machine's local network, if its firewall allows",
        _ => "from the internet, if this machine's firewall allows",
    }
}

/// Phones have accepted the one in memory, so it is replaced only when it no longer serves.
fn generated(url: &Url, config: &WebConfig, memory: &mut Memory) -> Result<Generated> {
    let name = url
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_owned();
    let serves = |kept: &&Generated| {
        !kept.has_expired() && (kept.names.contains(&name) || !config.is_pairing)
    };
    if let Some(kept) = memory.certificate.as_ref().filter(serves) {
        return Ok(kept.clone());
    }
    let earlier = memory.certificate.take().map_or_else(
        || vec!["localhost".into(), "127.0.0.1".into()],
        |kept| kept.names,
    );
    let names = earlier
        .into_iter()
        .filter(|earlier| *earlier != name)
        .chain([name.clone()])
        .collect();
    Ok(memory
        .certificate
        .insert(Generated::new(&config.host, names)?)
        .clone())
}

/// The configuration, and the certificate's fingerprint.
fn secure(certificate: &str, key: &str) -> Result<(Arc<ServerConfig>, String)> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>()?;
    ensure!(
        !chain.is_empty(),
        "the certificate file holds no certificate in PEM"
    );
    let digest = ring::digest::digest(&ring::digest::SHA256, &chain[0]);
    let fingerprint: Vec<_> = digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02X}"))
        .collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .context("the key file holds no private key in PEM")?;
    let config = ServerConfig::builder_with_provider(warden_proxy::tls::crypto().into())
        .with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    Ok((
        Arc::new(config.context("the certificate and the key do not go together")?),
        fingerprint.join(":"),
    ))
}

pub fn open(
    listener: TcpListener,
    site: &Site,
    config: &WebConfig,
    memory: &mut Memory,
) -> Result<Opened> {
    let listen = listener.local_addr()?;
    let address = if listen.ip().is_unspecified() {
        // Early in a boot there may be none yet, and the one that phones were last given is the best guess.
        let last = || memory.certificate.as_ref()?.names.last()?.parse().ok();
        own_address()
            .ok()
            .or_else(last)
            .unwrap_or(Ipv4Addr::LOCALHOST.into())
    } else {
        listen.ip()
    };
    let scheme = if site.tls == Tls::Off {
        "http"
    } else {
        "https"
    };
    let url =
        Url::parse(&site.url.clone().unwrap_or_else(|| {
            format!("{scheme}://{}/", SocketAddr::new(address, listen.port()))
        }))?;
    let from = match site.url {
        Some(_) => format!(
            "wherever {} leads to this machine",
            url.host_str().unwrap_or_default()
        ),
        None => audience(address).into(),
    };
    let (secured, authority) = match &site.tls {
        Tls::Off => (None, None),
        Tls::Given { certificate, key } => (Some(secure(certificate, key)?), None),
        Tls::Generated => {
            let Generated {
                certificate,
                key,
                authority,
                ..
            } = generated(&url, config, memory)?;
            (Some(secure(&certificate, &key)?), Some(authority))
        }
    };
    let (tls, fingerprint) = secured.unzip();
    let endpoint = Endpoint {
        url: url.into(),
        listen: Some(listen),
        from,
        fingerprint,
        is_generated: authority.is_some(),
    };
    Ok(Opened {
        listener,
        tls,
        authority,
        endpoint,
    })
}
