//! The addresses that stand for names inside a run.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use warden_policy::hosts::{Endpoint, LOCALHOST, canonical};
use warden_policy::{Facts, Policy};
use warden_protocol::Decision;

use super::limits::{Limit, MAX_NAMES};
use crate::approvals::Approvals;
use crate::notes::{Note, Notes};
use crate::support::lock;

/// Harnesses refuse to fetch from any block that is set aside for private use or for tests. So these lie among the
/// public addresses, where no service is: 28.0.0.0/8 is held by the US military, and 3000::/4 is not allocated.
const FIRST_V4: u32 = Ipv4Addr::new(28, 119, 1, 0).to_bits();
const FIRST_V6: u128 = Ipv6Addr::new(0x3777, 0x6172, 0x6465, 0x6e00, 0, 0, 0, 0x100).to_bits();

const DNS_PORT: u16 = 53;
/// Lists that block advertising make `/etc/hosts` megabytes long.
const MAX_HOSTS_FILE: u64 = 64 << 20;

/// The next name that the resolver gave an address.
#[derive(Serialize, Deserialize)]
struct Named(String);

impl Note for Named {
    const TOPIC: &str = "name";
}

#[derive(Default)]
struct Table {
    list: Vec<String>,
    places: HashMap<String, u32>,
    /// Whether a name has been refused for lack of room.
    is_full: bool,
}

fn lines_of(file: &[u8], facts: &dyn Facts) -> Vec<Vec<String>> {
    let text = facts
        .read_up_to(&facts.resolve(file), MAX_HOSTS_FILE)
        .unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .map(|line| {
            line.split('#')
                .next()
                .unwrap_or_default()
                .split_whitespace()
                .map(str::to_lowercase)
                .collect()
        })
        .collect()
}

/// The names that `/etc/hosts` gives an address. Of this machine's own, and of one that has a rule
/// itself, only those that a rule is about.
///
/// A protocol that names no host is judged under the first. So a name that is denied at this port comes first, then
/// one that is allowed there.
pub fn aliases(wanted: SocketAddr, policy: &Policy, facts: &dyn Facts) -> Vec<String> {
    let address = wanted.ip();
    let lines = lines_of(b"/etc/hosts", facts)
        .into_iter()
        .filter(|words| words.first().and_then(|word| word.parse().ok()) == Some(address));
    let names = lines
        .flat_map(|words| words.into_iter().skip(1))
        .filter_map(|name| canonical(&name));
    let stands_alone = address.is_loopback() || policy.names_host(&address.to_string());
    let mut names: Vec<_> = names
        .filter(|name| name != LOCALHOST && (!stands_alone || policy.names_host(name)))
        .collect();
    names.sort_by_cached_key(|name| {
        if !policy.names_host(name) {
            return 3;
        }
        let (verdict, _) = policy.host(
            &Endpoint {
                host: name.clone(),
                port: wanted.port(),
            },
            facts,
        );
        match verdict.decision {
            Decision::Deny => 0,
            Decision::Allow => 1,
            Decision::Ask => 2,
        }
    });
    names
}

/// Whether this is where the run's programs find their name server.
pub fn is_name_server(wanted: SocketAddr, facts: &dyn Facts) -> bool {
    let is_wanted = |words: &Vec<String>| matches!(&words[..], [key, address, ..] if key == "nameserver" && address.parse() == Ok(wanted.ip()));
    wanted.port() == DNS_PORT && lines_of(b"/etc/resolv.conf", facts).iter().any(is_wanted)
}

/// Whether a resolver has only added a search domain to the name that was meant, and will try that next.
fn is_guess(name: &str, policy: &Policy, facts: &dyn Facts) -> bool {
    let lines = lines_of(b"/etc/resolv.conf", facts)
        .into_iter()
        .filter(|words| {
            words
                .first()
                .is_some_and(|word| word == "search" || word == "domain")
        });
    let mut meant = lines
        .flat_map(|words| words.into_iter().skip(1))
        .filter_map(|domain| name.strip_suffix(&format!(".{}", domain.trim_end_matches('.'))));
    meant.any(|meant| policy.names_host(meant) || (meant.contains('.') && !policy.names_host(name)))
}

impl Table {
    fn add(&mut self, name: String) -> u32 {
        let place = self.list.len() as u32;
        self.list.push(name.clone());
        *self.places.entry(name).or_insert(place)
    }
}

pub struct Names {
    approvals: &'static Approvals,
    notes: &'static Notes,
    table: Mutex<Table>,
}

impl Names {
    pub fn new(approvals: &'static Approvals, notes: &'static Notes) -> io::Result<Self> {
        let mut table = Table::default();
        for Named(name) in notes.read()? {
            table.add(name);
        }
        Ok(Self {
            approvals,
            notes,
            table: table.into(),
        })
    }

    /// The name that this address stands for.
    pub fn behind(&self, address: IpAddr) -> Option<String> {
        let place = match address {
            IpAddr::V4(address) => address.to_bits().checked_sub(FIRST_V4)?.into(),
            IpAddr::V6(address) => address.to_bits().checked_sub(FIRST_V6)?,
        };
        lock(&self.table)
            .list
            .get(usize::try_from(place).ok()?)
            .cloned()
    }

    fn place_of(&self, name: String) -> Option<u32> {
        let mut table = lock(&self.table);
        if let Some(place) = table.places.get(&name) {
            return Some(*place);
        }
        if is_guess(
            &name,
            &self.approvals.rules.policy(),
            self.approvals.view.facts(),
        ) {
            return None;
        }
        if table.list.len() >= MAX_NAMES {
            if !std::mem::replace(&mut table.is_full, true) {
                Limit::Names.explain(
                    self.approvals,
                    format!("looking up {name}, and each new name after it"),
                    None,
                );
            }
            return None;
        }
        self.notes.add(&Named(name.clone())).ok()?;
        Some(table.add(name))
    }
}

impl warden_proxy_client::Names for Names {
    fn may_forward(&self, name: &str) -> bool {
        self.approvals.rules.policy().may_look_up(name)
    }

    fn look_up(&self, name: &str) -> Option<(Ipv4Addr, Ipv6Addr)> {
        if name == LOCALHOST || name.ends_with(".localhost") {
            return Some((Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST));
        }
        let name = canonical(name).filter(|host| host == name && !host.ends_with(".invalid"))?;
        let place = self.place_of(name)?;
        Some((
            Ipv4Addr::from_bits(FIRST_V4 + place),
            Ipv6Addr::from_bits(FIRST_V6 + u128::from(place)),
        ))
    }
}
