//! Reaches a host through the company's proxy.

use std::io;
use std::time::Duration;

use hyper::{StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use warden_policy::hosts::{Endpoint, is_loopback};
use warden_proxy_client::messages::Settings;

use crate::limits::HANDSHAKE_TIMEOUT;

const MAX_HEAD: usize = 16 << 10;
/// How long a connection is silent before it is probed.
const KEEP_ALIVE_IDLE: Duration = Duration::from_secs(45);

/// What the owner's proxy variables say.
pub struct CompanyProxies(Matcher);

impl CompanyProxies {
    pub fn new(settings: &Settings) -> Self {
        let matcher = Matcher::builder()
            .http(&settings.http_proxy)
            .https(&settings.https_proxy)
            .all(&settings.all_proxy)
            .no(&settings.no_proxy);
        Self(matcher.build())
    }

    pub fn find(&self, to: &Endpoint, is_secure: bool) -> Option<Intercept> {
        if is_loopback(&to.host) {
            return None;
        }
        let uri = Uri::builder()
            .scheme(if is_secure { "https" } else { "http" })
            .authority(to.with_port())
            .path_and_query("/");
        self.0.intercept(&uri.build().ok()?)
    }
}

/// Takes the head of an HTTP message, and not a byte more.
pub async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD {
        head.push(stream.read_u8().await?);
    }
    Ok(head)
}

/// A program's own keep-alive probes end at the proxy, which therefore sends some in their place.
pub fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, KEEP_ALIVE_IDLE)?;
    stream.set_nodelay(true)
}

pub async fn connect_to(proxy: &Intercept) -> io::Result<TcpStream> {
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(
            "warden can use only a company proxy whose address begins with http://",
        ));
    }
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let connecting = TcpStream::connect((host, uri.port_u16().unwrap_or(80)));
    let stream = timeout(HANDSHAKE_TIMEOUT, connecting)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .map_err(|error| io::Error::other(format!("the company proxy is out of reach: {error}")))?;
    keep_alive(&stream)?;
    Ok(stream)
}

pub async fn tunnel(proxy: &Intercept, to: &Endpoint) -> io::Result<TcpStream> {
    let mut stream = connect_to(proxy).await?;
    let target = to.with_port();
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
    if let Some(Ok(login)) = proxy.basic_auth().map(|login| login.to_str()) {
        request += &format!("Proxy-Authorization: {login}\r\n");
    }
    request += "\r\n";
    stream.write_all(request.as_bytes()).await?;

    let head = timeout(HANDSHAKE_TIMEOUT, read_head(&mut stream)).await??;
    // Only the status is wanted, so there is no room for headers, and the error about that is expected.
    let mut response = httparse::Response::new(&mut []);
    let _ = response.parse(&head);
    let status = response.code.unwrap_or_default();
    if status != StatusCode::OK {
        return Err(io::Error::other(format!(
            "the company proxy answered {status} to a tunnel; list the host in no_proxy to reach it directly"
        )));
    }
    Ok(stream)
}
