//! Where the reply to a device's request goes, and how it is signed.

use jiff::Timestamp;
use warden_journal::signing::signed;
use warden_protocol::phone::{self, Outcome, Reply, Signed};
use warden_protocol::web::{ChannelKey, Purpose, ToWeb};

use crate::devices::Devices;

#[derive(Clone)]
pub enum Route {
    /// The helper's id for the request, and the address that it came from.
    Direct {
        id: u64,
        peer: String,
    },
    Relay(ChannelKey),
}

impl Route {
    pub fn is_relay(&self) -> bool {
        matches!(self, Self::Relay(_))
    }

    /// For the journal.
    pub fn origin(&self) -> &str {
        match self {
            Self::Direct { peer, .. } => peer,
            Self::Relay(_) => "the relay",
        }
    }
}

#[derive(Clone)]
pub struct Addressee {
    pub route: Route,
    /// Absent if no request asked for it, or the request could not be read.
    pub nonce: Option<String>,
}

impl Addressee {
    pub fn reply(self, outcome: Outcome, devices: &Devices) -> ToWeb {
        let is_refusal = matches!(outcome, Outcome::Refused { .. });
        let purpose = match outcome {
            Outcome::Cards { .. } if self.nonce.is_none() => Purpose::Cards,
            Outcome::View { .. } | Outcome::Review { .. } => Purpose::Report,
            _ => Purpose::Outcome,
        };
        let text = serde_json::json!(Reply {
            v: phone::VERSION,
            nonce: self.nonce,
            now: Timestamp::now(),
            outcome
        })
        .to_string();
        let reply = match devices.signing_key() {
            Some(key) => signed(&key, phone::REPLY, text),
            // Before the first pairing there is no key to sign with, and no device to check it.
            None => Signed {
                key: String::new(),
                text,
                signature: String::new(),
            },
        };
        match self.route {
            Route::Direct { id, .. } => ToWeb::Reply {
                id,
                reply,
                is_refusal,
            },
            Route::Relay(channel) => ToWeb::Publish {
                channel,
                message: reply,
                purpose,
            },
        }
    }
}
