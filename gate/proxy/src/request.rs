//! What the gate is shown of a request: the headers that may carry a credential and, where it asks, the start of the body.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::HeaderMap;
use warden_proxy_client::messages::{BodyStart, MAX_SHOWN_BODY, MAX_SHOWN_HEADERS};

/// How the names of the headers begin that describe a request, and vouch for nobody.
const PLAIN_HEADERS: [&str; 5] = ["accept", "content-", "host", "referer", "user-agent"];

pub fn credential_headers(headers: &HeaderMap) -> Vec<(String, String)> {
    let mut room = MAX_SHOWN_HEADERS;
    let mut shown = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| {
        !PLAIN_HEADERS
            .iter()
            .any(|plain| name.as_str().starts_with(plain))
    }) {
        let Ok(value) = value.to_str() else { continue };
        let login = value
            .strip_prefix("Basic ")
            .and_then(|encoded| String::from_utf8(BASE64.decode(encoded).ok()?).ok());
        if let Some(left) = room.checked_sub(name.as_str().len() + value.len()) {
            room = left;
            shown.push((name.to_string(), login.unwrap_or(value.into())));
        }
    }
    shown
}

/// A client's body, of which some may have been read already.
pub struct RequestBody {
    read: VecDeque<Frame<Bytes>>,
    /// Absent once it has ended.
    rest: Option<Incoming>,
}

impl RequestBody {
    pub fn new(body: Incoming) -> Self {
        Self {
            read: VecDeque::new(),
            rest: Some(body),
        }
    }

    pub fn whole(bytes: Bytes) -> Self {
        Self {
            read: [Frame::data(bytes)].into(),
            rest: None,
        }
    }

    pub async fn start(&mut self) -> hyper::Result<BodyStart> {
        let mut bytes = Vec::new();
        while bytes.len() <= MAX_SHOWN_BODY
            && let Some(rest) = &mut self.rest
        {
            match rest.frame().await.transpose()? {
                Some(frame) => {
                    bytes.extend(frame.data_ref().into_iter().flatten());
                    self.read.push_back(frame);
                }
                None => self.rest = None,
            }
        }
        bytes.truncate(MAX_SHOWN_BODY);
        Ok(BodyStart {
            bytes,
            is_whole: self.rest.is_none(),
        })
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(frame) = self.read.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        self.rest
            .as_mut()
            .map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let read: usize = self
            .read
            .iter()
            .filter_map(Frame::data_ref)
            .map(Bytes::len)
            .sum();
        match self
            .rest
            .as_ref()
            .map_or(Some(0), |rest| rest.size_hint().exact())
        {
            Some(rest) => SizeHint::with_exact(rest.saturating_add(read as u64)),
            None => SizeHint::default(),
        }
    }
}
