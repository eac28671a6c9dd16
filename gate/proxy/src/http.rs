//! Serves a client's requests: each is put in its one form, judged, and only then sent on.

use crate::request::{RequestBody, credential_headers};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use warden_policy::requests::normalised;
use warden_protocol::{Credential, text};
use warden_proxy_client::messages::{self, Access, Admission, BodyStart, MAX_METHOD};

use crate::greeting::host_of;
use crate::limits::{CONNECTION_WINDOW, HANDSHAKE_TIMEOUT, MAX_BUFFER, STREAM_WINDOW};
use crate::origin::Origin;
use crate::redaction::Redactor;
use crate::renewal;
use crate::response::{self, ResponseBody, Revoked};
use crate::session::{Failure, Session};

type Response = hyper::Response<Either<ResponseBody, Full<Bytes>>>;

/// Headers with which an origin would serve another request than the one that was judged.
const OVERRIDES: [&str; 7] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "proxy-authorization",
    "proxy-connection",
];
const MAX_STREAMS: u32 = 128;
/// A client that kept a refused connection would never learn of a later yes, so it is closed after this long.
const REFUSED_LIFETIME: Duration = Duration::from_secs(1);

struct Server {
    session: Session,
    origin: Origin,
    is_secure: bool,
    failure: Option<Failure>,
}

/// A request that may be sent.
struct Admitted {
    access: Access,
    /// The secrets of its host, in each form in which they are sent.
    secrets: Vec<String>,
    is_renewal: bool,
}

/// `sent` with the secret in place of its placeholder, inside a Basic login too.
fn with_secret(sent: &str, credential: &Credential) -> String {
    let replace = |text: &str| text.replace(&credential.placeholder, &credential.secret);
    if let Some(encoded) = sent.strip_prefix("Basic ")
        && let Ok(login) = BASE64.decode(encoded)
        && let Ok(login) = String::from_utf8(login)
    {
        return format!("Basic {}", BASE64.encode(replace(&login)));
    }
    replace(sent)
}

