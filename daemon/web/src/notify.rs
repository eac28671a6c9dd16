//! Sends word of a card, or of a run's end, by ntfy, a webhook or Web Push. The agent's text goes only into bodies, and only if asked for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, header};
use serde_json::json;
use url::Url;
use warden_protocol::web::{FromWeb, Notice, Occasion, Target};
use warden_protocol::{REPLY_TIMEOUT, Risk};

use crate::link::Link;
use crate::push::{self, PushKey, TOKEN_SECONDS};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// No service keeps a message for more than 30 days, and Apple's refuses one that is not to be kept at all.
const TTL_RANGE: (i64, i64) = (1, 28 * 24 * 60 * 60);

pub struct Notifier {
    pub host: String,
    /// Where the app is, if it is served.
    pub url: Option<String>,
    pub contact: String,
    pub push_key: PushKey,
    /// For each push service, its token and when that was signed. Apple asks for no more than one an hour.
    pub tokens: Mutex<HashMap<String, (String, Timestamp)>>,
    pub link: Arc<Link>,
}

pub fn client() -> ClientBuilder {
    Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("warden/", env!("CARGO_PKG_VERSION")))
}

pub fn authorised(request: RequestBuilder, token: Option<&String>) -> RequestBuilder {
    token.into_iter().fold(request, RequestBuilder::bearer_auth)
}

/// How long the server asks to be left alone, in seconds or by a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        rfc2822::DateTimeParser::new()
            .parse_timestamp(value)
            .ok()?
            .duration_since(Timestamp::now())
            .try_into()
            .ok()
    };
    value
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}

impl Notifier {
    /// The title, and a sentence that holds nothing of the agent's.
    fn words(&self, notice: &Notice) -> (&'static str, String) {
        let (user, host) = (&notice.user, &self.host);
        match notice.occasion {
            Occasion::Card => (
                "warden needs your answer",
                format!(
                    "A {}-risk action by {user} is waiting on {host}.",
                    notice.risk.name()
                ),
            ),
            Occasion::Ceiling => (
                "A run is paused",
                format!("A run of {user} on {host} has reached a ceiling, and waits for you."),
            ),
            Occasion::RunEnd { exit_status } => {
                let status = exit_status
                    .map(|status| format!(", with status {status}"))
                    .unwrap_or_default();
                (
                    "A run has ended",
                    format!("A run of {user} on {host} has ended{status}."),
                )
            }
        }
    }

    fn token_for(&self, endpoint: &str, now: Timestamp) -> Result<String> {
        let service = Url::parse(endpoint)?.origin().ascii_serialization();
        let mut tokens = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        tokens.retain(|_, (_, signed)| {
            (0..TOKEN_SECONDS / 2).contains(&now.duration_since(*signed).as_secs())
        });
        if let Some((token, _)) = tokens.get(&service) {
            return Ok(token.clone());
        }
        let token = self.push_key.authorisation(endpoint, &self.contact, now)?;
        tokens.insert(service, (token.clone(), now));
        Ok(token)
    }

    fn request(&self, client: &Client, notice: &Notice) -> Result<RequestBuilder> {
        let Notice {
            card,
            run,
            user,
            risk,
            expires,
            details,
            ..
        } = notice;
        let is_end = matches!(notice.occasion, Occasion::RunEnd { .. });
        let (title, plain) = self.words(notice);
        let lines = details
            .iter()
            .flat_map(|details| [details.what.as_str(), &details.reason])
            .chain([plain.as_str()]);
        let body = Vec::from_iter(lines.filter(|line| !line.is_empty())).join("\n");
        Ok(match &notice.target {
            Target::Ntfy { url, token } => {
                let priority = match risk {
                    _ if is_end => "default",
                    Risk::High => "urgent",
                    _ => "high",
                };
                let request = client
                    .post(url)
                    .header("Title", title)
                    .header("Tags", "shield")
                    .header("Priority", priority);
                let request = self
                    .url
                    .iter()
                    .fold(request, |request, url| request.header("Click", url));
                authorised(request, token.as_ref()).body(body)
            }
            Target::Webhook { url, token } => {
                let (event, card) = if is_end {
                    ("run_end", None)
                } else {
                    ("card", Some(card))
                };
                // Chat services read `text` as markup, so the details are never in it.
                let document = json!({
                    "version": 1, "event": event, "card": card, "run": run, "host": self.host, "user": user, "risk": risk,
                    "expires": expires, "link": self.url, "text": plain, "details": details,
                });
                let request = client
                    .post(url)
                    .header(header::CONTENT_TYPE, "application/json");
                authorised(request, token.as_ref()).body(document.to_string())
            }
            Target::Push(subscription) => {
                let now = Timestamp::now();
                let message = json!({ "title": title, "body": body, "card": card }).to_string();
                client
                    .post(&subscription.endpoint)
                    .header(
                        header::AUTHORIZATION,
                        self.token_for(&subscription.endpoint, now)?,
                    )
                    .header(header::CONTENT_TYPE, "application/octet-stream")
                    .header(header::CONTENT_ENCODING, "aes128gcm")
                    .header(
                        "TTL",
                        expires
                            .duration_since(now)
                            .as_secs()
                            .clamp(TTL_RANGE.0, TTL_RANGE.1),
                    )
                    .header("Urgency", if is_end { "normal" } else { "high" })
                    .body(push::encrypt(subscription, message.as_bytes())?)
            }
        })
    }

    async fn attempt(&self, notice: &Notice) -> Result<Response> {
        let request = self.request(&client().timeout(REPLY_TIMEOUT).build()?, notice)?;
        // A topic's or a webhook's URL is a secret, and errors are shown to users.
        Ok(request.send().await.map_err(reqwest::Error::without_url)?)
    }

    /// Tries until it succeeds, is aborted, or is refused by a push service in a way that no other try would change.
    pub async fn deliver(self: Arc<Self>, notice: Notice) {
        let mut pause = FIRST_PAUSE;
        loop {
            let response = self.attempt(&notice).await;
            let asked_pause = response
                .as_ref()
                .ok()
                .and_then(retry_after)
                .unwrap_or_default();
            let status = response.map(|response| response.status());
            let refusal = status.as_ref().ok().copied().filter(|status| {
                status.is_client_error() && matches!(notice.target, Target::Push(_))
            });
            let is_gone = matches!(refusal, Some(StatusCode::NOT_FOUND | StatusCode::GONE));
            let is_final = !matches!(
                refusal,
                None | Some(StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
            );
            let error = match status {
                Ok(status) if status.is_success() => None,
                Ok(_) if is_gone => Some(
                    "the subscription has ended; turn notifications on again in the app".into(),
                ),
                Ok(status) => Some(format!("it answered {status}")),
                Err(error) => Some(error.root_cause().to_string()),
            };
            let is_over = error.is_none() || is_final;
            self.link.send(&FromWeb::Notified {
                notice: notice.id.clone(),
                error,
                is_gone,
            });
            if is_over {
                return;
            }
            tokio::time::sleep(pause.max(asked_pause)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
