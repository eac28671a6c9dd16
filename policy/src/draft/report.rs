//! What a draft has to tell: what the policy objected to, what was not drafted, and what was never needed.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use toml::Spanned;
use warden_protocol::{Decision, Layer, text};

use super::{Lesson, Need, Proposal, is_bare};
use crate::format::Text;
use crate::origin::Origin;
use crate::{Facts, Policy, Verdict};

/// How many things are listed as not added for any one reason.
const MAX_ALIKE: usize = 20;

#[derive(Clone, Serialize)]
pub struct Denial {
    pub operation: String,
    pub path: String,
    pub reason: String,
    pub count: u64,
}

#[derive(Serialize)]
pub struct Unused {
    /// `file:line`.
    pub rule: String,
    pub key: &'static str,
    pub value: String,
}

impl Policy {
    /// Each need that this policy objects to. A host's requests stand for its connections, unless it is refused whole.
    fn objections<'a>(
        &'a self,
        lessons: &'a [Lesson],
        facts: &'a dyn Facts,
    ) -> impl Iterator<Item = (&'a Lesson, Verdict)> {
        let is_use = |need: &&Need| !matches!(need, Need::Connect(_) | Need::Address(..));
        let used: HashSet<_> = lessons
            .iter()
            .map(|lesson| &lesson.need)
            .filter(is_use)
            .filter_map(Need::endpoint)
            .collect();
        let is_told = move |lesson: &&Lesson| {
            let Some(to) = lesson.need.endpoint() else {
                return true;
            };
            let verdict = self.host(to, facts).0;
            let is_whole = !verdict.is_allowed() && (verdict.layer().is_some() || is_bare(to));
            match lesson.need {
                Need::Connect(_) => is_whole || !used.contains(to),
                _ => !is_whole,
            }
        };
        lessons
            .iter()
            .filter(is_told)
            .filter_map(|lesson| Some((lesson, self.objection(&lesson.need, facts)?)))
    }

    /// What would have been refused or asked: each once, in the order first seen, and nothing that is muted.
    pub fn denials(&self, lessons: &[Lesson], facts: &dyn Facts) -> Vec<Denial> {
        let (mut denials, mut places) = (Vec::<Denial>::new(), HashMap::new());
        for (lesson, verdict) in self
            .objections(lessons, facts)
            .filter(|(_, verdict)| !verdict.muted)
        {
            let (operation, path) = self.name(&lesson.need);
            let place = *places
                .entry((operation.clone(), path.clone()))
                .or_insert(denials.len());
            match denials.get_mut(place) {
                Some(known) => known.count += lesson.count,
                None => denials.push(Denial {
                    operation,
                    path,
                    reason: verdict.reason,
                    count: lesson.count,
                }),
            }
        }
        denials
    }

    /// The grants of the workspace's layer that serve none of the lessons.
    pub fn unused(&self, lessons: &[Lesson]) -> Vec<Unused> {
        let used: HashSet<_> = lessons
            .iter()
            .flat_map(|lesson| self.serving(&lesson.need))
            .map(|origin| (origin.source, origin.offset))
            .collect();
        let mut unused = Vec::new();
        for (index, (source, document)) in self.sources.iter().enumerate() {
            let Some(document) = document
                .as_ref()
                .filter(|_| source.layer == Layer::Workspace && source.trusted)
            else {
                continue;
            };
            let (files, network) = (&document.files, &document.network);
            let mut grants: Vec<(usize, &'static str, String)> = Vec::new();
            let is_grant = |text: &&Text| !text.get_ref().starts_with('!');
            for (key, list) in [
                ("files.read", &files.read),
                ("files.write", &files.write),
                ("files.scratch", &files.scratch),
                ("files.settings", &files.settings),
                ("network.tcp", &network.tcp),
                ("network.sockets", &network.sockets),
            ] {
                grants.extend(
                    list.iter()
                        .filter(is_grant)
                        .map(|text| (text.span().start, key, text.to_string())),
                );
            }
            for http in &network.http {
                let (host, requests) = (&http.get_ref().host, &http.get_ref().requests);
                grants.extend(
                    requests
                        .is_none()
                        .then(|| (http.span().start, "network.http", host.clone())),
                );
                let listed = requests.iter().flatten().filter(is_grant);
                grants
                    .extend(listed.map(|text| {
                        (text.span().start, "network.http", format!("{host}: {text}"))
                    }));
            }
            let allows = document
                .command
                .iter()
                .filter(|rule| rule.get_ref().verdict == Decision::Allow);
            grants.extend(allows.map(|rule| {
                (
                    rule.span().start,
                    "command.allow",
                    crate::listing::describe(rule.get_ref()),
                )
            }));
            let trace = document
                .process
                .trace
                .iter()
                .filter(|trace| *trace.get_ref() == Decision::Allow);
            grants.extend(
                trace
                    .map(Spanned::span)
                    .map(|span| (span.start, "process.trace", "allow".into())),
            );
            grants.sort();
            for (offset, key, value) in grants
                .into_iter()
                .filter(|(offset, ..)| !used.contains(&(index, *offset)))
            {
                let rule = self.cite(Origin {
                    source: index,
                    offset,
                    layer: source.layer,
                });
                unused.push(Unused {
                    rule: rule.to_string(),
                    key,
                    value: text::visible(value),
                });
            }
        }
        unused
    }

    fn why_not_added(&self, need: &Need, verdict: &Verdict) -> String {
        let cited = |why: &str| format!("{why} ({})", verdict.rule);
        match need {
            Need::File(..) if verdict.muted => {
                "it is muted: programs try it by themselves, and manage without".into()
            }
            _ if !self.is_draftable(verdict)
                && self.locked
                && verdict.decision == Decision::Ask =>
            {
                "the system policy is locked, so only it can grant this".into()
            }
            _ if !self.is_draftable(verdict) => cited(&verdict.reason),
            _ if need.endpoint().is_some_and(is_bare) => {
                "it is a bare address, which may belong to another machine tomorrow".into()
            }
            Need::File(..) => "a grant for it would open a folder that holds much else".into(),
            _ => "it holds a secret, or cannot be written as a rule".into(),
        }
    }
}

