//! The connection to the origin on which one client's requests go.

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::session::{Failure, Session};
use crate::tls::H2;
use crate::{HANDSHAKE_TIMEOUT, upstream};

/// The most of one body that is held at a time, in HTTP/2 and in HTTP/1.
pub const WINDOW: u32 = 1 << 20;
pub const MAX_BUFFER: usize = 512 << 10;

enum Sender {
    One(http1::SendRequest<Incoming>),
    Two(http2::SendRequest<Incoming>),
}

/// It is made for the first request that is allowed, so that a refused one reaches nothing.
#[derive(Default)]
pub struct Origin(Mutex<Option<Sender>>);

async fn greet(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_h2: bool,
) -> hyper::Result<Sender> {
    if is_h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(4 * WINDOW)
            .max_header_list_size(MAX_BUFFER as u32)
            .max_frame_size(256 << 10);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        return Ok(Sender::Two(sender));
    }
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .max_buf_size(MAX_BUFFER)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::One(sender))
}

/// Makes the TLS handshake with the origin. `named` is the name that the client gave.
pub async fn secure(
    session: &Session,
    stream: TcpStream,
    named: Option<&String>,
    wants_h2: bool,
) -> anyhow::Result<TlsStream<TcpStream>> {
    let name = named
        .cloned()
        .or(session.address.map(|address| address.to_string()))
        .unwrap_or(session.to.host.clone());
    let connector = TlsConnector::from(std::sync::Arc::new(session.shared.tls.client(wants_h2)?));
    Ok(timeout(
        HANDSHAKE_TIMEOUT,
        connector.connect(ServerName::try_from(name)?, stream),
    )
    .await??)
}

async fn connect(session: &Session, is_secure: bool, wants_h2: bool) -> Result<Sender, Failure> {
    if !is_secure {
        let stream = match session.shared.upstream.proxy_for(&session.to, false) {
            Some(proxy) if wants_h2 => upstream::tunnel(&proxy, &session.to).await?,
            Some(proxy) => upstream::connect_to(&proxy).await?,
            None => session.dial().await?,
        };
        return Ok(greet(stream, wants_h2).await?);
    }
    let stream = secure(
        session,
        session.connect(true).await?,
        session.tls_name.as_ref(),
        wants_h2,
    )
    .await?;
    let is_h2 = stream.get_ref().1.alpn_protocol() == Some(H2);
    Ok(greet(stream, is_h2).await?)
}

/// Puts a request with an absolute address in the form that HTTP/1 has for it.
fn downgrade(
    session: &Session,
    is_secure: bool,
    request: &mut Request<Incoming>,
) -> anyhow::Result<()> {
    let (uri, is_h2) = (request.uri().clone(), request.version() == Version::HTTP_2);
    if is_h2 {
        *request.version_mut() = Version::HTTP_11;
        let cookies: Vec<_> = request
            .headers()
            .get_all(header::COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        let cookie = (cookies.len() > 1)
            .then(|| HeaderValue::try_from(bstr::join("; ", cookies)))
            .transpose()?;
        request
            .headers_mut()
            .extend(cookie.map(|cookie| (header::COOKIE, cookie)));
    }
    request.headers_mut().insert(
        header::HOST,
        uri.authority()
            .map_or("", |authority| authority.as_str())
            .try_into()?,
    );
    match session
        .shared
        .upstream
        .proxy_for(&session.to, false)
        .filter(|_| !is_secure)
    {
        Some(proxy) => {
            // The company's proxy goes by this port, so it must be the one that was judged.
            let place = session.to.with_port();
            *request.uri_mut() = format!(
                "http://{}{}",
                place.trim_end_matches(":80"),
                uri.path_and_query().map_or("/", |path| path.as_str())
            )
            .parse()?;
            request.headers_mut().extend(
                proxy
                    .basic_auth()
                    .map(|login| (header::PROXY_AUTHORIZATION, login.clone())),
            );
        }
        None => {
            *request.uri_mut() = uri
                .path_and_query()
                .map_or("/", |path| path.as_str())
                .parse()?
        }
    }
    Ok(())
}

impl Origin {
    pub async fn send(
        &self,
        session: &Session,
        is_secure: bool,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, Failure> {
        let (mut kept, wants_h2) = (self.0.lock().await, request.version() == Version::HTTP_2);
        let is_usable = match &mut *kept {
            // With streams side by side, one that is still busy must not hold up the next.
            Some(Sender::One(sender)) => {
                (sender.is_ready() || !wants_h2) && sender.ready().await.is_ok()
            }
            Some(Sender::Two(sender)) => sender.ready().await.is_ok(),
            None => false,
        };
        let sender = match kept.take().filter(|_| is_usable) {
            Some(sender) => sender,
            None => connect(session, is_secure, wants_h2).await?,
        };
        match kept.insert(sender) {
            Sender::Two(sender) => {
                let response = sender.send_request(request);
                drop(kept);
                Ok(response.await?)
            }
            Sender::One(sender) => {
                downgrade(session, is_secure, &mut request)?;
                let response = sender.send_request(request);
                drop(kept);
                Ok(response.await?)
            }
        }
    }
}
