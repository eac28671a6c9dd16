//! Reaches a host that has been allowed: directly, or through the company's proxy.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use warden_policy::hosts::{Endpoint, is_loopback};
use warden_protocol::Context;

use crate::session::{Failure, Session};

const MAX_HEAD: usize = 16 << 10;
/// How long one address is tried while there is another.
const TURN: Duration = Duration::from_secs(2);
/// How long a connection is silent before it is probed.
const QUIET: Duration = Duration::from_secs(45);

pub struct Upstream(Matcher);

impl Upstream {
    pub fn new(context: &Context) -> Self {
        let variable = |name: &str| {
            context
                .variables
                .get(name)
                .or(context.variables.get(&name.to_uppercase()))
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        let matcher = Matcher::builder()
            .http(variable("http_proxy"))
            .https(variable("https_proxy"));
        Self(
            matcher
                .all(variable("all_proxy"))
                .no(variable("no_proxy"))
                .build(),
        )
    }

    pub fn proxy_for(&self, to: &Endpoint, is_secure: bool) -> Option<Intercept> {
        let uri = Uri::builder()
            .scheme(if is_secure { "https" } else { "http" })
            .authority(to.with_port());
        self.0
            .intercept(&uri.path_and_query("/").build().ok()?)
            .filter(|_| !is_loopback(&to.host))
    }
}

/// Takes the head of an HTTP message, and not a byte more.
pub async fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD {
        head.push(stream.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(&head).into())
}

/// A program's own keep-alive probes end at the proxy, which therefore sends some in their place.
fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, QUIET)?;
    stream.set_nodelay(true).map(|()| stream)
}

pub async fn connect_to(proxy: &Intercept) -> io::Result<TcpStream> {
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(
            "warden can use only a company proxy whose address begins with http://",
        ));
    }
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let connecting = async {
        timeout(
            crate::HANDSHAKE_TIMEOUT,
            TcpStream::connect((host, uri.port_u16().unwrap_or(80))),
        )
        .await?
    };
    tuned(
        connecting.await.map_err(|error| {
            io::Error::other(format!("the company proxy is out of reach: {error}"))
        })?,
    )
}

pub async fn tunnel(proxy: &Intercept, to: &Endpoint) -> io::Result<TcpStream> {
    let (mut stream, place) = (connect_to(proxy).await?, to.with_port());
    let login = proxy
        .basic_auth()
        .and_then(|login| Some(format!("Proxy-Authorization: {}\r\n", login.to_str().ok()?)));
    stream
        .write_all(
            format!(
                "CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{}\r\n",
                login.unwrap_or_default()
            )
            .as_bytes(),
        )
        .await?;
    match timeout(crate::HANDSHAKE_TIMEOUT, read_head(&mut stream))
        .await??
        .split(' ')
        .nth(1)
    {
        Some("200") => Ok(stream),
        status => Err(io::Error::other(format!(
            "the company proxy answered {} to a tunnel; list the host in no_proxy to reach it directly",
            status
                .and_then(|status| status.parse::<u16>().ok())
                .unwrap_or_default()
        ))),
    }
}

impl Session {
    /// Only now is the name looked up, and each address is judged before it is tried.
    pub(crate) async fn dial(&self) -> Result<TcpStream, Failure> {
        let addresses: Vec<SocketAddr> = match self.address {
            Some(address) => vec![(address, self.to.port).into()],
            None => tokio::net::lookup_host((self.to.host.as_str(), self.to.port))
                .await?
                .collect(),
        };
        let mut failure = io::Error::other("the name has no address");
        for (index, address) in addresses.iter().copied().enumerate() {
            self.ask(move |judge, to| judge.address(to, address.ip()))
                .await?;
            match timeout(
                if index + 1 < addresses.len() {
                    TURN
                } else {
                    crate::HANDSHAKE_TIMEOUT
                },
                TcpStream::connect(address),
            )
            .await
            {
                Ok(Ok(stream)) => {
                    self.revocation.note_address(address.ip());
                    return Ok(tuned(stream)?);
                }
                Ok(Err(error)) => failure = error,
                Err(elapsed) => failure = elapsed.into(),
            }
        }
        Err(failure.into())
    }
}
