//! Which hosts may be reached, and what may be asked of them.

use std::net::IpAddr;

use url::{Host, Url};
use warden_protocol::{Decision, Grant, Kind, Layer, Risk, text};

use crate::format::{Error, Network, Text};
use crate::lists::Reading;
use crate::policy::Origin;
use crate::requests::{self, RequestPattern};
use crate::sockets::is_socket;
use crate::{Facts, Policy, Verdict, glob};

/// The rule in a verdict that allows a toolchain's download.
pub const REGISTRY: &str = "toolchain settings";
pub const LOCALHOST: &str = "localhost";

/// A host in its one spelling, and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// How much of a connection the rules need to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// Any protocol.
    Opaque,
    /// HTTP or TLS, with any request.
    Web,
    /// Each request is judged, so TLS is opened.
    Inspected,
}

/// `name`, `*.name` or an address, with or without `:port`.
#[derive(Clone, Debug)]
pub struct HostPattern {
    name: String,
    pub port: Option<u16>,
}

/// One spelling for each host: lower case, no final dot, and addresses in their usual form.
pub fn canonical(written: &str) -> Option<String> {
    Some(
        match written
            .parse()
            .map(|address| Ok(Host::Ipv6(address)))
            .unwrap_or_else(|_| Host::parse(written))
            .ok()?
        {
            Host::Domain(name) => name.trim_end_matches('.').to_lowercase(),
            Host::Ipv4(address) => name_of(address.into()),
            Host::Ipv6(address) => name_of(address.into()),
        },
    )
}

pub fn name_of(address: IpAddr) -> String {
    let address = address.to_canonical();
    let is_this_machine =
        address.is_unspecified() || ["127.0.0.1", "::1"].contains(&address.to_string().as_str());
    if is_this_machine { LOCALHOST.into() } else { address.to_string() }
}

