//! Trades a harness's refresh token for a new one, so that the run sees neither.

use anyhow::anyhow;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response};
use warden_proxy_client::messages::Renewal;

use crate::redaction::Redactor;
use crate::request::RequestBody;
use crate::session::{Failure, Session};

/// It holds a few tokens.
const MAX_RESPONSE: usize = 128 << 10;

/// Gives the real token.
pub fn put_into(request: &mut Request<RequestBody>, renewal: Renewal) -> String {
    let headers = request.headers_mut();
    headers.remove(header::TRANSFER_ENCODING);
    headers.insert(header::CONTENT_LENGTH, renewal.body.len().into());
    headers.insert(
        header::ACCEPT_ENCODING,
        HeaderValue::from_static("identity"),
    );
    *request.body_mut() = RequestBody::whole(renewal.body.into());
    renewal.secret
}

/// The response with a placeholder for its new token, and none of the `secrets` that were sent.
pub async fn masked(
    session: &Session,
    response: Response<Incoming>,
    secrets: &[String],
) -> Result<Response<Full<Bytes>>, Failure> {
    let (mut head, body) = response.into_parts();
    if head
        .headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|encoding| encoding != "identity")
    {
        return Err(anyhow!("it has compressed a new sign-in, though it was asked not to").into());
    }
    let body = Limited::new(body, MAX_RESPONSE)
        .collect()
        .await
        .map_err(|error| anyhow!(error))?;
    let body = session
        .judge
        .renewed(body.to_bytes().into())
        .await
        .map_err(Failure::Refused)?;
    let mut redactor = Redactor::new(secrets, || {});
    let body = [redactor.push(&body), redactor.finish()].concat();
    redactor.redact_headers(&mut head.headers);
    head.extensions.remove::<hyper::ext::ReasonPhrase>();
    head.headers.remove(header::TRANSFER_ENCODING);
    head.headers
        .insert(header::CONTENT_LENGTH, body.len().into());
    Ok(Response::from_parts(head, body.into()))
}
