//! Which hosts, requests and Unix sockets may be reached.

use std::net::IpAddr;

use bstr::ByteSlice;
use url::{Host, Url};
use warden_protocol::{Decision, Grant, Kind, Layer, Risk, places, text};

use crate::files::standing;
use crate::format::{Error, Network, Text};
use crate::lists::{Entry, Lists, Reading};
use crate::policy::Origin;
use crate::{Facts, Policy, Verdict, glob, paths};

/// `name`, `*.name` or an address, with or without `:port`.
#[derive(Clone, Debug)]
struct HostPattern {
    name: String,
    port: Option<u16>,
    origin: Origin,
}

/// One spelling for each host: lower case, no final dot, and addresses in their usual form.
fn canonical(host: &Host<impl AsRef<str>>) -> String {
    let address = match host {
        Host::Domain(name) => return name.as_ref().trim_end_matches('.').to_lowercase(),
        Host::Ipv4(address) => IpAddr::V4(*address),
        Host::Ipv6(address) => address.to_canonical(),
    };
    let is_this_machine =
        address.is_unspecified() || ["127.0.0.1", "::1"].contains(&address.to_string().as_str());
    if is_this_machine { "localhost".into() } else { address.to_string() }
}

impl HostPattern {
    fn parse(written: &str, origin: Origin) -> Result<Self, String> {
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
            false => {
                canonical(&Host::parse(name).map_err(|error| format!("`{name}` is not a host: {error}"))?)
            }
        };
        Ok(Self { name, port, origin })
    }

    fn matches(&self, host: &str, port: Option<u16>) -> bool {
        glob::matches_word(self.name.as_bytes(), host.as_bytes())
            && (self.port.is_none() || self.port == port)
    }
}

#[derive(Default)]
struct HostList {
    hosts: Vec<HostPattern>,
    exceptions: Vec<HostPattern>,
    muted: bool,
}

/// A method and a path, each a glob.
type RequestPattern = (String, String);

#[derive(Default)]
pub struct NetworkRules {
    refused: Vec<HostList>,
    /// Each host with the requests that it allows. `None` allows everything.
    granted: Vec<(HostPattern, Option<Vec<RequestPattern>>)>,
    sockets: Lists,
    denied_sockets: Lists,
    muted_sockets: Lists,
}

fn is_socket(written: &&Text) -> bool {
    let written = written.get_ref().trim_start_matches('!');
    written.starts_with(['/', '~', '$', '@']) || written.starts_with("**/")
}

fn request(written: &str) -> Result<RequestPattern, String> {
    match written.split_whitespace().collect::<Vec<_>>()[..] {
        [method, path] if path.starts_with('/') => {
            glob::validate(path.as_bytes()).map(|()| (method.to_uppercase(), path.into()))
        }
        _ => Err(format!("`{written}` is not a request; write a method and a path, such as \"GET /v1/**\"")),
    }
}

impl NetworkRules {
    pub fn add(&mut self, network: &Network, reading: &Reading<'_>) -> Result<(), Error> {
        let host = |written: &str, origin: Origin| {
            HostPattern::parse(written, origin)
                .map_err(|cause| Error::at(reading.source, origin.offset, cause))
        };
        self.sockets.add(&network.sockets, reading, true)?;
        self.denied_sockets.add(network.deny.iter().filter(is_socket), reading, false)?;
        self.muted_sockets.add(network.mute.iter().filter(is_socket), reading, false)?;
        for (written, muted) in [(&network.deny, false), (&network.mute, true)] {
            let mut list = HostList { muted, ..HostList::default() };
            for text in written.iter().filter(|text| !is_socket(text)) {
                match text.get_ref().strip_prefix('!') {
                    Some(exception) => list.exceptions.push(host(exception, reading.origin.at(text))?),
                    None => list.hosts.push(host(text.get_ref(), reading.origin.at(text))?),
                }
            }
            self.refused.push(list);
        }
        let mut granted = Vec::new();
        for text in &network.tcp {
            granted.push((host(text.get_ref(), reading.origin.at(text))?, None));
        }
        for http in &network.http {
            let parse = |text: &Text| {
                request(text.get_ref()).map_err(|cause| Error::at(reading.source, text.span().start, cause))
            };
            let requests =
                http.get_ref().requests.as_ref().map(|list| list.iter().map(parse).collect()).transpose()?;
            granted.push((host(&http.get_ref().host, reading.origin.at(http))?, requests));
        }
        self.granted.extend(granted.into_iter().filter(|_| reading.source.trusted));
        Ok(())
    }
}

fn parse_url(written: &str) -> Option<(Url, String)> {
    let url =
        Url::parse(&if written.contains("://") { written.into() } else { format!("https://{written}") })
            .ok()?;
    // Parsed again, since only the web's own schemes have their addresses normalised.
    let host = canonical(&Host::parse(url.host_str()?).ok()?);
    Some((url, host))
}

