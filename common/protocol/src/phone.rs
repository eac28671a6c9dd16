//! What a paired device and the daemon say to each other. `docs/phone-protocol.md` is the reference.
//!
//! Both sign the very text that they send, so the web helper between them can change nothing.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Answer, Briefing, Kind, Link, PausedBy, Risk, Usage};

pub const VERSION: u32 = 1;
/// The longest request of a device, in bytes.
pub const MAX_REQUEST: usize = 8 << 10;
/// How much of its key names a device.
const DEVICE_ID_DIGITS: usize = 8;

/// What is signed begins with one of these, so that no signature serves another purpose.
pub const REQUEST: &str = "warden request\n";
pub const REPLY: &str = "warden reply\n";
pub const CARD: &str = "warden card\n";
pub const REPLACE: &str = "warden replace\n";

/// JSON text, with an Ed25519 public key and its signature in hexadecimal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signed {
    pub key: String,
    pub text: String,
    pub signature: String,
}

/// The id by which people know the device with this key.
pub fn device_id(key: &str) -> &str {
    key.get(..DEVICE_ID_DIGITS).unwrap_or(key)
}

/// The text of a device's request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub v: u32,
    pub nonce: String,
    pub expires: Timestamp,
    #[serde(flatten)]
    pub operation: Operation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Operation {
    /// Asks to be paired, or whether that has been confirmed. `proof` shows that it has the link's secret.
    Pair {
        name: String,
        proof: String,
        /// Its X25519 key, if it pairs through the relay.
        #[serde(default)]
        exchange: Option<String>,
        /// Its new key as text, signed with the key that it had here before.
        #[serde(default)]
        replaces: Option<Signed>,
    },
    /// Answered once the view's digest is not `seen`, or after a while. `head` is what it remembers.
    Sync {
        seen: Option<String>,
        head: Option<Link>,
    },
    /// `hash` is the SHA-256 of the card's text. The answer is also its scope.
    Answer {
        card: String,
        hash: String,
        answer: Answer,
        /// With a no, a sentence for the agent.
        #[serde(default)]
        message: Option<String>,
    },
    Stop {
        run: String,
    },
    Pause {
        run: String,
    },
    Resume {
        run: String,
    },
    /// Of a run that is going, or has ended lately.
    Review {
        run: String,
    },
    /// Gives the device itself another name.
    Rename {
        name: String,
    },
    /// Revokes the device itself.
    Unpair,
    Push {
        subscription: Option<Subscription>,
        details: bool,
    },
}

/// A Web Push subscription, with its keys in base64url.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub endpoint: String,
    pub p256dh: String,
    pub auth: String,
}

/// The text of the daemon's reply. It repeats the request's nonce, so it cannot be an old one.
/// One that no request asked for has only its time.
#[derive(Clone, Debug, Serialize)]
pub struct Reply {
    pub v: u32,
    pub nonce: Option<String>,
    pub now: Timestamp,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// The owner has not yet confirmed the pairing.
    Unconfirmed {
        /// The daemon's X25519 key, if the device gave one.
        exchange: Option<String>,
    },
    /// The cards that wait, each by its id and its version, and the text of those that the device has not been sent.
    Cards {
        waiting: Vec<(String, String)>,
        fresh: Vec<Signed>,
        more_cards: usize,
    },
    Review {
        review: Box<Review>,
    },
    View {
        view: Box<View>,
        digest: String,
        head: Link,
        journal: Option<Presence>,
    },
    Refused {
        cause: Cause,
        reason: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Unknown,
    Revoked,
    Expired,
    /// What is left of the relay's messages for today is kept for cards.
    Spent,
    Other,
}

/// Whether the journal still has an entry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Kept,
    /// The size limit has removed it.
    Pruned,
    Lost,
}

/// All that a device shows.
#[derive(Clone, Debug, Serialize)]
pub struct View {
    pub host: String,
    pub device: Device,
    /// Each is the text of a [`Card`].
    pub cards: Vec<Signed>,
    /// How many more are waiting.
    pub more_cards: usize,
    pub runs: Vec<Run>,
    /// The latest first.
    pub ended_runs: Vec<Run>,
    pub history: Vec<Ending>,
    /// The key with which to subscribe to Web Push.
    pub push_key: Option<String>,
    /// As in the daemon's status.
    pub alerts: Vec<String>,
}

/// A card as devices see it, and as their answers name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub id: String,
    pub run: String,
    pub uid: u32,
    pub user: String,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// When its calls stop waiting, or did. It can still be answered after that.
    #[serde(default)]
    pub waits_until: Timestamp,
    pub waiting: bool,
    /// Whether it has a run that is still going, so that a yes can be for that run.
    #[serde(default)]
    pub run_active: bool,
    /// The digest of all that was judged, which `what` may shorten or mask.
    pub question: String,
    pub kind: Kind,
    pub what: String,
    pub program: String,
    pub folder: String,
    pub rule: String,
    pub reason: String,
    pub risk: Risk,
    pub parents: Vec<String>,
    pub environment: Vec<String>,
    pub grants: String,
    /// The rule that "always" would write, and where.
    pub always: Option<String>,
    /// The folder that a yes can be widened to, and the rule for that.
    pub wider: Option<String>,
    pub wider_always: Option<String>,
    /// Whether the policy lets a device say yes.
    pub may_approve: bool,
    #[serde(default)]
    pub project: Option<String>,
    /// Changes with the text, except for `waiting` and `run_active`.
    #[serde(default)]
    pub version: String,
    #[serde(flatten)]
    pub briefing: Briefing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub uid: u32,
    pub user: String,
    pub agent: Option<String>,
    pub command: String,
    pub folder: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub exit_status: Option<u8>,
    /// Its latest tool call or, with no hook, its latest program.
    pub doing: Option<String>,
    pub cards: usize,
    pub refusals: usize,
    /// Whether one of its calls waits for a card.
    pub waiting: bool,
    pub paused: Option<PausedBy>,
    pub changed_files: Option<usize>,
    pub usage: Option<Usage>,
}

/// `warden review`, cut to what a phone can fetch and show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    pub state: String,
    pub summary: Vec<String>,
    pub sections: Vec<ReviewSection>,
    pub files: Vec<ReviewedFile>,
    pub more_files: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReviewSection {
    pub title: String,
    pub lines: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReviewedFile {
    pub title: String,
    pub diff: Vec<String>,
    /// How many lines of the diff are left out.
    pub cut: usize,
}

/// How a card ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub card: String,
    pub run: String,
    pub uid: u32,
    pub what: String,
    pub time: Timestamp,
    /// Absent if it expired.
    pub answer: Option<Answer>,
    pub by: Option<String>,
    /// The account that answered.
    #[serde(default)]
    pub approver: Option<u32>,
    #[serde(default)]
    pub agent: Option<String>,
    #[serde(default)]
    pub project: Option<String>,
}

/// A paired device, as `wardend devices` lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub id: String,
    pub name: String,
    pub key: String,
    pub uids: Vec<u32>,
    pub users: Vec<String>,
    pub paired: Timestamp,
    pub push: bool,
    /// Whether its push messages hold the command.
    pub push_details: bool,
    /// Whether it comes through the relay.
    #[serde(default)]
    pub relay: bool,
}

/// What the journal keeps of a device's answer: the card as it was shown, and the request that answered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub card: Signed,
    pub request: Signed,
}
