//! Speaks HTTP to the engine.

use std::error::Error;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::anyhow;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::Value;

use super::failure::{Failure, Outcome, if_found};

/// The longest answer of the engine's that is read whole, in bytes.
const MAX_ANSWER: usize = 64 << 20;

pub type Body = BoxBody<Bytes, Box<dyn Error + Send + Sync>>;
pub type Reply = Response<Body>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed()
}

pub fn streamed(body: Incoming) -> Body {
    body.map_err(Into::into).boxed()
}

pub fn adopt(socket: OwnedFd) -> std::io::Result<TokioIo<tokio::net::UnixStream>> {
    let socket = UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket).map(TokioIo::new)
}

pub fn head(method: Method, target: &str) -> Builder {
    Request::builder()
        .method(method)
        .uri(target)
        .header(HOST, "engine")
}

pub fn with_json(head: Builder, body: Option<&Value>) -> Outcome<Request<Body>> {
    Ok(match body {
        Some(body) => head
            .header(CONTENT_TYPE, "application/json")
            .body(whole(body.to_string()))?,
        None => head.body(whole(""))?,
    })
}

/// The type is never the client's: the engine would read a form as more of the query.
pub fn with_archive(head: Builder, body: Body) -> Outcome<Request<Body>> {
    Ok(head.header(CONTENT_TYPE, "application/x-tar").body(body)?)
}

pub async fn read(response: Response<Incoming>) -> Outcome<Bytes> {
    let collected = Limited::new(response.into_body(), MAX_ANSWER)
        .collect()
        .await;
    Ok(collected.map_err(|error| anyhow!(error))?.to_bytes())
}

/// Sends the one request of a connection. An error of the engine's is a failure.
pub async fn send(socket: OwnedFd, request: Request<Body>) -> Outcome<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(adopt(socket)?).await?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await?;
    let status = response.status();
    if !status.is_client_error() && !status.is_server_error() {
        return Ok(response);
    }
    let bytes = read(response).await?;
    let parsed: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let message = parsed["message"]
        .as_str()
        .map_or_else(|| String::from_utf8_lossy(&bytes).into(), String::from);
    Err(Failure::Engine(status, message))
}

/// For the owner, outside any run. One that has gone already is no error.
pub fn remove_volume(engine: &Path, name: &str) -> anyhow::Result<()> {
    let socket = UnixStream::connect(engine)?;
    let removal = async {
        let request = with_json(head(Method::DELETE, &format!("/volumes/{name}")), None)?;
        if_found(send(socket.into(), request).await)
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime
        .block_on(removal)
        .map(drop)
        .map_err(|failure| anyhow!(failure.into_parts().1))
}