fn add_credential(headers: &mut HeaderMap, credential: &Credential) -> anyhow::Result<()> {
    let name = HeaderName::try_from(&credential.header)?;
    let sent = headers.get(&name).and_then(|sent| sent.to_str().ok());
    let value = match (&credential.format, sent) {
        (Some(format), _) => format.replace("{}", &credential.secret),
        (None, Some(sent)) => with_secret(sent, credential),
        (None, None) => return Ok(()),
    };
    let mut value = HeaderValue::try_from(value)?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

/// Gives the secrets, in each form in which they are sent.
fn add_credentials(
    headers: &mut HeaderMap,
    credentials: Vec<Credential>,
) -> anyhow::Result<Vec<String>> {
    let mut secrets = Vec::new();
    for credential in credentials {
        let sent = headers.get(&credential.header).cloned();
        add_credential(headers, &credential)?;
        if let Some(swapped) = headers.get(&credential.header)
            && Some(swapped) != sent.as_ref()
            && let Some(login) = swapped.to_str()?.strip_prefix("Basic ")
        {
            secrets.push(login.to_owned());
        }
        secrets.push(credential.secret);
    }
    if !secrets.is_empty() {
        // A secret could not be found in a compressed response.
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    }
    Ok(secrets)
}

/// Removes the headers with which the origin would serve something that has not been judged.
fn remove_overrides(headers: &mut HeaderMap) {
    for name in OVERRIDES {
        headers.remove(name);
    }
    // After any other upgrade, further requests would pass unseen.
    let is_websocket =
        |protocol: &HeaderValue| protocol.as_bytes().eq_ignore_ascii_case(b"websocket");
    if !headers.get_all(header::UPGRADE).iter().all(is_websocket) {
        for name in ["upgrade", "http2-settings", "connection"] {
            headers.remove(name);
        }
    }
}

/// Each host that a request names, as it is written: in its address, and in its headers.
fn authorities(request: &Request<RequestBody>) -> Vec<String> {
    let mut named = Vec::new();
    if let Some(authority) = request.uri().authority() {
        named.push(authority.to_string());
    }
    for value in request.headers().get_all(header::HOST) {
        named.push(value.to_str().unwrap_or_default().to_owned());
    }
    named
}

impl Server {
    /// Has a request judged, and rewrites it so that what is sent is what was judged.
    async fn admit(&self, request: &mut Request<RequestBody>) -> Result<Admitted, Failure> {
        let session = &self.session;
        let named = authorities(request);
        for authority in &named {
            let host = host_of(authority).unwrap_or_else(|| text::visible(authority));
            session.require_same_host("Host header", &host).await?;
        }
        let method = request.method().to_string();
        if method.len() > MAX_METHOD {
            let reason = format!("its method is longer than {MAX_METHOD} bytes");
            return Err(session.refuse(&reason).await);
        }
        // The one would open a tunnel, and the other would send a credential back.
        if [Method::CONNECT, Method::TRACE].contains(request.method()) {
            let reason = format!("{method} is never passed on");
            return Err(session.refuse(&reason).await);
        }
        let path = match normalised(request.uri().path()) {
            Ok(path) => path,
            Err(reason) => return Err(session.refuse(reason).await),
        };
        let written = request.uri().path().to_owned();
        let mut question = messages::Request {
            is_secure: self.is_secure,
            method: method.clone(),
            path: path.clone(),
            written_path: (written != path).then(|| written.clone()),
            headers: credential_headers(request.headers()),
            body: None,
        };
        let (credentials, keeps_path, renewal) = loop {
            match session
                .judge
                .request(question.clone())
                .await
                .map_err(Failure::Refused)?
            {
                Admission::Send {
                    credentials,
                    keeps_path,
                    renewal,
                } => break (credentials, keeps_path, renewal),
                Admission::NeedsBody
                    if request.headers().contains_key(header::CONTENT_ENCODING) =>
                {
                    question.body = Some(BodyStart {
                        bytes: Vec::new(),
                        is_whole: false,
                    })
                }
                Admission::NeedsBody => question.body = Some(request.body_mut().start().await?),
            }
        };
        let sent = if keeps_path { written } else { path.clone() };
        let path_and_query = match request.uri().query() {
            Some(query) => format!("{sent}?{query}"),
            None => sent,
        };
        let authority = named.into_iter().next();
        *request.uri_mut() = Uri::builder()
            .scheme(if self.is_secure { "https" } else { "http" })
            .authority(authority.unwrap_or_else(|| session.to.to_string()))
            .path_and_query(path_and_query)
            .build()?;
        remove_overrides(request.headers_mut());
        let is_renewal = renewal.is_some();
        let mut secrets = add_credentials(request.headers_mut(), credentials)?;
        secrets.extend(renewal.map(|renewal| renewal::put_into(request, renewal)));
        Ok(Admitted {
            secrets,
            is_renewal,
            access: Access::Request { method, path },
        })
    }

    async fn pass_on(&self, mut request: Request<RequestBody>) -> Result<Response, Failure> {
        let Admitted {
            access,
            secrets,
            is_renewal,
        } = self.admit(&mut request).await?;
        let mut revoked: Revoked = Box::pin(self.session.revocation.clone().of(access));
        let client = request
            .headers()
            .contains_key(header::UPGRADE)
            .then(|| hyper::upgrade::on(&mut request));
        let mut response = tokio::select! {
            biased;
            refusal = &mut revoked => return Err(Failure::Refused(refusal)),
            response = self.origin.send(&self.session, self.is_secure, request) => response?,
        };
        if is_renewal {
            return Ok(renewal::masked(&self.session, response, &secrets)
                .await?
                .map(Either::Right));
        }
        if response.status().is_redirection()
            && let Some(Ok(url)) = response
                .headers()
                .get(header::LOCATION)
                .map(HeaderValue::to_str)
        {
            self.session.judge.redirected(url).await;
        }
        let mut redactor = None;
        if !secrets.is_empty() {
            let judge = Arc::clone(&self.session.judge);
            let (reporting, mut reports) = tokio::sync::mpsc::unbounded_channel();
            let report = move || {
                let problem = "its response holds the credential, which is replaced with asterisks";
                let _ = reporting.send(tokio::spawn(async move { judge.report(problem).await }));
            };
            redactor
                .insert(Redactor::new(&secrets, report))
                .redact_headers(response.headers_mut());
            // Once it has the response, the program may end before it can be told.
            if let Ok(report) = reports.try_recv() {
                let _ = report.await;
            }
            response
                .extensions_mut()
                .remove::<hyper::ext::ReasonPhrase>();
        }
        if let Some(client) = client
            && response.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            let origin = hyper::upgrade::on(&mut response);
            tokio::spawn(async move {
                let Ok((client, origin)) = tokio::try_join!(client, origin) else {
                    return;
                };
                tokio::select! {
                    biased;
                    _ = revoked => {}
                    _ = response::tunnel(client, origin, redactor) => {}
                }
            });
            return Ok(response.map(|_| Either::Right(Full::default())));
        }
        Ok(response.map(|body| Either::Left(ResponseBody::new(body, revoked, redactor))))
    }

    fn explain(&self, failure: &Failure) -> Response {
        let (status, line) = match failure {
            Failure::Refused(line) => (StatusCode::FORBIDDEN, line.clone()),
            Failure::Broken(error) => (
                StatusCode::BAD_GATEWAY,
                format!("warden: cannot reach {}: {error:#}\n", self.session.to),
            ),
        };
        let mut response = Response::new(Either::Right(Full::from(line)));
        *response.status_mut() = status;
        let headers = [
            (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CONNECTION, "close"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        Ok(match &self.failure {
            Some(failure) => self.explain(failure),
            None => self
                .pass_on(request.map(RequestBody::new))
                .await
                .inspect(|_| self.session.note_web_server())
                .unwrap_or_else(|failure| self.explain(&failure)),
        })
    }
}

pub async fn serve(
    session: Session,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_secure: bool,
    failure: Option<Failure>,
) {
    let is_refused = failure.is_some();
    let server = Arc::new(Server {
        session,
        origin: Origin::default(),
        is_secure,
        failure,
    });
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HANDSHAKE_TIMEOUT)
        .half_close(true)
        .max_buf_size(MAX_BUFFER)
        .preserve_header_case(true)
        .auto_date_header(false);
    builder
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_BUFFER as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .auto_date_header(false);
    let service = hyper::service::service_fn(move |request| Arc::clone(&server).respond(request));
    let mut connection =
        std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(client), service));
    if is_refused {
        match tokio::time::timeout(REFUSED_LIFETIME, &mut connection).await {
            Ok(_) => return,
            Err(_) => connection.as_mut().graceful_shutdown(),
        }
    }
    let _ = connection.await;
}
