//! What a gate and its proxy say to each other.
//!
//! The proxy's standard input is a socket. It carries [`Settings`] and the reply to them, and then [`FromProxy`] and
//! [`FromGate`]. Its standard output is another socket, on which the gate sends each [`Handover`].

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_policy::hosts::{Endpoint, Passage};
use warden_protocol::{Context, Credential, Network};

/// Of one run, and as many again from outside to its servers.
pub const MAX_CONNECTIONS: usize = 1024;
/// How many questions about connections may be unanswered at once. Each may wait for a card.
pub const MAX_QUESTIONS: usize = 2 * MAX_CONNECTIONS;
/// The longest message from the proxy, in bytes. It fits a request with a path of 64 KiB in which every byte is escaped.
pub const MAX_MESSAGE: usize = 1 << 20;
/// How many bytes of a request's headers, and of its body, the gate may be shown.
pub const MAX_SHOWN_HEADERS: usize = 32 << 10;
pub const MAX_SHOWN_BODY: usize = warden_policy::git::push::MAX_UPDATES;
/// The longest method of a request, in bytes.
pub const MAX_METHOD: usize = 256;
/// The longest name in DNS, in bytes.
pub const MAX_NAME: usize = 253;
/// The longest text that the proxy may have shown or journaled, in characters.
const MAX_TEXT: usize = 1024;

/// The line that says what was refused, why, and how to allow it.
pub type Refusal = String;
/// The addresses that stand for a name inside the run.
pub type Addresses = (Ipv4Addr, Ipv6Addr);
/// The proxy's reply to its settings, once it has confined itself or has failed to.
pub type Started = Result<(), String>;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct QuestionId(pub u64);

/// All that the proxy knows of a run at its start. It holds no credential, and of the environment only the variables
/// that name a company's proxy.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// The key of the run's certificate authority, in PEM.
    pub authority: String,
    /// The file of the authorities that origins are verified against, and more of them in PEM.
    pub roots: Option<BString>,
    pub more_roots: String,
    pub http_proxy: String,
    pub https_proxy: String,
    pub all_proxy: String,
    pub no_proxy: String,
    /// The Landlock ABI to use.
    pub landlock: u32,
}

impl Settings {
    pub fn new(network: &Network, context: &Context, landlock: u32) -> Self {
        let variable = |name: &str| {
            let variables = &context.variables;
            let value = variables.get(name).or(variables.get(&name.to_uppercase()));
            value.map(ToString::to_string).unwrap_or_default()
        };
        Self {
            authority: network.authority.clone(),
            roots: network.roots.clone(),
            more_roots: network.more_roots.clone(),
            http_proxy: variable("http_proxy"),
            https_proxy: variable("https_proxy"),
            all_proxy: variable("all_proxy"),
            no_proxy: variable("no_proxy"),
            landlock,
        }
    }
}

/// Where a program meant to connect.
#[derive(Clone, Serialize, Deserialize)]
pub enum Destination {
    Host {
        to: Endpoint,
        /// The address that it used, unless that was one of the resolver's.
        address: Option<IpAddr>,
        /// The names that `/etc/hosts` gives that address.
        aliases: Vec<String>,
    },
    /// To the proxy as such, which it will tell.
    Proxy,
    /// From a container, to this port of the host that its first bytes name.
    Greeted(u16),
    /// To a name server, over TCP.
    Resolver,
}

/// What a connection's bytes are, as far as the proxy has seen.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    /// HTTP or TLS.
    Web,
    Other,
}

/// Something that was allowed, and lasts.
#[derive(Clone, Serialize, Deserialize)]
pub enum Access {
    /// A connection whose bytes pass unread.
    Splice(Protocol),
    /// Until its response has ended, or the WebSocket that it opened.
    Request { method: String, path: String },
    /// The address at which the host was reached.
    Address(IpAddr),
}

/// Work for the proxy. Each comes with its sockets.
#[derive(Serialize, Deserialize)]
pub enum Handover {
    /// A UDP socket on which the run's queries arrive.
    Resolver,
    /// A connection that the run has made.
    Outgoing(ConnectionId, Destination),
    /// A connection from outside, and a socket with which to reach the run's server at this address.
    Incoming(ConnectionId, SocketAddr),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub is_secure: bool,
    pub method: String,
    /// Normalised.
    pub path: String,
    /// As the client wrote it, where that differs.
    pub written_path: Option<String>,
    /// Those that may carry a credential, with a Basic login decoded.
    pub headers: Vec<(String, String)>,
    /// Present once the gate has asked for it.
    pub body: Option<BodyStart>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BodyStart {
    /// Empty if the body is compressed.
    pub bytes: Vec<u8>,
    pub is_whole: bool,
}

/// What is sent in the place of a request that has the placeholder of a refresh token.
#[derive(Debug, Serialize, Deserialize)]
pub struct Renewal {
    pub body: String,
    /// The real token, which is in the body.
    pub secret: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Admission {
    /// The request is to be asked about again, with the start of its body.
    NeedsBody,
    Send {
        credentials: Vec<Credential>,
        /// Whether the path goes as it was written, as a signed one must.
        keeps_path: bool,
        renewal: Option<Renewal>,
    },
}

/// About one connection. Each stands for the method of [`Judge`](crate::Judge) with the same name.
///
/// `Host` comes first and only once. The others name no host, since they can be about no other.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Host(Endpoint),
    HostUnread,
    Opaque,
    Address(IpAddr),
    Request(Request),
    /// The response to a request that was allowed leads to this URL.
    Redirected(String),
    /// The response to a [`Renewal`], which the run must not see as it is.
    Renewed(Vec<u8>),
    MayProbe,
    GiveUpInspecting {
        has_failed: bool,
    },
    Refuse(String),
    Recheck(Access),
    Report(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Passage(Passage),
    Admission(Admission),
    Body(Vec<u8>),
    MayProbe(bool),
    Addresses(Option<Addresses>),
    MayForward(bool),
    Refused(Refusal),
}

#[derive(Serialize, Deserialize)]
pub enum FromProxy {
    Ask(QuestionId, ConnectionId, Question),
    LookUp(QuestionId, String),
    /// Whether a query about this name may go to the real resolver.
    MayForward(QuestionId, String),
    Closed(ConnectionId),
}

#[derive(Serialize, Deserialize)]
pub enum FromGate {
    Answer(QuestionId, Answer),
    /// All that is under way must be judged again.
    PolicyChanged,
}

/// As much of `text` as the proxy may send.
pub fn shortened(text: &str) -> String {
    text.chars().take(MAX_TEXT).collect()
}
