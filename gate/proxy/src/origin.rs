//! The connection to the origin on which one client's requests go.

use crate::request::RequestBody;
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

use crate::limits::{CONNECTION_WINDOW, HANDSHAKE_TIMEOUT, MAX_BUFFER, STREAM_WINDOW};
use crate::session::{Failure, Session};
use crate::tls::H2;
use crate::upstream;

const MAX_FRAME: u32 = 256 << 10;

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

/// It is made for the first request that is allowed, so that a refused one reaches nothing.
#[derive(Default)]
pub struct Origin(Mutex<Option<Sender>>);

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_h2: bool,
) -> hyper::Result<Sender> {
    if is_h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_BUFFER as u32)
            .max_frame_size(MAX_FRAME);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .max_buf_size(MAX_BUFFER)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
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
        let stream = match session.company_proxy(false) {
            Some(proxy) if wants_h2 => upstream::tunnel(&proxy, &session.to).await?,
            Some(proxy) => upstream::connect_to(&proxy).await?,
            None => session.dial().await?,
        };
        return Ok(handshake(stream, wants_h2).await?);
    }
    let stream = secure(
        session,
        session.connect(true).await?,
        session.tls_name.as_ref(),
        wants_h2,
    )
    .await?;
    let is_h2 = stream.get_ref().1.alpn_protocol() == Some(H2);
    Ok(handshake(stream, is_h2).await?)
}

/// Puts a request with an absolute address in the form that HTTP/1 has for it.
fn downgrade(
    session: &Session,
    is_secure: bool,
    request: &mut Request<RequestBody>,
) -> anyhow::Result<()> {
    let uri = request.uri().clone();
    if request.version() == Version::HTTP_2 {
        *request.version_mut() = Version::HTTP_11;
        let cookies = request.headers().get_all(header::COOKIE);
        let cookies: Vec<_> = cookies.iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            let joined = HeaderValue::try_from(bstr::join("; ", cookies))?;
            request.headers_mut().insert(header::COOKIE, joined);
        }
    }
    let host = uri.authority().map_or("", |authority| authority.as_str());
    request.headers_mut().insert(header::HOST, host.try_into()?);

    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    if !is_secure && let Some(proxy) = session.company_proxy(false) {
        // The company's proxy goes by this port, so it must be the one that was judged.
        let target = session.to.with_port();
        *request.uri_mut() = format!("http://{}{path}", target.trim_end_matches(":80")).parse()?;
        if let Some(login) = proxy.basic_auth() {
            let headers = request.headers_mut();
            headers.insert(header::PROXY_AUTHORIZATION, login.clone());
        }
    } else {
        *request.uri_mut() = path.parse()?;
    }
    Ok(())
}

impl Origin {
    pub async fn send(
        &self,
        session: &Session,
        is_secure: bool,
        mut request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, Failure> {
        let wants_h2 = request.version() == Version::HTTP_2;
        let mut kept = self.0.lock().await;
        let is_usable = match &mut *kept {
            // With streams side by side, one that is still busy must not hold up the next.
            Some(Sender::Http1(sender)) => {
                (sender.is_ready() || !wants_h2) && sender.ready().await.is_ok()
            }
            Some(Sender::Http2(sender)) => sender.ready().await.is_ok(),
            None => false,
        };
        let sender = match kept.take() {
            Some(sender) if is_usable => sender,
            _ => connect(session, is_secure, wants_h2).await?,
        };
        match kept.insert(sender) {
            Sender::Http2(sender) => {
                let response = sender.send_request(request);
                drop(kept);
                Ok(response.await?)
            }
            Sender::Http1(sender) => {
                downgrade(session, is_secure, &mut request)?;
                let response = sender.send_request(request);
                drop(kept);
                Ok(response.await?)
            }
        }
    }
}