impl Proposal {
    /// What the run needed and is not drafted, each on a line with the reason.
    pub fn advisories(&self, lessons: &[Lesson], facts: &dyn Facts) -> Vec<String> {
        let policy = &self.outcome;
        let left = policy
            .objections(lessons, facts)
            .map(|(Lesson { need, .. }, verdict)| (need, policy.why_not_added(need, &verdict)));
        let remarks = lessons.iter().filter_map(|Lesson { need, .. }| match need {
            Need::Listen(_) => Some((need, "the program bound it, which needs no grant".to_owned())),
            Need::Uninspectable(_, true) => {
                Some((need, "the program would not let its requests be seen, and lost one connection; if it gave up there, draft again".into()))
            }
            _ => None,
        });
        let (mut lines, mut seen, mut counts) =
            (Vec::new(), HashSet::new(), Vec::<(String, usize)>::new());
        for (need, why) in left.chain(remarks) {
            let (operation, subject) = policy.name(need);
            let line = format!("{operation} {subject}: {why}");
            if seen.insert(line.clone()) {
                let place = counts
                    .iter()
                    .position(|(known, _)| *known == why)
                    .unwrap_or(counts.len());
                counts.extend((place == counts.len()).then_some((why, 0)));
                counts[place].1 += 1;
                lines.extend((counts[place].1 <= MAX_ALIKE).then_some(line));
            }
        }
        let more = counts.into_iter().filter(|(_, count)| *count > MAX_ALIKE);
        lines.extend(more.map(|(why, count)| format!("{} more: {why}", count - MAX_ALIKE)));
        lines
    }
}
