//! HTTP: the app's files, and one route that passes signed requests to the daemon.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use warden_protocol::REPLY_TIMEOUT;
use warden_protocol::phone::MAX_REQUEST;

use crate::assets;
use crate::limits::{Admitted, Limits};
use crate::link::Link;
use crate::site::Opened;

type Response = hyper::Response<Full<Bytes>>;

const MAX_HEAD: usize = 16 << 10;
/// How long a connection is kept, so that one that stops reading is not kept for good.
const MAX_AGE: Duration = Duration::from_secs(600);
const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; connect-src 'self' https:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; object-src 'none'",
    ),
    // An app from elsewhere may pair with this machine too. Only a signature gives a request any right.
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-cache"),
];

struct Server {
    link: Arc<Link>,
    tls: Option<TlsAcceptor>,
    authority: Option<String>,
}

fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = HEADERS.into_iter().chain([(header::CONTENT_TYPE, kind)]);
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refuse(status: StatusCode, why: impl std::fmt::Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{why}\n"))
}

impl Server {
    async fn pass_on(&self, body: Incoming, peer: SocketAddr) -> Response {
        let body = match timeout(REPLY_TIMEOUT, Limited::new(body, MAX_REQUEST).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return refuse(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format_args!("A request holds at most {MAX_REQUEST} bytes."),
                );
            }
            _ => {
                return refuse(
                    StatusCode::REQUEST_TIMEOUT,
                    "The request did not arrive whole.",
                );
            }
        };
        let Ok(request) = serde_json::from_slice(&body) else {
            return refuse(
                StatusCode::BAD_REQUEST,
                "A request is a JSON object with key, text and signature.",
            );
        };
        match self
            .link
            .ask(peer.ip().to_canonical().to_string(), request)
            .await
        {
            Some((reply, is_refusal)) => {
                let status = if is_refusal {
                    StatusCode::FORBIDDEN
                } else {
                    StatusCode::OK
                };
                respond(
                    status,
                    "application/json",
                    serde_json::json!(reply).to_string(),
                )
            }
            None => refuse(StatusCode::SERVICE_UNAVAILABLE, "wardend does not answer."),
        }
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        peer: SocketAddr,
        admitted: &Admitted,
    ) -> Response {
        if !admitted.may_request() {
            return refuse(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many requests; try again in a moment.",
            );
        }
        // The app links by relative names, so a proxy may put it under any path.
        let name = request.uri().path().rsplit('/').next().unwrap_or_default();
        let file = match (name, &self.authority) {
            ("authority.crt", Some(authority)) => {
                Some(("application/x-x509-ca-cert", Bytes::from(authority.clone())))
            }
            _ => assets::find(name).map(|(kind, content)| (kind, content.into())),
        };
        match (request.method(), file) {
            (&Method::POST, _) if name == "request" => {
                self.pass_on(request.into_body(), peer).await
            }
            (&Method::GET | &Method::HEAD, Some((kind, content))) => {
                respond(StatusCode::OK, kind, content)
            }
            _ => refuse(StatusCode::NOT_FOUND, "There is nothing here."),
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
        admitted: &Admitted,
    ) {
        let service = hyper::service::service_fn(|request| async move {
            Ok::<_, Infallible>(self.route(request, peer, admitted).await)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(REPLY_TIMEOUT)
            .max_buf_size(MAX_HEAD);
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        if timeout(MAX_AGE, &mut connection).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(3 * REPLY_TIMEOUT, connection).await;
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, admitted: Admitted) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else {
            return self.converse(stream, peer, &admitted).await;
        };
        if let Ok(Ok(stream)) = timeout(REPLY_TIMEOUT, tls.accept(stream)).await {
            self.converse(stream, peer, &admitted).await;
        }
    }
}

pub fn start(
    Opened {
        listener,
        tls,
        authority,
        ..
    }: Opened,
    link: Arc<Link>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, limits) = (TcpListener::from_std(listener)?, Limits::default());
    let server = Arc::new(Server {
        link,
        tls: tls.map(TlsAcceptor::from),
        authority,
    });
    tokio::spawn(async move {
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            if let Some(admitted) = limits.admit(peer.ip()) {
                tokio::spawn(Arc::clone(&server).serve(stream, peer, admitted));
            }
        }
    });
    Ok(())
}
