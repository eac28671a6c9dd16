//! Makes the card for an attempt.

use sha2::{Digest, Sha256};
use warden_policy::question::{approver_lists, undo_of};
use warden_policy::{Covers, Facts, Policy, Verdict, builtin};
use warden_protocol::mask::masked;
use warden_protocol::{Briefing, Kind, Question, text};
use warden_sys::procfs;

use crate::attempt::Attempt;
use crate::run::Run;
use crate::variables;

/// How many parents and variables a card shows, and how many bytes of each.
const MAX_PARENTS: usize = 8;
const MAX_VARIABLES: usize = 32;
const MAX_SHOWN_LINE: usize = 400;

fn brief(line: &str) -> String {
    text::shortened(masked(line), MAX_SHOWN_LINE)
}

/// Equal questions have equal keys.
fn key(attempt: &Attempt, environment: &[String]) -> String {
    let reasons = attempt.objections.iter().map(|objection| &objection.reason);
    let texts = [&attempt.program, &attempt.folder]
        .into_iter()
        .chain(environment)
        .chain(reasons);
    let mut key = Sha256::new();
    for part in attempt
        .exact
        .iter()
        .map(|word| word.as_slice())
        .chain(texts.map(String::as_bytes))
    {
        key.update(Sha256::digest(part));
    }
    hex::encode(key.finalize())
}

fn parents(run: &Run, attempt: &Attempt) -> Vec<String> {
    // A command is shown already.
    let above = run
        .lineage(attempt.pid)
        .skip(usize::from(attempt.kind == Kind::Command));
    let command_line =
        |pid| text::command_line(&procfs::strings(pid, "cmdline").unwrap_or_default());
    above
        .take(MAX_PARENTS)
        .map(|process| brief(&command_line(process.pid)))
        .collect()
}

/// `verdict` is the strictest of the attempt's objections.
pub fn question(
    run: &Run,
    policy: &Policy,
    facts: &dyn Facts,
    attempt: &Attempt,
    verdict: &Verdict,
) -> Question {
    let environment = variables::changed(&run.setup, attempt.pid);
    let mut reasons: Vec<&str> = attempt
        .objections
        .iter()
        .map(|objection| objection.reason.as_str())
        .collect();
    reasons.dedup();
    let has_placeholders = run
        .setup
        .isolated
        .as_ref()
        .is_some_and(|isolated| !isolated.secrets.is_empty());
    if has_placeholders
        && attempt
            .objections
            .iter()
            .any(|objection| objection.category == warden_policy::Category::Cloud)
    {
        reasons
            .push("in this isolated run it would read placeholders in the place of your secrets");
    }
    let usual_grants = match (attempt.kind, &verdict.covers) {
        (Kind::Command, Covers::Everything) => {
            "this command, and whatever it starts that would ask"
        }
        (Kind::Command, Covers::Only(_)) => "this command and its own helpers",
        _ => "this program and what it starts",
    };
    // A rule cannot name a variable.
    let always =
        if attempt.kind == Kind::Command && variables::is_redirected(&run.setup, attempt.pid) {
            None
        } else {
            policy.always(&attempt.objections, &run.setup.user_policy, facts)
        };
    Question {
        key: key(attempt, &environment),
        kind: attempt.kind,
        what: masked(&attempt.what),
        program: attempt.program.clone(),
        folder: attempt.folder.clone(),
        rule: verdict.rule.to_string(),
        reason: masked(&reasons.join("; ")),
        risk: verdict.risk,
        parents: parents(run, attempt),
        environment: environment
            .iter()
            .take(MAX_VARIABLES)
            .map(|entry| brief(entry))
            .collect(),
        grants: attempt.grants.clone().unwrap_or(usual_grants.into()),
        wider: attempt.wider.clone(),
        approvers: policy.approvers.clone(),
        approver_lists: approver_lists(&attempt.objections),
        always,
        project: Some(text::visible(policy.context().project())),
        follows: attempt.follows.clone(),
        binding: None,
        briefing: Briefing {
            agent: builtin::agent_of(policy.context()),
            undo: Some(undo_of(&attempt.objections, run.setup.saves_changes())),
            ..Briefing::default()
        },
    }
}
