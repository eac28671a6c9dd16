//! The rules for hosts, as compiled from the `[network]` tables.

mod names;
mod verdicts;

pub use self::names::{Endpoint, HostPattern, LOCALHOST, canonical, is_loopback, name_of};
pub use self::verdicts::REGISTRY;
use crate::format::{Error, Network, Text};
use crate::lists::Reading;
use crate::policy::Origin;
use crate::requests::RequestPattern;
use crate::sockets::is_socket;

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
