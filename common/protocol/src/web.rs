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
    /// Present while a device, or a pairing, uses it.
    pub relay: Option<Relay>,
    /// How a push service can reach the owner.
    pub contact: Option<String>,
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

/// An ntfy server that passes messages between this machine and devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relay {
    /// Both end in a slash.
    pub server: String,
    /// Where the exported app is served.
    pub app: String,
    pub token: Option<String>,
    /// How many messages the server takes from this machine in a day.
    pub daily_messages: u32,
}

/// The key of one device's messages through the relay, in hexadecimal. Their topics follow from it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChannelKey(pub String);

/// What a message to the relay is for, which decides its place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The waiting cards. It takes the place of an earlier one that is not yet sent.
    Cards,
    /// The outcome of an answer, an order or a pairing.
    Outcome,
    /// A status or a review. It leaves some of the server's allowance to the others.
    Report,
}

/// Where the app is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    /// Absent for an app that is served elsewhere.
    pub listen: Option<SocketAddr>,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Card,
    /// The card of a run that is paused at a ceiling.
    Ceiling,
    RunEnd {
        exit_status: Option<u8>,
    },
}

/// Word of one card, or of a run's end, for one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The same for the same card and target.
    pub id: String,
    pub target: Target,
    pub occasion: Occasion,
    /// Empty for a run's end.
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
    /// Listen at the relay for these, and no others.
    Channels(Vec<ChannelKey>),
    Publish {
        channel: ChannelKey,
        message: Signed,
        purpose: Purpose,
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
    Relayed {
        channel: ChannelKey,
        request: Signed,
    },
    /// The relay has taken one more message.
    Published,
    /// What is wrong with the relay now, if anything.
    RelayTrouble(Option<String>),
    /// The result of one attempt. `is_gone`: the push service has dropped the subscription.
    Notified {
        notice: String,
        error: Option<String>,
        is_gone: bool,
    },
}
