//! What a past run needed, from the rules that its refusals suggested.

use warden_protocol::AllowRule;

use super::need::{Need, Use};
use crate::command::{self, Judge};
use crate::hosts::Endpoint;
use crate::paths::PathPattern;
use crate::{Facts, Policy, glob};

impl Policy {
    /// `None` for a rule that stands for nothing that a draft could have.
    pub fn need_behind(&self, rule: &AllowRule, facts: &dyn Facts) -> Option<Need> {
        let path = |pattern: &str| {
            Some(
                PathPattern::expand(pattern, &self.context)
                    .ok()?
                    .pop()?
                    .base,
            )
        };
        let endpoint = |host: &str| Some(Endpoint::of_url(&format!("https://{host}/"))?.0);
        Some(match rule {
            AllowRule::Read(pattern) => Need::File(path(pattern)?, Use::Read),
            AllowRule::Write(pattern) => Need::File(path(pattern)?, Use::Change),
            AllowRule::Socket(pattern) => Need::Socket(path(pattern)?),
            AllowRule::Tcp(host) => Need::Opaque(endpoint(host)?),
            AllowRule::Http {
                host,
                request: None,
            } => Need::Connect(endpoint(host)?),
            AllowRule::Http {
                host,
                request: Some(request),
            } => {
                let (method, path) = request.split_once(' ')?;
                let path = String::from_utf8(glob::unescape(path.as_bytes())).ok()?;
                Need::Request(endpoint(host)?, method.into(), path)
            }
            AllowRule::Command {
                pattern, folder, ..
            } => {
                let words = command::words(pattern).ok()?;
                let quoted: Option<Vec<_>> = words
                    .iter()
                    .map(|word| command::quoted(&glob::unescape(word)))
                    .collect();
                let verdicts =
                    Judge::text(self, facts, quoted?.join(" ").as_bytes(), &path(folder)?);
                Need::of_command(
                    verdicts.iter().find(|verdict| !verdict.is_allowed())?,
                    &[],
                    facts,
                )
            }
            AllowRule::Trace => Need::Trace,
            AllowRule::Tool(_) | AllowRule::Container(_) | AllowRule::Unmask { .. } => return None,
        })
    }
}
