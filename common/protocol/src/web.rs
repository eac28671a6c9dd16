//! What the daemon and its web helper say to each other.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Risk;
use crate::phone::{Signed, Subscription};

/// The first message to a helper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebConfig {
    /// Absent if it is only to send notifications.
    pub site: Option<Site>,
    pub host: String,
    /// What it asked to have kept. The daemon does not read it.
    pub memory: Option<String>,
    /// A pairing begins, so a generated certificate must fit today's address.
    pub is_pairing: bool,
    /// Whether devices know it by its port.
    pub has_devices: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub listen: Option<SocketAddr>,
    pub url: Option<String>,
    pub tls: Tls,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tls {
    #[default]
    Generated,
    /// Both in PEM.
    Given { certificate: String, key: String },
    /// A proxy on this machine does it.
    Off,
}

/// Where the app is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub listen: SocketAddr,
    /// From where the URL can be opened, in words.
    pub from: String,
    /// The SHA-256 of the certificate.
    pub fingerprint: Option<String>,
    pub is_generated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Ntfy { url: String, token: Option<String> },
    Webhook { url: String, token: Option<String> },
    Push(Subscription),
}

/// Word of one card for one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The same for the same card and target.
    pub id: String,
    pub target: Target,
    pub card: String,
    pub run: String,
    pub user: String,
    pub risk: Risk,
    pub expires: Timestamp,
    /// Only where the owner has turned that on.
    pub details: Option<NoticeDetails>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoticeDetails {
    pub what: String,
    pub folder: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToWeb {
    Reply {
        id: u64,
        reply: Signed,
        is_refusal: bool,
    },
    /// Deliver this, and keep trying until it is cancelled.
    Notify(Box<Notice>),
    Cancel {
        notice: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromWeb {
    Ready {
        endpoint: Option<Endpoint>,
        push_key: String,
        memory: String,
    },
    /// Why it cannot serve the app. It still sends notifications.
    Failed(String),
    Request {
        id: u64,
        peer: String,
        request: Signed,
    },
    /// The result of one attempt. `is_gone`: the push service has dropped the subscription.
    Notified {
        notice: String,
        error: Option<String>,
        is_gone: bool,
    },
}
