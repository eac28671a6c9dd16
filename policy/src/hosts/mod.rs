//! The rules for hosts, as compiled from the `[network]` tables.

mod forges;
mod graphql;
mod names;
mod verdicts;

pub use self::forges::{FORGE_PLACEHOLDER, PUBLIC_FORGE, forge_login_file};
pub use self::names::{Endpoint, HostPattern, LOCALHOST, canonical, is_loopback, name_of};

use crate::format::{Error, Network, Text};
use crate::lists::{Reading, split};
use crate::origin::Origin;
use crate::requests::RequestPattern;
use crate::sockets::is_socket;

/// How much of a connection the rules need to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Passage {
    /// Any protocol.
    Opaque,
    /// HTTP or TLS, with any request.
    Web,
    /// Each request is judged, so TLS is opened.
    Inspected,
    /// Any protocol, but HTTP is read, since a request may carry a secret's placeholder. Only a gate chooses this.
    Watched,
}

struct HostList {
    hosts: Vec<(HostPattern, Origin)>,
    exceptions: Vec<HostPattern>,
    muted: bool,
}

struct HostGrant {
    host: HostPattern,
    exceptions: Vec<HostPattern>,
    origin: Origin,
    passage: Passage,
    requests: Vec<(RequestPattern, Origin)>,
}

struct DeniedRequest {
    host: HostPattern,
    request: RequestPattern,
    exceptions: Vec<RequestPattern>,
    origin: Origin,
}

#[derive(Default)]
pub struct HostRules {
    refused: Vec<HostList>,
    granted: Vec<HostGrant>,
    denied_requests: Vec<DeniedRequest>,
}

impl HostRules {
    pub fn add(&mut self, network: &Network, reading: &Reading<'_>) -> Result<(), Error> {
        let error =
            |origin: Origin| move |cause: String| Error::at(reading.source, origin.offset, cause);
        let host_of = |text: &Text| {
            HostPattern::parse(text.get_ref().trim_start_matches('!'))
                .map_err(error(reading.origin.at(text)))
        };
        let hosts_of =
            |list: Vec<&Text>| list.into_iter().map(host_of).collect::<Result<Vec<_>, _>>();
        for (written, muted) in [(&network.deny, false), (&network.mute, true)] {
            let (exceptions, entries) = split(written.iter().filter(|text| !is_socket(text)));
            let hosts = entries
                .into_iter()
                .map(|text| Ok((host_of(text)?, reading.origin.at(text))));
            self.refused.push(HostList {
                hosts: hosts.collect::<Result<_, _>>()?,
                exceptions: hosts_of(exceptions)?,
                muted,
            });
        }
        let (exceptions, entries) = split(&network.tcp);
        let (exceptions, mut granted) = (hosts_of(exceptions)?, Vec::new());
        for text in entries {
            let (host, origin, exceptions) =
                (host_of(text)?, reading.origin.at(text), exceptions.clone());
            granted.push(HostGrant {
                host,
                exceptions,
                origin,
                passage: Passage::Opaque,
                requests: Vec::new(),
            });
        }
        for http in &network.http {
            let (origin, rule) = (reading.origin.at(http), http.get_ref());
            let host = HostPattern::parse(&rule.host).map_err(error(origin))?;
            let parse = |text: &Text| {
                RequestPattern::parse(text.get_ref().trim_start_matches('!'))
                    .map_err(error(reading.origin.at(text)))
            };
            let ((excepted, listed), (spared, denied)) =
                (split(rule.requests.iter().flatten()), split(&rule.deny));
            let spared = spared
                .into_iter()
                .map(parse)
                .collect::<Result<Vec<_>, _>>()?;
            for (texts, exceptions) in [(denied, spared), (excepted, Vec::new())] {
                for text in texts {
                    let (request, origin) = (parse(text)?, reading.origin.at(text));
                    request.validate_as_deny().map_err(error(origin))?;
                    let (host, exceptions) = (host.clone(), exceptions.clone());
                    self.denied_requests.push(DeniedRequest {
                        host,
                        request,
                        exceptions,
                        origin,
                    });
                }
            }
            let requests: Vec<_> = listed
                .into_iter()
                .map(|text| Ok((parse(text)?, reading.origin.at(text))))
                .collect::<Result<_, _>>()?;
            let is_whole = rule.requests.is_none()
                || requests.iter().any(|(request, _)| request.is_everything());
            granted.push(HostGrant {
                host,
                exceptions: Vec::new(),
                origin,
                passage: if is_whole {
                    Passage::Web
                } else {
                    Passage::Inspected
                },
                requests,
            });
        }
        self.granted
            .extend(granted.into_iter().filter(|_| reading.source.trusted));
        Ok(())
    }
}
