//! Hosts, URLs and requests, and the bytes that the proxy reads by itself.

use std::net::{Ipv4Addr, Ipv6Addr};

use warden_policy::hosts::{Endpoint, HostPattern, canonical};
use warden_policy::{NoFacts, requests};
use warden_proxy::{Greeting, dns};

use crate::fixture::{DEFAULT, assert_printable, halves};

/// A host, and on the next line a path.
pub fn hosts(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (written, path) = halves(&text);
    let pattern = HostPattern::parse(written);
    if let Some(host) = canonical(written) {
        assert_eq!(canonical(&host).as_ref(), Some(&host));
        let to = Endpoint { host, port: 443 };
        pattern.iter().for_each(|pattern| _ = pattern.matches(&to));
        // What "always" writes for a host has to grant it, and no other.
        let granted = HostPattern::parse(&to.with_port()).unwrap();
        assert!(granted.matches(&to), "{granted:?}");
        assert!(
            to.host == "other"
                || !granted.matches(&Endpoint {
                    host: "other".into(),
                    port: 443
                })
        );
    }
    if let Ok(path) = requests::normalised(path) {
        assert_eq!(requests::normalised(&path).as_ref(), Ok(&path));
        assert!(
            !path.contains("//") && !path.split('/').any(|step| step == ".."),
            "{path}"
        );
    }
    assert_printable(
        &DEFAULT
            .url(&format!("{written}{path}"), &NoFacts)
            .subject
            .to_string(),
    );
}

pub fn proxy(bytes: &[u8]) {
    if let Some(host) = Greeting::parse(bytes).as_ref().and_then(Greeting::host) {
        assert_printable(host);
    }
    let look_up = |name: &str| {
        assert!(
            name.len() <= 253 && name.bytes().all(|byte| byte.is_ascii_graphic()),
            "{name:?}"
        );
        Some((Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST))
    };
    if let Some(reply) = dns::reply(bytes, &look_up) {
        assert!(reply[..2] == bytes[..2] && reply.len() <= bytes.len() + 28);
    }
}