impl Policy {
    /// Whether `url` lies within one of the repository's own remotes.
    fn is_remote(&self, url: &Url, host: &str, facts: &dyn Facts) -> bool {
        let shared = self.context.git_folders.as_ref().map(|(_, shared)| shared.clone());
        let git = shared.or_else(|| self.context.workspace.as_ref().map(|top| paths::attach(top, b".git")));
        let config = git.and_then(|git| facts.read(&paths::attach(&git, b"config"))).unwrap_or_default();
        let config = config.to_str_lossy();
        let remotes =
            config.lines().filter_map(|line| line.trim().strip_prefix("url")?.trim_start().strip_prefix('='));
        remotes.filter_map(|remote| parse_url(remote.trim())).any(|(remote, remote_host)| {
            let folder = remote.path().trim_end_matches('/').as_bytes();
            let same_place =
                remote_host == host && remote.port_or_known_default() == url.port_or_known_default();
            same_place && paths::is_within(url.path().as_bytes(), folder)
        })
    }

    /// The verdict on fetching `written` with GET.
    pub fn url(&self, written: &str, facts: &dyn Facts) -> Verdict {
        let Some((url, host)) = parse_url(written.trim()) else {
            let subject = text::shortened(text::visible(written), 200);
            return Verdict::new(Decision::Deny, Kind::Socket, subject, "it is not a URL with a host");
        };
        let port = url.port_or_known_default();
        let verdict =
            |decision, reason: &str| Verdict::new(decision, Kind::Socket, format!("reaching {host}"), reason);
        let allows = |(method, path): &RequestPattern| {
            let whole = path.strip_suffix("/**").is_some_and(|folder| folder == url.path());
            ["GET", "*"].contains(&method.as_str())
                && (whole || glob::matches_path(path.as_bytes(), url.path().as_bytes()))
        };
        let mut grants = self
            .network
            .granted
            .iter()
            .filter(|(pattern, _)| self.may_grant(pattern.origin) && pattern.matches(&host, port));
        let listed = grants.clone().next().is_some();
        let grant =
            grants.rfind(|(_, requests)| requests.as_ref().is_none_or(|list| list.iter().any(allows)));

        let lists = self
            .network
            .refused
            .iter()
            .filter(|list| !list.exceptions.iter().any(|but| but.matches(&host, port)));
        let lifted = |deny: &HostPattern| {
            deny.origin.layer == Layer::Builtin && grant.is_some_and(|(grant, _)| grant.name == host)
        };
        for list in lists {
            if let Some(deny) = list.hosts.iter().find(|deny| deny.matches(&host, port) && !lifted(deny)) {
                let reason = match (list.muted, deny.origin.layer) {
                    (true, _) => "the policy mutes this host",
                    (false, Layer::Builtin) => "it is a link-local or cloud metadata address",
                    (false, _) => "the policy denies this host",
                };
                return self
                    .ruled(Verdict { muted: list.muted, ..verdict(Decision::Deny, reason) }, deny.origin);
            }
        }
        match grant {
            Some((grant, _)) => self.ruled(verdict(Decision::Allow, "the policy allows it"), grant.origin),
            None if self.allowlist.is_none() && self.is_remote(&url, &host, facts) => {
                verdict(Decision::Allow, "it is one of the repository's own remotes")
            }
            None if listed => {
                self.unmatched(verdict(Decision::Ask, "no rule for this host allows this request"), None)
            }
            None => self.unmatched(verdict(Decision::Ask, "no rule allows this host"), None),
        }
    }

    /// The verdict on a Unix socket that the run did not make: a path with no links, or `@name`.
    pub fn socket(&self, path: &[u8]) -> Verdict {
        let verdict = |decision, reason: &str| {
            let subject = format!("connecting to {}", text::visible(path));
            Verdict { risk: Risk::High, ..Verdict::new(decision, Kind::Socket, subject, reason) }
        };
        let sealed = self.context.sealed.iter().any(|place| paths::is_within(path, place));
        if sealed || paths::name(path) == places::SOCKET_NAME.as_bytes() {
            return Verdict {
                rule: "built in".into(),
                ..verdict(Decision::Deny, "it is warden's own approval channel")
            };
        }
        let grant = paths::portable(path, &self.context).map(Grant::Socket);
        let grants: Vec<&Entry> =
            self.network.sockets.matching(path).filter(|grant| self.may_grant(grant.origin)).collect();
        for (lists, muted) in [(&self.network.denied_sockets, false), (&self.network.muted_sockets, true)] {
            if let Some(deny) = standing(lists.covering(path), &grants) {
                let built_in = deny.origin.layer == Layer::Builtin;
                let reason = if built_in && !muted {
                    "this socket is a way out of the guard"
                } else {
                    "the policy refuses this socket"
                };
                let grant = grant.filter(|_| built_in && !self.locked);
                return self.ruled(Verdict { muted, grant, ..verdict(Decision::Deny, reason) }, deny.origin);
            }
        }
        match grants.last() {
            Some(grant) => {
                self.ruled(verdict(Decision::Allow, "the policy allows this socket"), grant.origin)
            }
            None => {
                self.unmatched(verdict(Decision::Ask, "the program behind it runs outside the guard"), grant)
            }
        }
    }
}
