//! What a client's first bytes say, read without taking them.

use std::io;
use std::time::Duration;

use bstr::ByteSlice;
use tokio::net::TcpStream;
use tokio_rustls::rustls::server::Acceptor;
use warden_policy::hosts::canonical;

use crate::limits::{HANDSHAKE_TIMEOUT, MAX_HEADERS};

const MAX_GREETING: usize = 32 << 10;
/// A socket with something in it does not tell when more comes, so it is looked at this often.
const PEEK_INTERVAL: Duration = Duration::from_millis(5);
/// The first two bytes of TLS: a handshake record, and its major version.
const TLS_START: [u8; 2] = [22, 3];
const HTTP2_START: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";
/// A first line that is not whole is waited for only if it begins like one of these.
const METHODS: [&str; 10] = [
    "GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE", "PRI",
];

/// Each with the host that it names, if any.
#[derive(Debug, PartialEq)]
pub enum Greeting {
    Tls(Option<String>),
    Http(Option<String>),
    /// TLS or HTTP whose name cannot be read, though the origin might read one.
    Garbled,
    Other,
}

/// The host of `host` or `host:port`, in its one spelling.
pub fn host_of(authority: &str) -> Option<String> {
    if authority.contains('@') {
        return None;
    }
    let authority: hyper::http::uri::Authority = authority.parse().ok()?;
    canonical(authority.host())
}

/// Whether `bytes` begins with `start`, or may once more has come.
fn may_start_with(bytes: &[u8], start: &[u8]) -> bool {
    bytes.starts_with(start) || start.starts_with(bytes)
}

fn parse_tls(mut bytes: &[u8]) -> Option<Greeting> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if acceptor.read_tls(&mut bytes).is_err() {
            return Some(Greeting::Garbled);
        }
        match acceptor.accept() {
            Ok(Some(accepted)) => {
                let name = accepted.client_hello().server_name().and_then(canonical);
                return Some(Greeting::Tls(name));
            }
            Ok(None) => {}
            Err(_) => return Some(Greeting::Garbled),
        }
    }
    None
}

fn parse_http(bytes: &[u8]) -> Option<Greeting> {
    if may_start_with(bytes, HTTP2_START) {
        return (bytes.len() >= HTTP2_START.len()).then_some(Greeting::Http(None));
    }
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    // This is as lenient as an origin may be. A request that is judged is parsed again, strictly.
    let parsed = httparse::ParserConfig::default()
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .ignore_invalid_headers_in_requests(true)
        .parse_request(&mut request, bytes);
    match parsed {
        Ok(httparse::Status::Complete(_)) => Some(Greeting::Http(host_header(&request))),
        Ok(httparse::Status::Partial) if request.version.is_some() => None,
        Ok(httparse::Status::Partial) | Err(_) => parse_malformed(bytes),
    }
}

fn host_header(request: &httparse::Request<'_, '_>) -> Option<String> {
    let mut headers = request.headers.iter();
    let header = headers.find(|header| header.name.eq_ignore_ascii_case("host"))?;
    host_of(header.value.to_str().ok()?)
}

/// For bytes that are no request, or none yet.
fn parse_malformed(bytes: &[u8]) -> Option<Greeting> {
    if let Some((line, _)) = bytes.split_once_str("\n") {
        if line.contains_str(" HTTP/") {
            return Some(Greeting::Garbled);
        }
        return Some(Greeting::Other);
    }
    let is_begun = |method: &&str| may_start_with(bytes, format!("{method} ").as_bytes());
    if METHODS.iter().any(is_begun) {
        return None;
    }
    Some(Greeting::Other)
}

impl Greeting {
    /// `None` if more bytes are needed.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if may_start_with(bytes, &TLS_START) {
            parse_tls(bytes)
        } else {
            parse_http(bytes)
        }
    }

    pub async fn of(client: &TcpStream) -> io::Result<Self> {
        let mut bytes = vec![0; MAX_GREETING];
        let mut length = client.peek(&mut bytes).await?;
        let whole = async {
            while (1..MAX_GREETING).contains(&length) && Self::parse(&bytes[..length]).is_none() {
                tokio::time::sleep(PEEK_INTERVAL).await;
                length = client.peek(&mut bytes).await?;
            }
            io::Result::Ok(length)
        };
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, whole).await?? {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_waited_for_until_its_head_is_whole() {
        let request = b"GET / HTTP/1.1\r\nAccept: */*\r\nhOsT:  API.example.:8080 \r\n\r\n";
        let named = Greeting::Http(Some("api.example".into()));
        for (head, greeting) in [(&request[..], named), (HTTP2_START, Greeting::Http(None))] {
            for length in 0..head.len() {
                assert_eq!(Greeting::parse(&head[..length]), None, "{length}");
            }
            assert_eq!(Greeting::parse(head), Some(greeting));
        }
    }

    #[test]
    fn a_sloppy_request_cannot_hide_its_host() {
        for head in [
            "\r\nGET / HTTP/1.1\r\nHost: other\r\n\r\n",
            "GET  /  HTTP/1.0\nHost:other\n\n",
            "GET / HTTP/1.1\r\nno colon\r\nHost: other\r\n\r\n",
        ] {
            let named = Greeting::Http(Some("other".into()));
            assert_eq!(Greeting::parse(head.as_bytes()), Some(named), "{head:?}");
        }
        let unreadable = b"GET /a b HTTP/1.1\r\nHost: other\r\n\r\n";
        assert_eq!(Greeting::parse(unreadable), Some(Greeting::Garbled));
    }

    #[test]
    fn other_protocols_are_not_waited_for() {
        for bytes in [
            "SSH-2.0-OpenSSH\r\n",
            "GET key\r\n",
            "PING",
            "\r\n",
            "\0\0\0\x08",
        ] {
            assert_eq!(Greeting::parse(bytes.as_bytes()), Some(Greeting::Other));
        }
    }
}
