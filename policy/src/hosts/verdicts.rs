//! Which hosts may be reached, and what may be asked of them.

use crate::git::remotes::SshAddress;
use std::net::IpAddr;

use url::Url;
use warden_protocol::{AllowRule, Decision, Kind, Layer, Risk, text};

use super::names::is_inward;
use super::{DeniedRequest, Endpoint, HostGrant, HostPattern, Passage};
use crate::origin::Origin;
use crate::requests::{self, RequestPattern};
use crate::{Facts, Policy, Rule, Subject, Verdict, glob};

/// How much of an invalid URL a refusal shows, in bytes.
const MAX_SHOWN_URL: usize = 200;

impl Policy {
    fn host_grants<'a>(&'a self, to: &'a Endpoint) -> impl Iterator<Item = &'a HostGrant> {
        let is_for = |grant: &HostGrant| {
            grant.host.matches(to) && !grant.exceptions.iter().any(|but| but.matches(to))
        };
        self.hosts
            .granted
            .iter()
            .filter(move |grant| is_for(grant) && self.may_grant(grant.origin))
    }

    fn refusal(&self, to: &Endpoint, subject: &Subject) -> Option<Verdict> {
        self.refusal_among(to, subject, |_| true)
    }

    fn refusal_among(
        &self,
        to: &Endpoint,
        subject: &Subject,
        counts: fn(&HostPattern) -> bool,
    ) -> Option<Verdict> {
        // A grant of this very name lifts what is built in, and a mute that is not the system's.
        let is_lifted = |origin: &Origin, muted: bool| {
            let lifts = |grant: &HostGrant| {
                origin.layer == Layer::Builtin
                    || (muted && origin.layer > Layer::System && grant.origin.layer >= origin.layer)
            };
            self.host_grants(to)
                .any(|grant| grant.host.name == to.host && lifts(grant))
        };
        let lists = self
            .hosts
            .refused
            .iter()
            .filter(|list| !list.exceptions.iter().any(|but| but.matches(to)));
        let found = lists.filter_map(|list| {
            let (_, origin) = list.hosts.iter().find(|(host, origin)| {
                counts(host) && host.matches(to) && !is_lifted(origin, list.muted)
            })?;
            Some((list.muted, *origin))
        });
        let (muted, origin) = found
            .min_by_key(|(muted, origin)| (origin.layer != Layer::System, *muted, origin.rank()))?;
        let reason = match (muted, origin.layer) {
            (true, _) => "the policy mutes this host",
            (false, Layer::Builtin) => "it is a link-local or cloud metadata address",
            (false, _) => "the policy denies this host",
        };
        Some(self.ruled(
            Verdict {
                muted,
                ..Verdict::new(Decision::Deny, subject.clone(), reason)
            },
            origin,
        ))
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
        let whole = self.hosts.granted.iter().filter(|grant| {
            grant.origin.layer == Layer::Workspace && grant.passage != Passage::Inspected
        });
        let written = |HostPattern { name, port }: &HostPattern| {
            let name = if name.contains(':') {
                format!("[{name}]")
            } else {
                name.clone()
            };
            format!(
                "{name}:{}",
                port.map_or("*".into(), |port| port.to_string())
            )
        };
        whole.map(|grant| written(&grant.host)).collect()
    }

