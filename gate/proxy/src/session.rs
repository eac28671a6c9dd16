//! One connection of the run: where it leads, who judges it, and how its host is reached.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Intercept;
use tokio::net::TcpStream;
use tokio::time::timeout;
use warden_policy::hosts::{Endpoint, LOCALHOST};
use warden_proxy_client::messages::Refusal;

use crate::gate::{Judge, lock};
use crate::limits::HANDSHAKE_TIMEOUT;
use crate::revocation::Revocation;
use crate::tls::Tls;
use crate::upstream::{self, CompanyProxies};

/// How long one address is tried while there is another.
const NEXT_ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_WEB_SERVERS: usize = 4096;

pub enum Failure {
    Refused(Refusal),
    Broken(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

/// What all the connections of a run use.
pub struct Shared {
    pub tls: Tls,
    pub company_proxies: CompanyProxies,
    /// Those that have answered a request.
    pub web_servers: Mutex<HashSet<Endpoint>>,
}

pub struct Session {
    pub shared: Arc<Shared>,
    pub judge: Arc<Judge>,
    pub to: Endpoint,
    /// The address that the client used, unless that was one of the resolver's.
    pub address: Option<IpAddr>,
    /// The name that the client would have verified, if it gave one.
    pub tls_name: Option<String>,
    pub revocation: Revocation,
    /// Whether the client knows that it speaks to a proxy.
    pub is_explicit: bool,
}

impl Session {
    pub fn note_web_server(&self) {
        let mut known = lock(&self.shared.web_servers);
        if known.len() < MAX_WEB_SERVERS && !known.contains(&self.to) {
            known.insert(self.to.clone());
        }
    }

    /// If so, a silent client holds a spare connection for its pool, and does not wait for the server to speak.
    pub fn leads_to_web_server(&self) -> bool {
        self.to.is_web() || lock(&self.shared.web_servers).contains(&self.to)
    }

    /// Has the gate record and explain what the proxy refuses whatever the policy says.
    pub async fn refuse(&self, reason: &str) -> Failure {
        Failure::Refused(self.judge.refuse(reason).await)
    }

    /// Refuses a client whose `part` names another host than it has connected to.
    /// A server on this machine goes by whatever names `/etc/hosts` gives it.
    pub async fn require_same_host(&self, part: &str, named: &str) -> Result<(), Failure> {
        if named == self.to.host || self.to.host == LOCALHOST {
            return Ok(());
        }
        let reason = format!("its {part} names another host, {named}");
        Err(self.refuse(&reason).await)
    }

    pub fn company_proxy(&self, is_secure: bool) -> Option<Intercept> {
        self.shared.company_proxies.find(&self.to, is_secure)
    }

    /// Reaches the host, through a tunnel if a company's proxy is in the way.
    pub async fn connect(&self, is_secure: bool) -> Result<TcpStream, Failure> {
        match self.company_proxy(is_secure) {
            Some(proxy) => Ok(upstream::tunnel(&proxy, &self.to).await?),
            None => self.dial().await,
        }
    }

    /// Reaches the host directly. Only now is the name looked up, and each address is judged before it is tried.
    pub async fn dial(&self) -> Result<TcpStream, Failure> {
        let addresses: Vec<SocketAddr> = match self.address {
            Some(address) => vec![(address, self.to.port).into()],
            None => tokio::net::lookup_host((self.to.host.as_str(), self.to.port))
                .await?
                .collect(),
        };
        let mut failure = io::Error::other("the name has no address");
        for (index, address) in addresses.iter().enumerate() {
            let verdict = self.judge.address(address.ip()).await;
            verdict.map_err(Failure::Refused)?;
            let limit = if index + 1 < addresses.len() {
                NEXT_ADDRESS_TIMEOUT
            } else {
                HANDSHAKE_TIMEOUT
            };
            match timeout(limit, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    self.revocation.note_address(address.ip());
                    upstream::keep_alive(&stream)?;
                    return Ok(stream);
                }
                Ok(Err(error)) => failure = error,
                Err(elapsed) => failure = elapsed.into(),
            }
        }
        Err(failure.into())
    }
}