/// Whether an address leads to this machine or its own networks.
fn is_inward(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_private()
                || address.is_link_local()
                || matches!(address.octets(), [0 | 127 | 224.., ..] | [100, 64..128, ..])
        }
        IpAddr::V6(address) => match address.segments() {
            [0x64, 0xff9b, ..] => is_inward(std::net::Ipv4Addr::from_bits(address.to_bits() as u32).into()),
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
        if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() }
    }

    pub fn with_port(&self) -> String {
        format!("{}:{}", self.name(), self.port)
    }

    /// The same port, at an address that the name leads to.
    pub(crate) fn at(&self, address: IpAddr) -> Self {
        Self { host: name_of(address), port: self.port }
    }

    fn of_url(written: &str) -> Option<(Self, Url)> {
        let url =
            Url::parse(&if written.contains("://") { written.into() } else { format!("https://{written}") })
                .ok()?;
        Some((
            Self { host: canonical(url.host_str()?)?, port: url.port_or_known_default().unwrap_or(0) },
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

impl HostPattern {
    pub fn parse(written: &str) -> Result<Self, String> {
        let written = written.trim();
        if written.contains('/') {
            return Err(format!(
                "`{written}` is not a host; write it as name or name:port, with no scheme or path"
            ));
        }
        let (name, port) = match written.rsplit_once(':').filter(|_| !written.ends_with(']')) {
            Some((name, "*")) => (name, None),
            Some((name, port)) => (name, Some(port.parse().map_err(|_| format!("`{port}` is not a port"))?)),
            None => (written, None),
        };
        let name = match name.contains('*') {
            true => name
                .strip_prefix('[')
                .and_then(|inner| inner.strip_suffix(']'))
                .unwrap_or(name)
                .to_lowercase(),
            false => canonical(name).ok_or_else(|| format!("`{name}` is not a host"))?,
        };
        Ok(Self { name, port })
    }

    pub fn matches(&self, Endpoint { host, port }: &Endpoint) -> bool {
        self.port.is_none_or(|own| own == *port) && glob::matches_word(self.name.as_bytes(), host.as_bytes())
    }

    /// Whether it is about this very address, and not about all that a wildcard happens to match.
    fn is_aimed_at(&self, address: &Endpoint) -> bool {
        self.matches(address) && !self.name.starts_with('*')
    }
}

#[derive(Default)]
struct HostList {
    hosts: Vec<(HostPattern, Origin)>,
    exceptions: Vec<HostPattern>,
    muted: bool,
}

struct HostGrant {
    host: HostPattern,
    origin: Origin,
    passage: Passage,
    requests: Vec<(RequestPattern, Origin)>,
}

#[derive(Default)]
pub struct HostRules {
    refused: Vec<HostList>,
    granted: Vec<HostGrant>,
    denied_requests: Vec<(HostPattern, RequestPattern, Origin)>,
}

impl HostRules {
    pub fn add(&mut self, network: &Network, reading: &Reading<'_>) -> Result<(), Error> {
        let error = |origin: Origin| move |cause: String| Error::at(reading.source, origin.offset, cause);
        for (written, muted) in [(&network.deny, false), (&network.mute, true)] {
            let mut list = HostList { muted, ..HostList::default() };
            for text in written.iter().filter(|text| !is_socket(text)) {
                let (origin, exception) = (reading.origin.at(text), text.get_ref().strip_prefix('!'));
                let host = HostPattern::parse(exception.unwrap_or(text.get_ref())).map_err(error(origin))?;
                if exception.is_some() { list.exceptions.push(host) } else { list.hosts.push((host, origin)) }
            }
            self.refused.push(list);
        }
        let mut granted = Vec::new();
        for text in &network.tcp {
            let origin = reading.origin.at(text);
            let host = HostPattern::parse(text.get_ref()).map_err(error(origin))?;
            granted.push(HostGrant { host, origin, passage: Passage::Opaque, requests: Vec::new() });
        }
        for http in &network.http {
            let (origin, rule) = (reading.origin.at(http), http.get_ref());
            let host = HostPattern::parse(&rule.host).map_err(error(origin))?;
            let parse = |text: &Text| {
                RequestPattern::parse(text.get_ref().trim_start_matches('!'))
                    .map_err(error(reading.origin.at(text)))
            };
            let (excepted, listed): (Vec<_>, Vec<_>) =
                rule.requests.iter().flatten().partition(|text| text.get_ref().starts_with('!'));
            for denied in rule.deny.iter().chain(excepted) {
                self.denied_requests.push((host.clone(), parse(denied)?, reading.origin.at(denied)));
            }
            let requests: Vec<_> = listed
                .into_iter()
                .map(|text| Ok((parse(text)?, reading.origin.at(text))))
                .collect::<Result<_, _>>()?;
            let is_whole =
                rule.requests.is_none() || requests.iter().any(|(request, _)| request.is_everything());
            granted.push(HostGrant {
                host,
                origin,
                passage: if is_whole { Passage::Web } else { Passage::Inspected },
                requests,
            });
        }
        self.granted.extend(granted.into_iter().filter(|_| reading.source.trusted));
        Ok(())
    }
}

fn verdict(decision: Decision, subject: impl Into<String>, reason: &str) -> Verdict {
    Verdict::new(decision, Kind::Network, subject, reason)
}

impl Policy {
    fn host_grants<'a>(&'a self, to: &'a Endpoint) -> impl Iterator<Item = &'a HostGrant> {
        self.hosts.granted.iter().filter(|grant| grant.host.matches(to) && self.may_grant(grant.origin))
    }

    fn refusal(&self, to: &Endpoint, subject: &str) -> Option<Verdict> {
        self.refusal_among(to, subject, |_| true)
    }

    fn refusal_among(
        &self,
        to: &Endpoint,
        subject: &str,
        counts: fn(&HostPattern) -> bool,
    ) -> Option<Verdict> {
        // A grant of this very name lifts what is built in, and a mute that is not the system's.
        let is_lifted = |origin: &Origin, muted: bool| {
            let lifts = |grant: &HostGrant| {
                origin.layer == Layer::Builtin
                    || (muted && origin.layer > Layer::System && grant.origin.layer >= origin.layer)
            };
            self.host_grants(to).any(|grant| grant.host.name == to.host && lifts(grant))
        };
        let lists =
            self.hosts.refused.iter().filter(|list| !list.exceptions.iter().any(|but| but.matches(to)));
        let found = lists.filter_map(|list| {
            let (_, origin) = list
                .hosts
                .iter()
                .find(|(host, origin)| counts(host) && host.matches(to) && !is_lifted(origin, list.muted))?;
            Some((list.muted, *origin))
        });
        let (muted, origin) =
            found.min_by_key(|(muted, origin)| (origin.layer != Layer::System, *muted, origin.rank()))?;
        let reason = match (muted, origin.layer) {
            (true, _) => "the policy mutes this host",
            (false, Layer::Builtin) => "it is a link-local or cloud metadata address",
            (false, _) => "the policy denies this host",
        };
        Some(self.ruled(Verdict { muted, ..verdict(Decision::Deny, subject, reason) }, origin))
    }

    /// The grants that let a connection, or this request on it, go ahead.
    pub(crate) fn grants_for(&self, to: &Endpoint, request: Option<(&str, &str)>) -> Vec<Origin> {
        let mut found = Vec::new();
        for grant in self.host_grants(to) {
            let fits = |(pattern, _): &&(RequestPattern, Origin)| {
                request.is_none_or(|(method, path)| pattern.matches(method, path))
            };
            let is_whole = grant.passage != Passage::Inspected;
            found.extend(
                grant
                    .requests
                    .iter()
                    .filter(|_| is_whole || request.is_some())
                    .filter(fits)
                    .map(|(_, origin)| *origin),
            );
            found.push(grant.origin);
        }
        found
    }

    /// The hosts that the workspace's layer grants with no look at their requests.
    pub fn whole_hosts(&self) -> Vec<String> {
        let whole =
            self.hosts.granted.iter().filter(|grant| {
                grant.origin.layer == Layer::Workspace && grant.passage != Passage::Inspected
            });
        let written = |HostPattern { name, port }: &HostPattern| {
            let name = if name.contains(':') { format!("[{name}]") } else { name.clone() };
            format!("{name}:{}", port.map_or("*".into(), |port| port.to_string()))
        };
        whole.map(|grant| written(&grant.host)).collect()
    }

    /// The verdict that allows a download with no rule: this method and path, or else any.
    fn download(
        &self,
        to: &Endpoint,
        request: Option<(&str, &str)>,
        subject: &str,
        facts: &dyn Facts,
    ) -> Option<Verdict> {
        let here = |url: &String| {
            let (_, url) = Endpoint::of_url(url)
                .filter(|(place, url)| place == to && url.scheme().starts_with("http"))?;
            Some(url)
        };
        let top = |url: &Url| url.path().trim_end_matches('/').trim_end_matches(".git").to_owned();
        let is_of_remote = |url: Url| {
            request.is_none_or(|(method, path)| match path.strip_prefix(&top(&url)) {
                Some("" | "/" | ".git") => method == "GET" && url.scheme() == "https",
                rest => rest.is_some_and(|rest| requests::is_git_fetch(method, rest)),
            })
        };
        let is_of_registry = |url: Url| {
            request.is_none_or(|(method, path)| requests::is_download(method, path.strip_prefix(&top(&url))))
        };
        let allowed = |reason| verdict(Decision::Allow, subject, reason);
        match () {
            _ if self.allowlist.is_some() => None,
            _ if self.context.git_remotes.iter().filter_map(here).any(is_of_remote) => {
                Some(allowed("it is a download from one of the repository's own remotes"))
            }
            _ => facts.registries(self).iter().filter_map(here).any(is_of_registry).then(|| Verdict {
                rule: REGISTRY.into(),
                ..allowed("it is a download from a toolchain's registry")
            }),
        }
    }

    fn unlisted(&self, to: &Endpoint, subject: String, reason: &str, is_opaque: bool) -> Verdict {
        let grant = if is_opaque {
            Grant::Tcp(to.with_port())
        } else {
            Grant::Http { host: to.to_string(), request: None }
        };
        self.unmatched(verdict(Decision::Ask, subject, reason), Some(grant))
    }

    /// Whether any rule is about this host.
    pub fn names_host(&self, host: &str) -> bool {
        let hosts = self
            .hosts
            .granted
            .iter()
            .map(|grant| &grant.host)
            .chain(self.hosts.refused.iter().flat_map(|list| list.hosts.iter().map(|(host, _)| host)));
        hosts.into_iter().any(|pattern| glob::matches_word(pattern.name.as_bytes(), host.as_bytes()))
    }

    pub fn has_denied_requests(&self, to: &Endpoint) -> bool {
        self.hosts.denied_requests.iter().any(|(host, ..)| host.matches(to))
    }

    /// The verdict on connecting, and how closely what follows has to be watched.
    pub fn host(&self, to: &Endpoint, facts: &dyn Facts) -> (Verdict, Passage) {
        let subject = format!("reaching {to}");
        let (verdict, passage) = match (
            self.refusal(to, &subject),
            self.host_grants(to).min_by_key(|grant| grant.passage as u8),
        ) {
            (Some(refusal), _) => (refusal, Passage::Inspected),
            (_, Some(grant)) => (
                self.ruled(verdict(Decision::Allow, subject, "the policy allows it"), grant.origin),
                grant.passage,
            ),
            _ => match self.download(to, None, &subject, facts) {
                Some(verdict) => (verdict, Passage::Inspected),
                None => {
                    (self.unlisted(to, subject, "no rule allows this host", !to.is_web()), Passage::Opaque)
                }
            },
        };
        (verdict, if self.has_denied_requests(to) { Passage::Inspected } else { passage })
    }

    /// Whether the rules for this URL's host list its requests, so that each is judged as it is sent.
    pub(crate) fn inspects(&self, url: &str) -> bool {
        let loosest = |to: Endpoint| self.host_grants(&to).map(|grant| grant.passage as u8).min();
        Endpoint::of_url(url).and_then(|(to, _)| loosest(to)) == Some(Passage::Inspected as u8)
    }

    /// The verdict on a protocol that is neither HTTP nor TLS, where only those are allowed.
    pub fn opaque(&self, to: &Endpoint) -> Verdict {
        let subject = format!("reaching {to} by another protocol than HTTP");
        match self.hosts.denied_requests.iter().find(|(host, ..)| host.matches(to)) {
            Some((.., origin)) => self.ruled(
                verdict(Decision::Deny, subject, "the policy denies some requests here, so it must see them"),
                *origin,
            ),
            None => self.unlisted(to, subject, "the rules for this host allow only HTTP", true),
        }
    }

    /// The verdict on where an allowed name has turned out to lead.
    pub fn address(&self, to: &Endpoint, address: IpAddr, facts: &dyn Facts) -> Verdict {
        let found = to.at(address);
        let subject = format!("reaching {to} at {address}");
        let has_own_rule = || self.host_grants(&found).any(|grant| grant.host.is_aimed_at(&found));
        // The owner has set these up by name, and wherever they lead only downloads are allowed.
        let is_source =
            || self.host_grants(to).next().is_none() && self.download(to, None, "", facts).is_some();
        // A name that is excepted from `*` has to lead somewhere.
        self.refusal_among(&found, &subject, |host| host.name != "*").unwrap_or_else(|| {
            match to.is_address() || !is_inward(address) || has_own_rule() || is_source() {
                true => verdict(Decision::Allow, subject, "the address needs no rule of its own, or has one"),
                false => Verdict {
                    risk: Risk::High,
                    ..self.unlisted(
                        &found,
                        subject,
                        "the name leads to a local or private address, which needs a rule of its own",
                        true,
                    )
                },
            }
        })
    }

    /// The verdict on one request. `path` must be normalised.
    pub fn request(&self, to: &Endpoint, method: &str, path: &str, facts: &dyn Facts) -> Verdict {
        let subject = format!("{method} {to}{}", text::shortened(text::visible(path), 1024));
        let mut denied = self.hosts.denied_requests.iter();
        let denied = denied.find(|(host, request, _)| host.matches(to) && request.may_match(method, path));
        let denied = denied.map(|(.., origin)| {
            self.ruled(verdict(Decision::Deny, &subject, "the policy denies this request"), *origin)
        });
        let refusals = self.refusal(to, &subject).into_iter().chain(denied);
        if let Some(refusal) = refusals.min_by_key(|refusal| refusal.layer != Some(Layer::System)) {
            return refusal;
        }
        let allows = |grant: &&HostGrant| {
            grant.passage != Passage::Inspected
                || grant.requests.iter().any(|(request, _)| request.matches(method, path))
        };
        if let Some(grant) = self.host_grants(to).filter(allows).last() {
            return self.ruled(verdict(Decision::Allow, subject, "the policy allows it"), grant.origin);
        }
        match self.download(to, Some((method, path)), &subject, facts) {
            Some(verdict) => verdict,
            None if self.host_grants(to).next().is_some() || self.download(to, None, "", facts).is_some() => {
                let request = Some(requests::exact(method, path));
                self.unmatched(
                    verdict(Decision::Ask, subject, "no rule for this host allows this request"),
                    Some(Grant::Http { host: to.to_string(), request }),
                )
            }
            None => self.unlisted(to, format!("reaching {to}"), "no rule allows this host", !to.is_web()),
        }
    }

    /// The verdict on fetching `written` with GET.
    pub fn url(&self, written: &str, facts: &dyn Facts) -> Verdict {
        let refused =
            |reason: &str| verdict(Decision::Deny, text::shortened(text::visible(written), 200), reason);
        let Some((to, url)) = Endpoint::of_url(written.trim()) else {
            return refused("it is not a URL with a host");
        };
        match (["http", "https", "ws", "wss"].contains(&url.scheme()), self.host(&to, facts)) {
            (true, _) => requests::normalised(url.path())
                .map_or_else(refused, |path| self.request(&to, "GET", &path, facts)),
            (false, (verdict, passage)) if verdict.is_allowed() && passage != Passage::Opaque => {
                self.opaque(&to)
            }
            (false, (verdict, _)) => verdict,
        }
    }
}