    /// The verdict that allows a download with no rule: this method and path, or else any.
    fn download(
        &self,
        to: &Endpoint,
        request: Option<(&str, &str)>,
        subject: &Subject,
        facts: &dyn Facts,
    ) -> Option<Verdict> {
        let here = |url: &String| {
            let is_over_ssh = SshAddress::of(url).is_some();
            let (_, url) = Endpoint::of_url(url).filter(|(place, url)| {
                place == to && url.scheme().starts_with("http") && !is_over_ssh
            })?;
            Some(url)
        };
        let top = |url: &Url| {
            url.path()
                .trim_end_matches('/')
                .trim_end_matches(".git")
                .to_owned()
        };
        let is_of_remote = |url: Url| {
            request.is_none_or(|(method, path)| match path.strip_prefix(&top(&url)) {
                Some("" | "/" | ".git") => method == "GET" && url.scheme() == "https",
                rest => rest.is_some_and(|rest| requests::is_git_fetch(method, rest)),
            })
        };
        let is_of_registry = |url: Url| {
            request.is_none_or(|(method, path)| {
                requests::is_download(method, path.strip_prefix(&top(&url)))
            })
        };
        let allowed = |reason| Verdict::new(Decision::Allow, subject.clone(), reason);
        if self.allowlist.is_some() {
            return None;
        }
        if self
            .context
            .git_remotes
            .iter()
            .filter_map(here)
            .any(is_of_remote)
        {
            return Some(allowed(
                "it is a download from one of the repository's own remotes",
            ));
        }
        if self.is_forge_read(to, request) {
            return Some(allowed(
                "it reads about one of the repository's own remotes",
            ));
        }
        if facts
            .registries(self)
            .iter()
            .filter_map(here)
            .any(is_of_registry)
        {
            return Some(
                allowed("it is a download from a toolchain's registry").by(Rule::Registry),
            );
        }
        None
    }

    /// Whether the host is one of the repository's remotes, or a toolchain's registry.
    fn serves_downloads(&self, to: &Endpoint, facts: &dyn Facts) -> bool {
        self.download(to, None, &Subject::Host(to.clone()), facts)
            .is_some()
    }

    fn unlisted(&self, to: &Endpoint, subject: Subject, reason: &str, is_opaque: bool) -> Verdict {
        let grant = if is_opaque {
            AllowRule::Tcp(to.with_port())
        } else {
            AllowRule::Http {
                host: to.with_port(),
                request: None,
            }
        };
        self.unmatched(Verdict::new(Decision::Ask, subject, reason), Some(grant))
    }

