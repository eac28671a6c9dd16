//! What a verdict is about, as exact values. A yes is matched against these, and a card's text is made from them.

use std::fmt;
use std::net::IpAddr;

use bstr::BString;
use serde::{Deserialize, Serialize};
use warden_protocol::mask::masked;
use warden_protocol::{Kind, text};

use super::word::{MAX_SHOWN_PATH, Wildcards, Word, expands_to, shown, unmarked};
use crate::containers::Reach;
use crate::hosts::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
}

impl Access {
    fn verb(self) -> &'static str {
        match self {
            Self::Read => "reading",
            Self::Write => "changing",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    File {
        path: Word,
        access: Access,
    },
    /// A folder and all that is in it.
    Folder {
        path: BString,
        access: Access,
    },
    /// Starting the program in this file.
    Program(BString),
    Command {
        words: Vec<Word>,
        folder: Word,
    },
    Socket(BString),
    /// What a request to the container engine would open.
    Container(Reach),
    Host(Endpoint),
    /// Speaking something other than HTTP or TLS to a host.
    OtherProtocol(Endpoint),
    /// Where a host's name has turned out to lead.
    Address {
        to: Endpoint,
        address: IpAddr,
    },
    Request {
        to: Endpoint,
        method: String,
        path: String,
    },
    /// Sending a host the real value that stands under this key of a masked file.
    Secret {
        file: BString,
        key: String,
        to: Endpoint,
    },
    Tool(String),
    Tracing,
    /// Something that never asks, so that no yes is matched against it.
    Other {
        kind: Kind,
        description: String,
    },
}

impl Subject {
    pub fn file(path: &[u8], access: Access) -> Self {
        Self::File {
            path: Word::Exact(path.into()),
            access,
        }
    }

    pub fn other(kind: Kind, description: impl Into<String>) -> Self {
        Self::Other {
            kind,
            description: description.into(),
        }
    }

    /// The whole of what was to be judged, and no part in particular.
    pub fn whole(kind: Kind) -> Self {
        Self::other(kind, "")
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::File { .. } | Self::Folder { .. } | Self::Program(_) => Kind::File,
            Self::Command { .. } => Kind::Command,
            Self::Socket(_) | Self::Container(_) => Kind::Socket,
            Self::Host(_)
            | Self::OtherProtocol(_)
            | Self::Address { .. }
            | Self::Secret { .. }
            | Self::Request { .. } => Kind::Network,
            Self::Tool(_) => Kind::Tool,
            Self::Tracing => Kind::Trace,
            Self::Other { kind, .. } => *kind,
        }
    }

    /// Whether a card would show `***` for a part of it.
    pub fn holds_secret(&self) -> bool {
        let whole = self.to_string();
        masked(&whole) != whole
    }

    /// Whether `actual`, which a process is doing, is what this announced.
    pub fn includes(&self, actual: &Self) -> bool {
        match (self, actual) {
            (Self::Other { .. }, _) => false,
            (
                Self::File { path, access },
                Self::File {
                    path: Word::Exact(used),
                    access: wanted,
                },
            ) => (*access == Access::Write || *wanted == Access::Read) && path.matches_path(used),
            (
                Self::Command { words, folder },
                Self::Command {
                    words: arguments,
                    folder: Word::Exact(current),
                },
            ) => {
                folder.matches_folder(current)
                    && (words == arguments || expands_to(words, arguments))
            }
            (
                Self::Host(one) | Self::OtherProtocol(one),
                Self::Host(other) | Self::OtherProtocol(other),
            ) => one == other,
            _ => self == actual,
        }
    }

    /// Marks what the shell has yet to fill in.
    pub(crate) fn widen(&mut self, wildcards: &Wildcards) {
        match self {
            Self::File { path, .. } => wildcards.widen(path),
            Self::Command { words, folder } => {
                for word in words.iter_mut().chain([folder]) {
                    wildcards.widen(word);
                }
            }
            _ => {}
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, access } => {
                write!(out, "{} {}", access.verb(), shown(&path.written()))
            }
            Self::Folder { path, access } => write!(
                out,
                "{} {} and all in it",
                access.verb(),
                text::visible(path)
            ),
            Self::Program(path) => write!(out, "running {}", text::visible(path)),
            Self::Command { words, .. } => {
                let words: Vec<_> = words.iter().map(|word| unmarked(&word.written())).collect();
                out.write_str(&text::command_line(&words))
            }
            Self::Socket(path) => write!(out, "connecting to {}", text::visible(path)),
            Self::Container(reach) => reach.fmt(out),
            Self::Host(to) => write!(out, "reaching {to}"),
            Self::OtherProtocol(to) => write!(out, "reaching {to} by another protocol than HTTP"),
            Self::Address { to, address } => write!(out, "reaching {to} at {address}"),
            Self::Request { to, method, path } => {
                write!(
                    out,
                    "{method} {to}{}",
                    text::shortened(text::visible(path), MAX_SHOWN_PATH)
                )
            }
            Self::Secret { file, key, to } => {
                let name = if key.is_empty() { "a secret" } else { key };
                write!(
                    out,
                    "sending {to} {} of {}",
                    text::visible(name),
                    text::visible(file)
                )
            }
            Self::Tool(name) => write!(out, "calling {}", text::visible(name)),
            Self::Tracing => out.write_str("tracing"),
            Self::Other { description, .. } => out.write_str(description),
        }
    }
}
