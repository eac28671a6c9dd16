//! What an origin sends back on an inspected connection: a response's body, or a WebSocket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::HeaderMap;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use warden_proxy_client::messages::Refusal;

use crate::redaction::Redactor;

const PIECE: usize = 16 << 10;

/// Becomes ready when the policy stops allowing a request.
pub type Revoked = Pin<Box<dyn Future<Output = Refusal> + Send>>;

pub struct ResponseBody {
    origin: Incoming,
    /// Absent once the body has ended, whole or not.
    revoked: Option<Revoked>,
    redactor: Option<Redactor>,
    /// They wait for what the redactor held back.
    trailers: Option<HeaderMap>,
}

impl ResponseBody {
    pub fn new(origin: Incoming, revoked: Revoked, redactor: Option<Redactor>) -> Self {
        Self {
            origin,
            revoked: Some(revoked),
            redactor,
            trailers: None,
        }
    }

    fn held(&self) -> usize {
        self.redactor.as_ref().map_or(0, Redactor::held)
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        let Some(revoked) = &mut this.revoked else {
            return Poll::Ready(this.trailers.take().map(Frame::trailers).map(Ok));
        };
        if let Poll::Ready(refusal) = revoked.as_mut().poll(context) {
            this.revoked = None;
            return Poll::Ready(Some(Err(refusal.into())));
        }
        let frame = ready!(Pin::new(&mut this.origin).poll_frame(context)).transpose()?;
        let Some(redactor) = &mut this.redactor else {
            return Poll::Ready(frame.map(Ok));
        };
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) => redactor.push(&data),
            last => {
                this.trailers = last
                    .and_then(Result::err)
                    .and_then(|frame| frame.into_trailers().ok());
                if let Some(trailers) = &mut this.trailers {
                    redactor.redact_headers(trailers);
                }
                this.revoked = None;
                redactor.finish()
            }
        };
        if data.is_empty() {
            return Pin::new(this).poll_frame(context);
        }
        Poll::Ready(Some(Ok(Frame::data(data.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.origin.is_end_stream() && self.held() == 0 && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.origin.size_hint().exact() {
            Some(length) => SizeHint::with_exact(length.saturating_add(self.held() as u64)),
            None => SizeHint::default(),
        }
    }
}

/// Passes a WebSocket's bytes both ways.
pub async fn tunnel(
    client: Upgraded,
    origin: Upgraded,
    redactor: Option<Redactor>,
) -> io::Result<()> {
    let mut client = TokioIo::new(client);
    let mut origin = TokioIo::new(origin);
    let Some(mut redactor) = redactor else {
        return tokio::io::copy_bidirectional(&mut client, &mut origin)
            .await
            .map(drop);
    };
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_origin, mut to_origin) = tokio::io::split(origin);
    let outward = async {
        tokio::io::copy(&mut from_client, &mut to_origin).await?;
        to_origin.shutdown().await
    };
    let inward = async {
        let mut piece = vec![0; PIECE];
        while let length @ 1.. = from_origin.read(&mut piece).await? {
            to_client
                .write_all(&redactor.push(&piece[..length]))
                .await?;
            to_client.flush().await?;
        }
        to_client.write_all(&redactor.finish()).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}