    /// Why what this verdict lets a run send may have changed something elsewhere. Downloads and the harness's own API do not count.
    pub fn irreversible_traffic(verdict: &Verdict, passage: Passage) -> Option<&'static str> {
        let counts = match &verdict.rule {
            Rule::Written(citation) => !citation.is_of_harness,
            _ => verdict.decision == Decision::Ask,
        };
        match &verdict.subject {
            _ if !counts => None,
            Subject::Request { method, .. }
                if ["GET", "HEAD", "OPTIONS"].contains(&method.as_str()) =>
            {
                None
            }
            Subject::Request { path, .. } if path.ends_with("/git-upload-pack") => None,
            Subject::Request { .. } => Some("such a request can change something on its server"),
            Subject::Host(_) if passage == Passage::Inspected => None,
            Subject::Host(_) | Subject::OtherProtocol(_) => {
                Some("warden does not read what is sent there")
            }
            _ => None,
        }
    }

    /// Whether any rule is about this host.
    pub fn names_host(&self, host: &str) -> bool {
        let hosts = self.hosts.granted.iter().map(|grant| &grant.host).chain(
            self.hosts
                .refused
                .iter()
                .flat_map(|list| list.hosts.iter().map(|(host, _)| host)),
        );
        hosts
            .into_iter()
            .any(|pattern| glob::matches_word(pattern.name.as_bytes(), host.as_bytes()))
    }

    pub fn has_denied_requests(&self, to: &Endpoint) -> bool {
        self.hosts
            .denied_requests
            .iter()
            .any(|denied| denied.host.matches(to))
    }

    /// The verdict on connecting, and how closely what follows has to be watched.
    pub fn host(&self, to: &Endpoint, facts: &dyn Facts) -> (Verdict, Passage) {
        let subject = Subject::Host(to.clone());
        let (verdict, passage) = match (
            self.refusal(to, &subject),
            self.host_grants(to).min_by_key(|grant| grant.passage as u8),
        ) {
            (Some(refusal), _) => (refusal, Passage::Inspected),
            (_, Some(grant)) => (
                self.ruled(
                    Verdict::new(Decision::Allow, subject, "the policy allows it"),
                    grant.origin,
                ),
                grant.passage,
            ),
            _ => match self.download(to, None, &subject, facts) {
                Some(verdict) => (verdict, Passage::Inspected),
                None => (
                    self.unlisted(to, subject, "no rule allows this host", !to.is_web()),
                    Passage::Opaque,
                ),
            },
        };
        (
            verdict,
            if self.has_denied_requests(to) {
                Passage::Inspected
            } else {
                passage
            },
        )
    }

    /// Whether the rules for this URL's host list its requests, so that each is judged as it is sent.
    pub(crate) fn inspects(&self, url: &str) -> bool {
        let loosest = |to: Endpoint| self.host_grants(&to).map(|grant| grant.passage as u8).min();
        Endpoint::of_url(url).and_then(|(to, _)| loosest(to)) == Some(Passage::Inspected as u8)
    }

    /// The verdict on a protocol that is neither HTTP nor TLS, where only those are allowed.
    pub fn opaque(&self, to: &Endpoint) -> Verdict {
        let subject = Subject::OtherProtocol(to.clone());
        match self
            .hosts
            .denied_requests
            .iter()
            .find(|denied| denied.host.matches(to))
        {
            Some(DeniedRequest { origin, .. }) => self.ruled(
                Verdict::new(
                    Decision::Deny,
                    subject,
                    "the policy denies some requests here, so it must see them",
                ),
                *origin,
            ),
            None => self.unlisted(to, subject, "the rules for this host allow only HTTP", true),
        }
    }

    /// The verdict on where an allowed name has turned out to lead.
    pub fn address(&self, to: &Endpoint, address: IpAddr, facts: &dyn Facts) -> Verdict {
        let found = to.at(address);
        let subject = Subject::Address {
            to: to.clone(),
            address,
        };
        let has_own_rule = || {
            self.host_grants(&found)
                .any(|grant| grant.host.is_aimed_at(&found))
        };
        // The owner has set these up by name, and wherever they lead only downloads are allowed.
        let is_source =
            || self.host_grants(to).next().is_none() && self.serves_downloads(to, facts);
        // A name that is excepted from `*` has to lead somewhere.
        if let Some(refusal) = self.refusal_among(&found, &subject, |host| host.name != "*") {
            return refusal;
        }
        if to.is_address() || !is_inward(address) || has_own_rule() || is_source() {
            return Verdict::new(
                Decision::Allow,
                subject,
                "the address needs no rule of its own, or has one",
            );
        }
        let reason = "the name leads to a local or private address, which needs a rule of its own";
        Verdict {
            risk: Risk::High,
            ..self.unlisted(&found, subject, reason, true)
        }
    }

    pub(super) fn request_rule(&self, to: &Endpoint, method: &str, path: &str) -> AllowRule {
        AllowRule::Http {
            host: to.with_port(),
            request: Some(requests::exact(method, path)),
        }
    }

    /// The rule that lists this very request, and not just its host.
    pub(super) fn rule_listing(&self, to: &Endpoint, method: &str, path: &str) -> Option<Origin> {
        let mut listed = self.host_grants(to).flat_map(|grant| &grant.requests);
        listed
            .find(|(request, _)| request.matches(method, path))
            .map(|(_, origin)| *origin)
    }

    /// The one of these `urls` of repositories that a request is for, and the rest of its path.
    pub fn repository_at<'a>(
        urls: &'a [String],
        to: &Endpoint,
        path: &'a str,
    ) -> Option<(&'a String, &'a str)> {
        urls.iter().find_map(|written| {
            let (_, url) = Endpoint::of_url(written)
                .filter(|(place, _)| place == to && written.starts_with("http"))?;
            let rest =
                path.strip_prefix(url.path().trim_end_matches('/').trim_end_matches(".git"))?;
            let rest = rest.strip_prefix(".git").unwrap_or(rest);
            rest.starts_with('/').then_some((written, rest))
        })
    }

    /// Whether a run may look up more than the addresses of a name, which takes a query to the real resolver.
    pub fn may_look_up(&self, name: &str) -> bool {
        // As in `_mongodb._tcp.HOST`.
        let host = name
            .splitn(3, '.')
            .skip_while(|label| label.starts_with('_') && !label.contains('.'))
            .collect::<Vec<_>>()
            .join(".");
        self.hosts.granted.iter().any(|grant| {
            let to = Endpoint {
                host: host.clone(),
                port: grant.host.port.unwrap_or(443),
            };
            self.host_grants(&to).next().is_some()
                && self.refusal(&to, &Subject::Host(to.clone())).is_none()
        })
    }

    /// The verdict on one request. `path` must be normalised.
    pub fn request(&self, to: &Endpoint, method: &str, path: &str, facts: &dyn Facts) -> Verdict {
        let subject = Subject::Request {
            to: to.clone(),
            method: method.into(),
            path: path.into(),
        };
        let mut denied = self.hosts.denied_requests.iter();
        let denied = denied.find(
            |DeniedRequest {
                 host,
                 request,
                 exceptions,
                 ..
             }| {
                host.matches(to)
                    && request.may_match(method, path)
                    && !exceptions.iter().any(|but| but.matches(method, path))
            },
        );
        let denied = denied.map(|DeniedRequest { origin, .. }| {
            self.ruled(
                Verdict::new(
                    Decision::Deny,
                    subject.clone(),
                    "the policy denies this request",
                ),
                *origin,
            )
        });
        let refusals = self.refusal(to, &subject).into_iter().chain(denied);
        if let Some(refusal) = refusals.min_by_key(|refusal| refusal.layer() != Some(Layer::System))
        {
            return refusal;
        }
        let allows = |grant: &&HostGrant| {
            grant.passage != Passage::Inspected
                || grant
                    .requests
                    .iter()
                    .any(|(request, _)| request.matches(method, path))
        };
        if let Some(grant) = self.host_grants(to).filter(allows).last() {
            return self.ruled(
                Verdict::new(Decision::Allow, subject, "the policy allows it"),
                grant.origin,
            );
        }
        match self.download(to, Some((method, path)), &subject, facts) {
            Some(verdict) => verdict,
            None if self.host_grants(to).next().is_some() || self.serves_downloads(to, facts) => {
                let verdict = Verdict::new(
                    Decision::Ask,
                    subject,
                    "no rule for this host allows this request",
                );
                self.unmatched(verdict, Some(self.request_rule(to, method, path)))
            }
            None => self.unlisted(
                to,
                Subject::Host(to.clone()),
                "no rule allows this host",
                !to.is_web(),
            ),
        }
    }

    /// The verdict on fetching `written` with GET.
    pub fn url(&self, written: &str, facts: &dyn Facts) -> Verdict {
        let refused = |reason: &str| {
            let shown = text::shortened(text::visible(written), MAX_SHOWN_URL);
            Verdict::new(Decision::Deny, Subject::other(Kind::Network, shown), reason)
        };
        let Some((to, url)) = Endpoint::of_url(written.trim()) else {
            return refused("it is not a URL with a host");
        };
        match (
            ["http", "https", "ws", "wss"].contains(&url.scheme()),
            self.host(&to, facts),
        ) {
            (true, _) => requests::normalised(url.path())
                .map_or_else(refused, |path| self.request(&to, "GET", &path, facts)),
            (false, (verdict, passage)) if verdict.is_allowed() && passage != Passage::Opaque => {
                self.opaque(&to)
            }
            (false, (verdict, _)) => verdict,
        }
    }
}
