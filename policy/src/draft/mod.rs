//! From what a run in learn mode needed to the grants that a policy lacks.

mod commands;
mod files;
mod need;
mod past;
mod report;

use std::collections::HashSet;

use warden_protocol::{AllowRule, Context, Decision, Layer, Source};

use self::files::Files;
pub use self::need::{Lesson, Need, Use};
pub use self::report::{Denial, Unused};
use crate::edit::Editor;
use crate::hosts::{Endpoint, LOCALHOST};
use crate::paths::{self, PathPattern};
use crate::{Facts, Policy, Verdict, requests};

const NARROW: &str = "no request was seen: narrow this to the ones that it needs";
const BEHIND_NAME: &str = "a name in this file leads to this private address";
const ROUNDS: u8 = 3;

/// A grant, with the comment to put beside it.
pub type Entry = (AllowRule, Option<&'static str>);

pub struct Proposal {
    pub entries: Vec<Entry>,
    /// Hosts with their ports that are offered behind a `#`, each with why.
    pub suggestions: Vec<(String, &'static str)>,
    /// The policy with the entries in it.
    outcome: Policy,
}

impl Need {
    /// The grants of one round may leave nothing to do in the next: a write includes reading, and both include listing.
    fn round(&self) -> u8 {
        match self {
            Self::File(_, Use::List) => 2,
            Self::File(_, Use::Read | Use::Run)
            | Self::Address(..)
            | Self::Connect(_)
            | Self::Command { .. } => 1,
            _ => 0,
        }
    }
}

fn is_bare(to: &Endpoint) -> bool {
    to.is_address() && to.host != LOCALHOST
}

/// Anything else in a name could be read as a wildcard.
fn is_plain(to: &Endpoint) -> bool {
    to.is_address()
        || to
            .host
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// The text of a policy with these entries and nothing else.
fn fragment(entries: &[Entry]) -> Result<String, String> {
    let mut editor = Editor::open("")?;
    entries
        .iter()
        .try_for_each(|(grant, _)| editor.add(grant, None))
        .map(|()| editor.text())
}

impl Policy {
    /// Whether a grant in the workspace's file is the right answer. What a rule refuses is never drafted.
    fn is_draftable(&self, verdict: &Verdict) -> bool {
        let is_only_reported = matches!(verdict.subject, crate::Subject::Other { .. });
        (verdict.decision == Decision::Ask || (verdict.layer().is_none() && !is_only_reported))
            && !verdict.muted
            && !self.locked
            && verdict.layer() != Some(Layer::Workspace)
    }

    fn entry(&self, need: &Need, opaque: &HashSet<&Endpoint>, facts: &dyn Facts) -> Option<Entry> {
        let http = |to: &Endpoint, request: String| AllowRule::Http {
            host: to.to_string(),
            request: Some(request),
        };
        Some(match need {
            _ if need
                .endpoint()
                .is_some_and(|to| is_bare(to) || !is_plain(to)) =>
            {
                return None;
            }
            Need::Opaque(to) | Need::Uninspectable(to, _) => (AllowRule::Tcp(to.with_port()), None),
            Need::Request(to, ..) if opaque.contains(to) => return None,
            Need::Request(to, method, path) if warden_protocol::mask::masked(path) == *path => {
                (http(to, requests::exact(method, path)), None)
            }
            Need::Connect(to) => (http(to, "* /**".into()), Some(NARROW)),
            Need::Address(to, address) if self.host(to, facts).0.is_allowed() => (
                AllowRule::Tcp(to.at(*address).with_port()),
                Some(BEHIND_NAME),
            ),
            Need::Socket(path) => (
                AllowRule::Socket(paths::portable(path, &self.context)?),
                None,
            ),
            Need::Command {
                words,
                folder,
                is_unlisted,
                ..
            } => (self.command_grant(words, folder, *is_unlisted)?, None),
            Need::Trace => (AllowRule::Trace, None),
            _ => return None,
        })
    }

    fn suggestion(&self, need: &Need, facts: &dyn Facts) -> Option<(String, &'static str)> {
        let Need::Connect(to) = need else { return None };
        let verdict = self
            .objection(need, facts)
            .filter(|_| is_plain(to) && !self.locked)?;
        match verdict.muted {
            true if verdict.layer() != Some(Layer::System) => {
                Some((to.with_port(), "a muted host; delete the # to allow it"))
            }
            false if is_bare(to) && self.is_draftable(&verdict) => {
                Some((to.with_port(), "a bare address; delete the # to allow it"))
            }
            _ => None,
        }
    }
}

/// The grants that `sources` lack for `lessons`. The `vetoed` ones count as present, and nothing is widened over them.
pub fn propose(
    sources: &[Source],
    context: &Context,
    lessons: &[Lesson],
    vetoed: &[Entry],
    facts: &dyn Facts,
) -> Result<Proposal, String> {
    let compile = |entries: &[Entry]| {
        let drafted = Source::new(
            Layer::Workspace,
            "the draft",
            fragment(&[vetoed, entries].concat())?,
        );
        Policy::compile(&[sources, &[drafted]].concat(), context.clone(), facts)
            .map_err(|error| error.to_string())
    };
    let needs = || lessons.iter().map(|lesson| &lesson.need);
    let (mut uses, mut opaque, mut requested) = (HashSet::new(), HashSet::new(), HashSet::new());
    for need in needs() {
        match need {
            Need::File(path, used) => _ = uses.insert((path.as_slice(), *used)),
            Need::Opaque(to) | Need::Uninspectable(to, _) => _ = opaque.insert(to),
            Need::Request(to, ..) => _ = requested.insert(to),
            _ => {}
        }
    }
    let vetoed_paths = vetoed.iter().filter_map(|(grant, _)| match grant {
        AllowRule::Read(written) | AllowRule::Write(written) => {
            PathPattern::expand(written, context).ok()
        }
        _ => None,
    });
    let vetoed_paths: Vec<_> = vetoed_paths.flatten().map(|pattern| pattern.base).collect();
    let (mut entries, mut seen, mut policy) = (Vec::new(), HashSet::new(), compile(&[])?);
    for round in 0..ROUNDS {
        // A host whose requests could not be drafted must not be granted whole instead.
        let is_due = |need: &&Need| {
            need.round() == round && !matches!(need, Need::Connect(to) if requested.contains(to))
        };
        let objected = needs()
            .filter(is_due)
            .filter_map(|need| Some((need, policy.objection(need, facts)?)));
        let missing: Vec<_> = objected
            .filter(|(_, verdict)| policy.is_draftable(verdict))
            .collect();
        let paths: Vec<_> = missing
            .iter()
            .filter_map(|(need, verdict)| match need {
                Need::File(path, used) => Some((path, *used, verdict)),
                _ => None,
            })
            .collect();
        let files = Files {
            policy: &policy,
            uses: &uses,
            vetoed: vetoed_paths.clone(),
        }
        .grants(&paths);
        let others = missing
            .iter()
            .filter_map(|(need, _)| policy.entry(need, &opaque, facts));
        let before = entries.len();
        entries.extend(
            files
                .into_iter()
                .map(|grant| (grant, None))
                .chain(others)
                .filter(|(grant, _)| seen.insert(grant.clone())),
        );
        if entries.len() > before {
            policy = compile(&entries)?;
        }
    }
    Ok(Proposal {
        suggestions: needs()
            .filter_map(|need| policy.suggestion(need, facts))
            .collect(),
        entries,
        outcome: policy,
    })
}
