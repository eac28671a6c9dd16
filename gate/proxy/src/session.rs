//! One connection of the run: finds what it is, has it judged, and passes it on or opens it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use warden_policy::hosts::{Endpoint, LOCALHOST, Passage, canonical};

use crate::greeting::Greeting;
use crate::revocation::{Access, Protocol, Revocation};
use crate::{
    Destination, HANDSHAKE_TIMEOUT, Judge, Refusal, Shared, http, origin, relay, upstream,
};

/// How long a client is given to speak first, where it need not.
const GLIMPSE: Duration = Duration::from_millis(200);
/// The same, where only the form of its refusal depends on it.
const HEARING: Duration = Duration::from_secs(1);

/// After this, a client on a port that is not the web's is taken to speak another protocol.
const SILENCE: Duration = Duration::from_secs(3);

pub enum Failure {
    Refused(Refusal),
    Broken(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

/// How a connection is passed on.
enum Route {
    /// Unread, to this socket.
    Splice(TcpStream, Protocol),
    /// As HTTP, request by request.
    Serve,
}

pub struct Session {
    pub shared: Arc<Shared>,
    pub to: Endpoint,
    pub address: Option<IpAddr>,
    /// The name that the client would have verified, if it gave one.
    pub tls_name: Option<String>,
    pub revocation: Revocation,
    judge: Arc<dyn Judge>,
    /// Whether the client knows that it speaks to a proxy.
    is_explicit: bool,
}

/// What a client that knows of the proxy wants. A `CONNECT` is taken and answered; any other request is left.
async fn read_wish(client: &mut TcpStream) -> io::Result<Endpoint> {
    let (mut bytes, bad) = (vec![0; 8 << 10], || {
        io::Error::from(io::ErrorKind::InvalidData)
    });
    Greeting::of(client).await?;
    let length = client.peek(&mut bytes).await?;
    let mut words = bytes[..length].split(|byte| *byte == b' ');
    let (is_tunnel, uri) = (
        words.next() == Some(b"CONNECT"),
        Uri::try_from(words.next().ok_or_else(bad)?).map_err(|_| bad())?,
    );
    if is_tunnel {
        upstream::read_head(client).await?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    Ok(Endpoint {
        host: uri.host().and_then(canonical).ok_or_else(bad)?,
        port: uri.port_u16().unwrap_or(80),
    })
}

impl Session {
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&dyn Judge, &Endpoint) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Failure> {
        let (judge, to) = (Arc::clone(&self.judge), self.to.clone());
        tokio::task::spawn_blocking(move || question(&*judge, &to))
            .await?
            .map_err(Failure::Refused)
    }

    pub async fn refuse<T: Send + 'static>(&self, reason: impl Into<String>) -> Result<T, Failure> {
        let reason = reason.into();
        self.ask(move |judge, to| Err(judge.refuse(to, &reason)))
            .await
    }

    /// Gives a function that tells the program of `problem`.
    pub fn reporter(&self, problem: &'static str) -> impl FnOnce() + Send + 'static {
        let judge = Arc::clone(&self.judge);
        let to = self.to.clone();
        move || {
            drop(tokio::task::spawn_blocking(move || {
                judge.report(&to, problem)
            }))
        }
    }

    /// Refuses a client that names another host than it has connected to.
    pub async fn agree(&self, what: &str, named: Option<&String>) -> Result<(), Failure> {
        match named.filter(|named| **named != self.to.host) {
            Some(named) => {
                self.refuse(format!("its {what} names another host, {named}"))
                    .await
            }
            None => Ok(()),
        }
    }

    async fn check(&self, greeting: &Greeting) -> Result<(), Failure> {
        match greeting {
            Greeting::Garbled => {
                self.refuse("its first message is malformed, or longer than 32 KiB")
                    .await
            }
            Greeting::Tls(named) => self.agree("TLS handshake", named.as_ref()).await,
            greeting => self.agree("Host header", greeting.host()).await,
        }
    }

    pub async fn connect(&self, is_secure: bool) -> Result<TcpStream, Failure> {
        match self.shared.upstream.proxy_for(&self.to, is_secure) {
            Some(proxy) => Ok(upstream::tunnel(&proxy, &self.to).await?),
            None => self.dial().await,
        }
    }

    /// Connects for a splice. The program has been told that it is connected, so a failure needs explaining.
    async fn splice_to(&self, protocol: Protocol, is_secure: bool) -> Result<Route, Failure> {
        let is_proxied_as_tls = self.shared.upstream.proxy_for(&self.to, true).is_some();
        let is_secure = is_secure || (protocol == Protocol::Other && is_proxied_as_tls);
        let connected = self.connect(is_secure).await;
        if let Err(Failure::Broken(error)) = &connected {
            let problem = format!("cannot reach it: {error:#}");
            let report = move |judge: &dyn Judge, to: &Endpoint| {
                judge.report(to, &problem);
                Ok(())
            };
            self.ask(report).await?;
        }
        Ok(Route::Splice(connected?, protocol))
    }

    /// For a client that has not spoken. The server may be the one to speak first; if it is not, what the client
    /// says is still checked.
    async fn route_silent(&self, client: &TcpStream) -> Result<Route, Failure> {
        let mut route = self.splice_to(Protocol::Other, false).await?;
        if let Route::Splice(origin, protocol) = &mut route {
            let mut byte = [0];
            tokio::select! {
                greeting = Greeting::of(client) => {
                    let greeting = greeting?;
                    self.check(&greeting).await?;
                    if matches!(greeting, Greeting::Tls(_) | Greeting::Http(_)) {
                        *protocol = Protocol::Web;
                    }
                }
                _ = origin.peek(&mut byte) => {}
            }
        }
        Ok(route)
    }

    async fn decide(&self, client: &TcpStream) -> Result<Route, Failure> {
        let passage = self.ask(|judge, to| judge.host(to)).await?;
        if passage == Passage::Opaque && self.to.is_address() {
            return self.splice_to(Protocol::Other, false).await;
        }
        let wait = match passage {
            Passage::Opaque => GLIMPSE,
            _ if self.to.is_web() => HANDSHAKE_TIMEOUT,
            _ => SILENCE,
        };
        let greeting = match timeout(wait, client.peek(&mut [0])).await {
            Err(_) if wait != HANDSHAKE_TIMEOUT => {
                self.ask(move |judge, to| {
                    if wait == SILENCE {
                        judge.opaque(to)
                    } else {
                        Ok(())
                    }
                })
                .await?;
                return self.route_silent(client).await;
            }
            heard => {
                heard??;
                Greeting::of(client).await?
            }
        };
        self.check(&greeting).await?;
        match (greeting, passage) {
            (Greeting::Tls(named), Passage::Inspected)
                if self.turns_us_away(named.as_ref()).await? =>
            {
                self.splice_to(Protocol::Web, true).await
            }
            (Greeting::Http(_), Passage::Web | Passage::Inspected)
            | (Greeting::Tls(_), Passage::Inspected) => Ok(Route::Serve),
            (Greeting::Tls(_), _) => self.splice_to(Protocol::Web, true).await,
            // A company's proxy, and a client that takes us for one, need each request rewritten.
            (Greeting::Http(_), _) if self.is_proxied() => Ok(Route::Serve),
            (Greeting::Http(_), _) => self.splice_to(Protocol::Web, false).await,
            (_, Passage::Opaque) => self.splice_to(Protocol::Other, false).await,
            _ if client.peek(&mut [0]).await? == 0 => {
                Err(io::Error::from(io::ErrorKind::UnexpectedEof).into())
            }
            _ => {
                self.ask(|judge, to| judge.opaque(to)).await?;
                self.splice_to(Protocol::Other, false).await
            }
        }
    }

    /// In learn mode: whether the origin and the proxy cannot agree on TLS, as the origin and the client may.
    async fn turns_us_away(&self, named: Option<&String>) -> Result<bool, Failure> {
        if !self.ask(|judge, to| Ok(judge.may_probe(to))).await? {
            return Ok(false);
        }
        let is_refused = match origin::secure(self, self.connect(true).await?, named, false).await {
            // One that wants a client's certificate says so only after the handshake.
            Ok(mut stream) => timeout(GLIMPSE, stream.read(&mut [0]))
                .await
                .is_ok_and(|read| read.is_err()),
            Err(_) => true,
        };
        if is_refused {
            self.judge.give_up_inspecting(&self.to, false);
        }
        Ok(is_refused)
    }

    fn is_proxied(&self) -> bool {
        self.is_explicit || self.shared.upstream.proxy_for(&self.to, false).is_some()
    }

    /// Serves HTTP, inside TLS if the client begins with that. With a `failure`, each request gets it as its reply.
    async fn open(mut self, client: TcpStream, failure: Option<Failure>) -> anyhow::Result<()> {
        match timeout(HEARING, Greeting::of(&client)).await {
            Ok(Ok(Greeting::Http(_))) => http::serve(self, client, false, failure).await,
            Ok(Ok(Greeting::Tls(named))) => {
                self.tls_name.clone_from(&named);
                let host = named.unwrap_or(self.to.host.clone());
                let more = if host == LOCALHOST {
                    &["127.0.0.1", "::1"][..]
                } else {
                    &[]
                };
                let config = self.shared.tls.server(
                    [host]
                        .into_iter()
                        .chain(more.iter().map(|name| (*name).into()))
                        .collect(),
                )?;
                let stream =
                    timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(client)).await?;
                let stream =
                    stream.inspect_err(|_| self.judge.give_up_inspecting(&self.to, true))?;
                http::serve(self, stream, true, failure).await
            }
            _ => relay::spoil(&client),
        }
        Ok(())
    }

    pub async fn serve(
        shared: Arc<Shared>,
        judge: Arc<dyn Judge>,
        destination: Destination,
        mut client: TcpStream,
    ) -> io::Result<()> {
        let is_explicit = matches!(destination, Destination::Proxy);
        let (to, address) = match destination {
            Destination::Proxy => (
                timeout(HANDSHAKE_TIMEOUT, read_wish(&mut client)).await??,
                None,
            ),
            Destination::Host {
                to,
                address,
                aliases,
            } if aliases.is_empty() => (to, address),
            Destination::Host {
                to,
                address,
                aliases,
            } => {
                let wait = if [80, 443].contains(&to.port) {
                    SILENCE
                } else {
                    GLIMPSE
                };
                let greeting = timeout(wait, Greeting::of(&client))
                    .await
                    .ok()
                    .transpose()?;
                let host = match greeting.as_ref().and_then(Greeting::host) {
                    Some(named) => aliases.into_iter().find(|alias| alias == named),
                    None => aliases.into_iter().next().filter(|_| to.host != LOCALHOST),
                };
                (
                    Endpoint {
                        host: host.unwrap_or(to.host),
                        ..to
                    },
                    address,
                )
            }
        };
        let revocation = Revocation::new(
            Arc::clone(&judge),
            to.clone(),
            shared.policy_changes.subscribe(),
        );
        let session = Self {
            shared,
            to,
            address,
            tls_name: None,
            revocation,
            judge,
            is_explicit,
        };
        match session.decide(&client).await {
            Ok(Route::Splice(origin, protocol)) => tokio::select! {
                biased;
                refusal = session.revocation.clone().of(Access::Splice(protocol)) => {
                    relay::spoil(&client);
                    relay::spoil(&origin);
                    Err(io::Error::other(refusal))
                }
                result = relay::splice(&client, &origin) => result,
            },
            Ok(Route::Serve) => session.open(client, None).await.map_err(io::Error::other),
            // TLS is not opened just to say that its host is down.
            Err(Failure::Broken(error)) => {
                relay::spoil(&client);
                Err(io::Error::other(error))
            }
            Err(refusal) => session
                .open(client, Some(refusal))
                .await
                .map_err(io::Error::other),
        }
    }
}
