//! Serves a client's requests: each is put in its one form, judged, and only then sent on.

use std::convert::Infallible;
use std::sync::Arc;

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

use crate::HANDSHAKE_TIMEOUT;
use crate::greeting::host_of;
use crate::origin::{MAX_BUFFER, Origin, WINDOW};
use crate::redaction::Redactor;
use crate::response::{self, ResponseBody, Revoked};
use crate::revocation::Access;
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
}

fn put_in(
    headers: &mut HeaderMap,
    Credential {
        header,
        placeholder,
        secret,
        format,
        ..
    }: &Credential,
) -> anyhow::Result<()> {
    let name = HeaderName::try_from(header)?;
    let swapped = |sent: &str| match sent
        .strip_prefix("Basic ")
        .and_then(|login| String::from_utf8(BASE64.decode(login).ok()?).ok())
    {
        Some(login) => format!(
            "Basic {}",
            BASE64.encode(login.replace(placeholder, secret))
        ),
        None => sent.replace(placeholder, secret),
    };
    let sent = headers.get(&name).and_then(|sent| sent.to_str().ok());
    if let Some(value) = format
        .as_ref()
        .map(|format| format.replace("{}", secret))
        .or(sent.map(swapped))
    {
        let mut value = HeaderValue::try_from(value)?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(())
}

impl Server {
    async fn judged(&self, request: &mut Request<Incoming>) -> Result<Admitted, Failure> {
        let (session, is_secure) = (&self.session, self.is_secure);
        let hosts = request
            .headers()
            .get_all(header::HOST)
            .iter()
            .map(|host| host.to_str().unwrap_or_default());
        let named: Vec<String> = request
            .uri()
            .authority()
            .map(|host| host.as_str())
            .into_iter()
            .chain(hosts)
            .map(Into::into)
            .collect();
        for host in &named {
            session
                .agree(
                    "Host header",
                    Some(&host_of(host).unwrap_or_else(|| text::visible(host))),
                )
                .await?;
        }
        // The one would open a tunnel, and the other would send a credential back.
        if [Method::CONNECT, Method::TRACE].contains(request.method()) {
            return session
                .refuse(format!("{} is never passed on", request.method()))
                .await;
        }
        let path = match normalised(request.uri().path()) {
            Ok(path) => path,
            Err(reason) => return session.refuse(reason).await,
        };
        let access = Access::Request {
            method: request.method().to_string(),
            path: path.clone(),
        };
        let (method, judged) = (request.method().clone(), path.clone());
        let credentials = session
            .ask(move |judge, to| judge.request(to, is_secure, method.as_str(), &judged))
            .await?;

        let query = request
            .uri()
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let authority = named
            .into_iter()
            .next()
            .unwrap_or_else(|| session.to.to_string());
        let uri = Uri::builder()
            .scheme(if is_secure { "https" } else { "http" })
            .authority(authority);
        *request.uri_mut() = uri.path_and_query(path + &query).build()?;
        let headers = request.headers_mut();
        OVERRIDES
            .into_iter()
            .for_each(|name| _ = headers.remove(name));
        // After any other upgrade, further requests would pass unseen.
        if headers
            .get_all(header::UPGRADE)
            .iter()
            .any(|protocol| !protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
        {
            ["upgrade", "http2-settings", "connection"]
                .into_iter()
                .for_each(|name| _ = headers.remove(name));
        }
        let mut secrets = Vec::new();
        for credential in credentials {
            let sent = headers.get(&credential.header).cloned();
            put_in(headers, &credential)?;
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
        Ok(Admitted { access, secrets })
    }

    async fn pass_on(&self, mut request: Request<Incoming>) -> Result<Response, Failure> {
        let Admitted { access, secrets } = self.judged(&mut request).await?;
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
        let mut redactor = None;
        if !secrets.is_empty() {
            let report = self
                .session
                .reporter("its response holds the credential, which is replaced with asterisks");
            redactor
                .insert(Redactor::new(&secrets, report))
                .redact_headers(response.headers_mut());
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
                .pass_on(request)
                .await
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
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(4 * WINDOW)
        .auto_date_header(false);
    let service = hyper::service::service_fn(move |request| Arc::clone(&server).respond(request));
    let mut connection =
        std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(client), service));
    // A client that keeps a refused connection would never learn of a later yes.
    if is_refused
        && tokio::time::timeout(std::time::Duration::from_secs(1), &mut connection)
            .await
            .is_err()
    {
        connection.as_mut().graceful_shutdown();
    } else if is_refused {
        return;
    }
    let _ = connection.await;
}
