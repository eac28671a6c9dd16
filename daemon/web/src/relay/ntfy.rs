//! The two things that are asked of an ntfy server, and what is wrong with either.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use reqwest::{RequestBuilder, Response};
use serde::Deserialize;
use warden_protocol::REPLY_TIMEOUT;
use warden_protocol::web::{FromWeb, Relay};

use crate::link::Link;
use crate::notify::{authorised, client};

/// The server sends a line every 45 seconds.
const SILENCE: Duration = Duration::from_secs(120);
/// How far back a new subscription reaches. No request is good for longer.
const BACKLOG: &str = "2m";
const MAX_ERROR: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Listening,
    Sending,
}

pub struct Ntfy {
    pub link: Arc<Link>,
    relay: Relay,
    client: reqwest::Client,
    troubles: Mutex<BTreeMap<Direction, String>>,
}

#[derive(Deserialize)]
struct Complaint {
    error: String,
}

impl Ntfy {
    pub fn new(relay: Relay, link: Arc<Link>) -> Result<Self> {
        let client = client()
            .connect_timeout(REPLY_TIMEOUT)
            .read_timeout(SILENCE)
            .build()?;
        Ok(Self {
            link,
            relay,
            client,
            troubles: Mutex::default(),
        })
    }

    /// A topic is a secret, and errors are shown to users.
    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let sent = tokio::time::timeout(
            REPLY_TIMEOUT,
            authorised(request, self.relay.token.as_ref()).send(),
        )
        .await;
        let mut response = sent
            .map_err(|_| anyhow!("it does not answer"))?
            .map_err(reqwest::Error::without_url)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = tokio::time::timeout(REPLY_TIMEOUT, response.chunk())
            .await
            .ok()
            .and_then(Result::ok)
            .flatten();
        match body
            .filter(|body| body.len() < MAX_ERROR)
            .and_then(|body| serde_json::from_slice(&body).ok())
        {
            Some(Complaint { error }) => bail!("it answered {status}: {error}"),
            None => bail!("it answered {status}"),
        }
    }

    pub async fn subscribe(&self, topics: &[&str]) -> Result<Response> {
        let url = format!(
            "{}{}/json?since={BACKLOG}",
            self.relay.server,
            topics.join(",")
        );
        self.send(self.client.get(url)).await
    }

    pub async fn publish(&self, topic: &str, message: &str) -> Result<()> {
        let request = self
            .client
            .post(format!("{}{topic}", self.relay.server))
            .header("Firebase", "no");
        self.send(request.body(message.to_owned())).await?;
        self.link.send(&FromWeb::Published);
        Ok(())
    }

    /// Tells the daemon how the relay is doing, now that one direction has worked or failed.
    pub fn report(&self, direction: Direction, error: Option<&anyhow::Error>) {
        let mut troubles = self.troubles.lock().unwrap_or_else(PoisonError::into_inner);
        let doing = if direction == Direction::Listening {
            "cannot receive"
        } else {
            "cannot send"
        };
        match error {
            Some(error) => troubles.insert(direction, format!("{doing}: {}", error.root_cause())),
            None => troubles.remove(&direction),
        };
        self.link
            .send(&FromWeb::RelayTrouble(troubles.values().next().cloned()));
    }
}
