//! What a client's first bytes say, read without taking them.

use std::io;
use std::time::Duration;

use bstr::ByteSlice;
use tokio::net::TcpStream;
use tokio_rustls::rustls::server::Acceptor;
use warden_policy::hosts::canonical;

const MAX_GREETING: usize = 32 << 10;
const METHODS: &str = "GET HEAD POST PUT DELETE PATCH OPTIONS CONNECT TRACE PRI";

/// Each with the host that it names, if any.
pub enum Greeting {
    Tls(Option<String>),
    Http(Option<String>),
    /// TLS whose name cannot be read, though the origin might read one.
    Garbled,
    Other,
}

/// The host of `host` or `host:port`, in its one spelling.
pub fn host_of(authority: &str) -> Option<String> {
    canonical(
        authority
            .parse::<hyper::http::uri::Authority>()
            .ok()
            .filter(|_| !authority.contains('@'))?
            .host(),
    )
}

impl Greeting {
    /// `None` if more bytes are needed.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        if matches!(bytes, [22] | [22, 3, ..]) {
            let mut acceptor = Acceptor::default();
            while !bytes.is_empty() && acceptor.read_tls(&mut bytes).is_ok() {
                match acceptor.accept() {
                    Ok(Some(accepted)) => {
                        return Some(Self::Tls(
                            accepted.client_hello().server_name().and_then(canonical),
                        ));
                    }
                    Ok(None) => {}
                    Err(_) => break,
                }
                if bytes.is_empty() {
                    return None;
                }
            }
            return Some(Self::Garbled);
        }
        let word = bytes.split_str(" ").next().unwrap_or_default();
        let may_be_http = METHODS
            .split(' ')
            .any(|method| method.as_bytes().starts_with(word));
        match bytes
            .split_once_str("\n")
            .map(|(line, _)| line.contains_str(" HTTP/"))
        {
            Some(true) => {
                let head = bytes
                    .split_once_str("\r\n\r\n")
                    .or(bytes.split_once_str("\n\n"))?
                    .0;
                let host = head.lines().find_map(|line| {
                    line.split_once_str(":")
                        .filter(|(name, _)| name.eq_ignore_ascii_case(b"host"))
                });
                Some(Self::Http(host.and_then(|(_, value)| {
                    host_of(value.trim_ascii().to_str().ok()?)
                })))
            }
            None if may_be_http => None,
            _ => Some(Self::Other),
        }
    }

    pub async fn of(client: &TcpStream) -> io::Result<Self> {
        let mut bytes = vec![0; MAX_GREETING];
        let mut length = client.peek(&mut bytes).await?;
        let whole = async {
            while (1..MAX_GREETING).contains(&length) && Self::parse(&bytes[..length]).is_none() {
                // A socket with something in it does not tell when more comes.
                tokio::time::sleep(Duration::from_millis(5)).await;
                length = client.peek(&mut bytes).await?;
            }
            io::Result::Ok(length)
        };
        match tokio::time::timeout(crate::HANDSHAKE_TIMEOUT, whole).await?? {
            0 => Ok(Self::Other),
            length => Ok(Self::parse(&bytes[..length]).unwrap_or(Self::Garbled)),
        }
    }

    pub fn host(&self) -> Option<&String> {
        match self {
            Self::Tls(host) | Self::Http(host) => host.as_ref(),
            Self::Garbled | Self::Other => None,
        }
    }
}
