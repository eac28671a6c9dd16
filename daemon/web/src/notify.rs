//! Sends word of a card by ntfy, a webhook or Web Push. The agent's text goes only into bodies, and only if asked for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use reqwest::{Client, RequestBuilder, StatusCode, header};
use serde_json::json;
use warden_protocol::web::{FromWeb, Notice, Target};
use warden_protocol::{REPLY_TIMEOUT, Risk};

use crate::link::Link;
use crate::push::{self, PushKey};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TITLE: &str = "warden needs your answer";

pub struct Notifier {
    pub host: String,
    /// Where the app is, if it is served.
    pub url: Option<String>,
    pub push_key: PushKey,
    pub link: Arc<Link>,
}

fn authorised(request: RequestBuilder, token: Option<&String>) -> RequestBuilder {
    token.into_iter().fold(request, RequestBuilder::bearer_auth)
}

impl Notifier {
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
        let plain = format!(
            "A {}-risk action by {user} is waiting on {}.",
            risk.name(),
            self.host
        );
        let body = details.as_ref().map_or(plain.clone(), |details| {
            format!("{}\n{}\n{plain}", details.what, details.reason)
        });
        Ok(match &notice.target {
            Target::Ntfy { url, token } => {
                let request = client
                    .post(url)
                    .header("Title", TITLE)
                    .header("Tags", "shield");
                let request = request.header(
                    "Priority",
                    if *risk == Risk::High {
                        "urgent"
                    } else {
                        "high"
                    },
                );
                authorised(
                    self.url
                        .iter()
                        .fold(request, |request, url| request.header("Click", url)),
                    token.as_ref(),
                )
                .body(body)
            }
            Target::Webhook { url, token } => {
                // Chat services read `text` as markup, so the details are never in it.
                let document = json!({
                    "version": 1, "event": "card", "card": card, "run": run, "host": self.host, "user": user, "risk": risk,
                    "expires": expires, "link": self.url, "text": plain, "details": details,
                });
                let request = client
                    .post(url)
                    .header(header::CONTENT_TYPE, "application/json");
                authorised(request, token.as_ref()).body(document.to_string())
            }
            Target::Push(subscription) => {
                let (now, message) = (
                    Timestamp::now(),
                    json!({ "title": TITLE, "body": body, "card": card }).to_string(),
                );
                let credentials = self.push_key.authorisation(
                    &subscription.endpoint,
                    self.url.as_deref(),
                    now,
                )?;
                client
                    .post(&subscription.endpoint)
                    .header(header::AUTHORIZATION, credentials)
                    .header(header::CONTENT_TYPE, "application/octet-stream")
                    .header(header::CONTENT_ENCODING, "aes128gcm")
                    .header("TTL", expires.duration_since(now).as_secs().max(0))
                    .header("Urgency", "high")
                    .body(push::encrypt(subscription, message.as_bytes())?)
            }
        })
    }

    async fn attempt(&self, notice: &Notice) -> Result<StatusCode> {
        let client = Client::builder()
            .timeout(REPLY_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        let client = client
            .user_agent(concat!("warden/", env!("CARGO_PKG_VERSION")))
            .build()?;
        // A topic's or a webhook's URL is a secret, and errors are shown to users.
        Ok(self
            .request(&client, notice)?
            .send()
            .await
            .map_err(reqwest::Error::without_url)?
            .status())
    }

    /// Tries until it succeeds, or is aborted.
    pub async fn deliver(self: Arc<Self>, notice: Notice) {
        let mut pause = FIRST_PAUSE;
        loop {
            let status = self.attempt(&notice).await;
            let is_gone = matches!(
                (&notice.target, &status),
                (
                    Target::Push(_),
                    Ok(StatusCode::NOT_FOUND | StatusCode::GONE)
                )
            );
            let error = match status {
                Ok(status) if status.is_success() => None,
                Ok(_) if is_gone => Some(
                    "the subscription has ended; turn notifications on again in the app".into(),
                ),
                Ok(status) => Some(format!("it answered {status}")),
                Err(error) => Some(error.root_cause().to_string()),
            };
            let is_over = error.is_none() || is_gone;
            self.link.send(&FromWeb::Notified {
                notice: notice.id.clone(),
                error,
                is_gone,
            });
            if is_over {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
