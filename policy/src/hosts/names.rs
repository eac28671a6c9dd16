//! Hosts in their one spelling, and the patterns that rules name them with.

use std::net::IpAddr;

use url::{Host, Url};

use crate::glob;

pub const LOCALHOST: &str = "localhost";
/// The 253 letters that DNS allows, of up to four bytes each.
const MAX_WRITTEN: usize = 1024;
const WILDCARDS: [char; 2] = ['*', '{'];

/// A host in its one spelling, and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// `name`, `*.name` or an address, with or without `:port`.
#[derive(Clone, Debug)]
pub struct HostPattern {
    pub(super) name: String,
    pub port: Option<u16>,
}

/// One spelling for each host: lower case, no final dot, and addresses in their usual form.
/// A name with a wildcard is no host, or a rule that is written for it would cover others.
pub fn canonical(written: &str) -> Option<String> {
    let written = Some(written).filter(|written| written.len() <= MAX_WRITTEN)?;
    // Without its final dots, a name may turn out to be an address.
    let host = written
        .parse()
        .map(Host::Ipv6)
        .or_else(|_| Host::parse(written))
        .and_then(|host| match host {
            Host::Domain(name) if name.ends_with('.') => Host::parse(name.trim_end_matches('.')),
            host => Ok(host),
        });
    match host.ok()? {
        Host::Domain(name) => Some(name.to_lowercase()).filter(|name| !name.contains(WILDCARDS)),
        Host::Ipv4(address) => Some(name_of(address.into())),
        Host::Ipv6(address) => Some(name_of(address.into())),
    }
}

pub fn name_of(address: IpAddr) -> String {
    let address = address.to_canonical();
    let is_this_machine =
        address.is_unspecified() || ["127.0.0.1", "::1"].contains(&address.to_string().as_str());
    if is_this_machine {
        LOCALHOST.into()
    } else {
        address.to_string()
    }
}

/// Whether a host, bare or as a URL has it, is `localhost` or a loopback address.
pub fn is_loopback(host: &str) -> bool {
    host == LOCALHOST
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Whether an address leads to this machine or its own networks.
pub(super) fn is_inward(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_private()
                || address.is_link_local()
                || matches!(address.octets(), [0 | 127 | 224.., ..] | [100, 64..128, ..])
        }
        IpAddr::V6(address) => match address.segments() {
            [0x64, 0xff9b, ..] => {
                is_inward(std::net::Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            [first, ..] => first == 0 || first >= 0xfc00,
        },
    }
}

impl Endpoint {
    pub fn is_address(&self) -> bool {
        self.host == LOCALHOST || self.host.parse::<IpAddr>().is_ok()
    }

    /// As in a URL.
    pub fn name(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]", self.host)
        } else {
            self.host.clone()
        }
    }

    pub fn with_port(&self) -> String {
        format!("{}:{}", self.name(), self.port)
    }

    /// The same port, at an address that the name leads to.
    pub(crate) fn at(&self, address: IpAddr) -> Self {
        Self {
            host: name_of(address),
            port: self.port,
        }
    }

    pub fn of_url(written: &str) -> Option<(Self, Url)> {
        let url = Url::parse(&if written.contains("://") {
            written.into()
        } else {
            format!("https://{written}")
        })
        .ok()?;
        Some((
            Self {
                host: canonical(url.host_str()?)?,
                port: url.port_or_known_default().unwrap_or(0),
            },
            url,
        ))
    }

    pub fn is_web(&self) -> bool {
        [80, 443].contains(&self.port) && !self.is_address()
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_web() || self.port == 0 {
            out.write_str(&self.name())
        } else {
            out.write_str(&self.with_port())
        }
    }
}

/// A pattern with no braces, in the spelling of the hosts that it is to match.
fn canonical_choice(written: &str) -> String {
    let name = written.trim_end_matches('.');
    let name = name
        .strip_prefix('[')
        .and_then(|inner| inner.strip_suffix(']'))
        .unwrap_or(name);
    let label = |label: &str| match canonical(label) {
        Some(encoded) if !label.is_ascii() => encoded,
        _ => label.to_lowercase(),
    };
    canonical(name).unwrap_or_else(|| name.split('.').map(label).collect::<Vec<_>>().join("."))
}

fn canonical_glob(written: &str) -> String {
    let choices = glob::alternatives(written.as_bytes());
    let choices: Vec<_> = choices
        .iter()
        .map(|choice| String::from_utf8_lossy(choice))
        .collect();
    let spelt: Vec<String> = choices
        .iter()
        .map(|choice| canonical_choice(choice))
        .collect();
    match &spelt[..] {
        _ if spelt == choices => written.into(),
        [only] => only.clone(),
        several => format!("{{{}}}", several.join(",")),
    }
}

impl HostPattern {
    pub fn parse(written: &str) -> Result<Self, String> {
        let written = written.trim();
        if written.contains('/') {
            return Err(format!(
                "`{written}` is not a host; write it as name or name:port, with no scheme or path"
            ));
        }
        if written.starts_with('!') {
            return Err(format!(
                "`{written}` is no exception here; to refuse the host, put it in `[network] deny`"
            ));
        }
        if written.starts_with('.') {
            return Err(format!(
                "`{written}` is not a host; for all names beneath it, write `*{written}`"
            ));
        }
        let (name, port) = match written.rsplit_once(':').filter(|_| !written.ends_with(']')) {
            Some((name, "*")) => (name, None),
            Some((name, port)) => (
                name,
                Some(
                    port.parse()
                        .map_err(|_| format!("`{port}` is not a port"))?,
                ),
            ),
            None => (written, None),
        };
        let name = match name.contains(WILDCARDS) {
            true => canonical_glob(name),
            false => canonical(name).ok_or_else(|| format!("`{name}` is not a host"))?,
        };
        Ok(Self { name, port })
    }

    pub fn matches(&self, Endpoint { host, port }: &Endpoint) -> bool {
        let fits = |host: &str| glob::matches_word(self.name.as_bytes(), host.as_bytes());
        // This address goes by its name.
        let names_loopback =
            host == LOCALHOST && self.name.starts_with("127.") && fits("127.0.0.1");
        self.port.is_none_or(|own| own == *port) && (fits(host) || names_loopback)
    }

    /// Whether it is about this very address, and not about all that a wildcard happens to match.
    pub(super) fn is_aimed_at(&self, address: &Endpoint) -> bool {
        self.matches(address) && !self.name.trim_start_matches('{').starts_with('*')
    }
}
